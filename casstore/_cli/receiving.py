"""Opens the store that runs are moved into."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._errors import Error, NotFound
from .._format.header import HEADER_KEY
from .._secrets.contract import Contract
from .._store import Store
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
    path = Path(store_location(location)).expanduser()
    had_directory, is_new = os.path.isdir(path), False
    try:
        store = open_store(location, key_file, contract)
    except NotFound:
        before_creating()
        store, is_new = open_store(location, key_file, contract, create=True), True
    with store:
        try:
            yield store
        except BaseException:
            if is_new and store._engine.directory:
                with suppress(Error, OSError):  # the first failure is the one to report
                    _remove_if_empty(store, path, keep_directory=had_directory)
            raise


def _remove_if_empty(store: Store, path: Path, *, keep_directory: bool) -> None:
    # Under the lock, another writer has either committed already or will get an error.
    with store._engine.backend.exclusive(HEADER_KEY):
        if next(store.runs(), None) is None:
            (path / DATA_FILE).unlink()
            if not keep_directory:
                path.rmdir()
