"""The `Backend` protocol on an LMDB directory."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path

import lmdb
from blake3 import blake3

from ..._errors import StorageError
from ..._format.rows import Row
from .._protocol import Change, Conflict, Usage
from . import packing, tables
from .directory import Directory, open_directory
from .failures import translate
from .inspection import structural_problems
from .locks import FileLock, is_locked, remove_unheld
from .mapping import MAPPED_BYTES_A_KEY, Transaction
from .rebuild import Rebuild, batches

_SWEEP_LOCK = b"sweep"  # no run has this key
_SWEEP_POLL_SECONDS = 0.05
_CHECKED_AT_ONCE = 1024
_MAPPED_BYTES_A_CHUNK = 16 << 10


class LmdbBackend:
    def __init__(self, path: Path, *, create: bool = True) -> None:
        self._opened: Directory | None = open_directory(path, create)

    @property
    def _directory(self) -> Directory:
        if self._opened is None:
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
        lock = FileLock(self._lock_path(key))
        if not directory.locked(lock.acquire):
            return None

        def release() -> None:
            try:
                directory.locked(lock.release)
            except StorageError:
                lock.close()  # the store is closed or gone; gc removes the file

        return release

    def held(self, key: bytes) -> bool:
        return self._directory.locked(is_locked, self._lock_path(key), shared=True)

    def sweep(self, tighten: Callable[[bytes, bytes], bytes]) -> int:
        directory = self._directory
        while (release := self.hold(_SWEEP_LOCK)) is None:
            time.sleep(_SWEEP_POLL_SECONDS)
        try:
            directory.locked(remove_unheld, directory.path)
            return Rebuild(directory).run(tighten)
        except (lmdb.Error, OSError) as error:
            raise translate(error, directory.path) from error
        finally:
            release()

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
        directory, self._opened = self._opened, None
        if directory is not None:
            directory.release()

    def _lock_path(self, key: bytes) -> Path:
        return self._directory.path / f"{blake3(key).hexdigest(16)}.lock"


def _check_stored(directory: Directory, ids: Iterator[bytes]) -> None:
    """Looking a chunk up maps its pages, which are unmapped only between transactions."""
    while batch := list(islice(ids, _CHECKED_AT_ONCE)):
        if not directory.read_under_lock(partial(packing.are_stored, ids=batch)):
            raise Conflict("a chunk was swept during the commit")
        directory.file.touched(len(batch) * _MAPPED_BYTES_A_CHUNK)
