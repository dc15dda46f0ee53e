"""The `Backend` protocol on an LMDB directory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import lmdb
from blake3 import blake3

from ..._errors import StorageError
from ..._format.rows import Row
from ..._interrupts import Finally
from ..._lock_holders import holders_of
from ..._stalls import Stall
from .._protocol import Change, Conflict, Usage
from . import packing, tables
from .directory import Directory, open_directory
from .failures import translate
from .inspection import structural_problems
from .locks import FileLock, is_locked, remove_unheld
from .mapping import MAPPED_BYTES_A_KEY, Transaction
from .rebuild import Rebuild, batches
from .replacing import check_replaceable, scratch_path

_SWEEP_LOCK = b"sweep"  # no run has this key
_CHECKED_AT_ONCE = 1024
_MAPPED_BYTES_A_CHUNK = 16 << 10


class LmdbBackend:
    def __init__(self, path: Path, *, create: bool = True) -> None:
        self._user = object()  # not `self`: a cycle would delay the closing of a dropped store
        self._is_closed = False
        self._opened: Directory | None = open_directory(path, create, self._user)

    @property
    def _directory(self) -> Directory:
        if self._is_closed or self._opened is None:
            raise StorageError("the store is closed")
        return self._opened

    def heads(self, prefix: bytes, after: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        def list_heads(txn: Transaction) -> list[tuple[bytes, bytes]]:
            items = tables.scan(txn, tables.HEADS + prefix, tables.HEADS + after + b"\0")
            return [
                (key[1:], tables.decode_head_entry(key, value).head)
                for key, value in islice(items, limit)
            ]

        directory = self._directory
        found = directory.read(list_heads)
        directory.file.touched(len(found) * MAPPED_BYTES_A_KEY)
        return found

    def read(
        self, key: bytes, position: int | None, segments: int
    ) -> tuple[bytes | None, list[Row]]:
        def read_run(txn: Transaction) -> tuple[bytes | None, list[Row]]:
            entry = tables.find_head(txn, key)
            if entry is None or entry.run is None or not segments:
                return entry and entry.head, []
            start = entry.bookmark if position is None else position
            return entry.head, tables.read_segments(txn, entry.run, start, segments)

        return self._directory.read(read_run)

    def outline(self, key: bytes) -> tuple[bytes | None, list[tuple[int, bytes]]]:
        def read_outline(txn: Transaction) -> tuple[bytes | None, list[tuple[int, bytes]]]:
            entry = tables.find_head(txn, key)
            if entry is None or entry.run is None:
                return entry and entry.head, []
            summaries = tables.scan(txn, tables.SUMMARIES + entry.run)
            return entry.head, [(int.from_bytes(at[-8:]), summary) for at, summary in summaries]

        return self._directory.read(read_outline)

    def chunks(self, ids: Sequence[bytes]) -> dict[bytes, bytes]:
        directory = self._directory
        found = directory.read(lambda txn: packing.find(txn, ids))
        directory.file.touched(sum(map(len, found.values())))
        return found

    def commit(self, changes: Iterable[Change], chunks: Mapping[bytes, bytes]) -> None:
        directory = self._directory

        def check_and_write() -> None:
            directory.check_writable()
            named = (each for change in changes for row in change.rows for each in row.chunks)
            _check_stored(directory, (address for address in named if address not in chunks))
            directory.write_under_lock(lambda txn: tables.apply(txn, changes, chunks))

        directory.locked(check_and_write)
        if chunks:
            directory.file.touched(sum(map(len, chunks.values())))

    def exclusive(self, key: bytes) -> AbstractContextManager[None]:
        return self._directory.exclusive()

    def hold(self, key: bytes) -> Callable[[], None] | None:
        directory = self._directory
        directory.check_writable()
        lock = FileLock(self._lock_path(key), directory.held)
        try:
            if directory.locked(lock.acquire, directory.file.path):
                return partial(_release, directory, lock)
        except BaseException:
            lock.close()
            raise
        return None

    def held(self, key: bytes) -> bool:
        return self._directory.locked(is_locked, str(self._lock_path(key)), shared=True)

    def describe_holder(self, key: bytes) -> str:
        return " and ".join(map(str, holders_of(self._lock_path(key))))

    def check_can_sweep(self) -> None:
        directory = self._directory
        directory.check_writable()
        try:
            check_replaceable(directory.file.path)
        except OSError as error:
            raise translate(error, directory.path) from error

    def sweep(self, tighten: Callable[[bytes, bytes], bytes]) -> int:
        self.check_can_sweep()
        directory, path = self._directory, self._lock_path(_SWEEP_LOCK)
        data_file = directory.file.path
        lock = FileLock(path, {})  # a file of its own, which no run's lock shares
        what = f"the gc lock of store {str(directory.path)!r}"
        try:
            stall = Stall(what, path, scratch_path(data_file), data_file)
            with Finally(partial(_release, directory, lock)):
                stall.poll(partial(directory.locked, lock.acquire, data_file))
                directory.locked(remove_unheld, directory.path)
                return Rebuild(directory).run(tighten)
        except (lmdb.Error, OSError) as error:
            raise translate(error, directory.path) from error

    def check(self) -> list[str]:
        directory = self._directory
        return directory.locked(structural_problems, directory.file.path, shared=True)

    def usage(self) -> Usage:
        directory = self._directory
        chunks = stored = 0
        for batch in batches(directory.read, directory.file, b""):
            chunks += sum(key.startswith((packing.CHUNKS, packing.POINTERS)) for key, _ in batch)
            stored += sum(len(value) for _, value in batch)
        return Usage(chunks, stored)

    def disk_bytes(self) -> int:
        directory = self._directory
        return directory.locked(directory.file.path.stat, shared=True).st_blocks * 512

    def close(self) -> None:
        self._is_closed = True
        if (directory := self._opened) is not None:
            directory.release(self._user)
            self._opened = None  # last, so that closing again finishes what Ctrl-C cut short

    def _lock_path(self, key: bytes) -> Path:
        return self._directory.path / f"{blake3(key).hexdigest(16)}.lock"


def _release(directory: Directory, lock: FileLock) -> None:
    """Doing so again finishes what Ctrl-C cut short."""
    with Finally(lock.close), suppress(StorageError):  # the store is closed, gone or stalled
        if lock.is_held:
            directory.locked(lock.release)


def _check_stored(directory: Directory, ids: Iterator[bytes]) -> None:
    """Looking a chunk up maps its pages, which are unmapped only between transactions."""
    while batch := list(islice(ids, _CHECKED_AT_ONCE)):
        if not directory.read_under_lock(partial(packing.are_stored, ids=batch)):
            raise Conflict("a chunk was swept during the commit")
        directory.file.touched(len(batch) * _MAPPED_BYTES_A_CHUNK)
