"""The public handle on a store."""

from collections.abc import Iterator
from typing import Self

from ._engine import Engine
from ._limits import check_name
from ._maintenance import listing
from ._maintenance.lifecycle import delete_run
from ._opening import Location, open_engine
from ._reports import RunInfo, Stats
from ._run import Run
from ._secrets.contract import Contract
from ._secrets.keys import KeyProvider


def open(
    location: Location,
    *,
    contract: Contract | None = None,
    key: bytes | KeyProvider | None = None,
    create: bool = True,
) -> "Store":
    """Open the store in a directory, at a postgresql:// URL, or on a backend of your own.

    `key` is 32 bytes, a `Keyring` or a `KeyProvider`. With `create=False`, a store that does not
    exist raises `NotFound`.
    """
    return Store(open_engine(location, contract, key, create))


class Store:
    """A set of runs. Any number of threads and processes may use one at once."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def run(self, name: str) -> Run:
        return Run(self._engine, name)

    def runs(self) -> Iterator[RunInfo]:
        """Every run, in order of name."""
        return listing.list_runs(self._engine)

    def delete(self, name: str) -> None:
        """Remove a run. Its bytes are erased by the next `gc`."""
        check_name(name, "run name")
        delete_run(self._engine, name)

    def stats(self) -> Stats:
        return listing.stats(self._engine)

    def close(self) -> None:
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
