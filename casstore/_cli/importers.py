"""Tells what kind of source `import` was given, and loads only the code for that kind."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .. import _store
from .._errors import Corrupt, InvalidInput
from .._extras import needs_extra
from .._format.archive import MAGIC, read_archive
from .._maintenance.archive import import_file
from .._reports import CopyReport, MigrationReport
from .._secrets.contract import Contract
from .._secrets.keys import Keyring
from .._store import Store
from ..backends._lmdb.directory import DATA_FILE
from .exits import UsageError
from .progress import Meter

_SQLITE_MAGIC = b"SQLite format 3\0"


class Importer(NamedTuple):
    check: Callable[[Contract | None, Keyring | None], None]  # run before a new store is made
    bring: Callable[[Store, Meter], CopyReport | MigrationReport]


def importer_for(path: Path, allowed_types: list[str]) -> Importer:
    if path.is_dir():
        if (path / DATA_FILE).exists():
            raise InvalidInput(f"{str(path)!r} is a casstore store; use `casstore copy`")
        with _needing("agent-framework"):
            from ..agent_framework._folder import import_folder
        return _migration(partial(import_folder, path=path, allowed_types=allowed_types))
    if allowed_types:
        raise UsageError("--allow-type is for an Agent Framework folder")
    start = _first_bytes(path)
    if start.startswith(MAGIC):
        return Importer(
            lambda *_: _check_export(path),
            lambda store, meter: import_file(store._engine, path, meter.tick),
        )
    if start.startswith(_SQLITE_MAGIC):
        with _needing("langgraph"):
            from ..langgraph._sqlite import import_sqlite
        return _migration(partial(import_sqlite, path=path))
    raise InvalidInput(
        f"{str(path)!r} is not a casstore export, a LangGraph SQLite file or an Agent Framework"
        " folder; for JSON, use `casstore save`"
    )


def _first_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InvalidInput(f"{str(path)!r} is not a regular file, so it cannot be read twice")
        with path.open("rb") as file:
            return file.read(max(len(MAGIC), len(_SQLITE_MAGIC)))
    except OSError as error:
        raise InvalidInput(f"cannot read {str(path)!r}: {error.strerror}") from None


@contextmanager
def _needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise InvalidInput(needs_extra("this source", extra)) from None


def _check_export(path: Path) -> None:
    try:
        with path.open("rb") as file:
            for _ in read_archive(file):
                pass
    except Corrupt as damage:
        raise Corrupt(f"{str(path)!r} is damaged, so nothing was imported: {damage}") from None


class _Readable(BaseException):
    """Ends a rehearsal. It passes through the importers' own error handling."""


def _migration(migrate: Callable[..., MigrationReport]) -> Importer:
    def stop(done: int, total: int) -> None:
        raise _Readable

    def rehearse(contract: Contract | None, key: Keyring | None) -> None:
        """Only the importer can judge its source, so it takes its first step in a scratch store."""
        with (
            tempfile.TemporaryDirectory(prefix="casstore-") as scratch,
            _store.open(scratch, contract=contract, key=key) as store,
            suppress(_Readable),
        ):
            migrate(store, progress=stop)

    return Importer(rehearse, lambda store, meter: migrate(store, progress=meter.update))
