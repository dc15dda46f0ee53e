"""Opens the store that runs are moved into."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._errors import Error, NotFound
from .._format.header import HEADER_KEY
from .._secrets.contract import Contract
from .._store import Store
from ..backends._lmdb import LmdbBackend
from ..backends._lmdb.directory import DATA_FILE
from .options import open_store, store_location


@contextmanager
def receiving_store(
    location: str | None,
    key_file: str | None,
    contract: Contract | None,
    before_creating: Callable[[], None] = lambda: None,
) -> Iterator[Store]:
    """A directory store that is made here goes again, if the work fails before any run arrives."""
    if (store := _existing(location, key_file, contract)) is None:
        before_creating()  # this can take long enough for another program to make the store
        store = _existing(location, key_file, contract)
    if store is not None:
        with store:
            yield store
        return
    path = Path(store_location(location)).expanduser().resolve()
    had_directory = os.path.isdir(path)
    with open_store(location, key_file, contract, create=True) as store:
        try:
            yield store
        except BaseException:
            if isinstance(store._engine.backend, LmdbBackend):
                with suppress(Error, OSError):  # the first failure is the one to report
                    _remove_if_empty(store, path, keep_directory=had_directory)
            raise


def _existing(
    location: str | None, key_file: str | None, contract: Contract | None
) -> Store | None:
    try:
        return open_store(location, key_file, contract)
    except NotFound:
        return None


def _remove_if_empty(store: Store, path: Path, *, keep_directory: bool) -> None:
    # Under the lock, another writer has either committed already or will get an error.
    with store._engine.backend.exclusive(HEADER_KEY):
        if next(store.runs(), None) is None:
            (path / DATA_FILE).unlink()
            if not keep_directory:
                path.rmdir()
