"""Sweeps by copying what is live into a new file: deleting in place neither shrinks nor erases.

The copy runs in short transactions beside writers. Every commit changes a head, so comparing
heads afterwards finds all that the copy missed. Only the last such comparison blocks writers.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice

from ..._disk import flush
from ..._errors import Corrupt, DiskFull, StorageError
from ..._interrupts import Finally
from . import forking, packing, tables
from .directory import Directory
from .mapping import MAPPED_BYTES_A_KEY, MappedFile, Transaction, scratch_file
from .packing import CHUNKS, POINTERS
from .pages import Items, Leaves
from .replacing import SCRATCH_FILE, copy_access, discard, scratch_path
from .tables import HEADS, ROWS, RUN_NUMBER_BYTES, STAMP, SUMMARIES

_BATCH_BYTES = 2 << 20  # a writer waits for one batch at most
_BATCH_ITEMS = 500
_BATCH_CHUNKS = 32
_FLUSH_BYTES = 16 << 20  # one big flush at the end would stall the writers' own
_OPEN_CATCH_UPS = 4
_SMALL_CATCH_UP_BYTES = 1 << 20
_SHRINK_BYTES = 32 << 20


class Rebuild:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._read = directory.read
        # A gc that was killed before the data file became a link left its copy here.
        (directory.path / SCRATCH_FILE).unlink(missing_ok=True)
        self._scratch = scratch_file(scratch_path(directory.file.path))
        forking.watch(self._scratch)
        self._copied: set[bytes] = set()
        self._skipped: set[bytes] = set()
        self._wanted: set[bytes] = set()  # chunks that copied rows name
        self._leaves = Leaves()
        self._to_append: Items = []
        self._written = self._flushed = self._bytes_to_append = 0

    def run(self, tighten: Callable[[bytes, bytes], bytes]) -> int:
        with Finally(partial(discard, self._scratch)):
            self._copy_chunks(self._mark(), tighten)
            self._copy_runs()
            for _ in range(_OPEN_CATCH_UPS):
                before = self._written
                self._catch_up()
                flush(self._scratch.path)
                if self._written - before < _SMALL_CATCH_UP_BYTES:
                    break
            with open(self._directory.file.path, "r+b", buffering=0) as old_file:
                self._directory.locked(self._swap)
                _give_back(old_file.fileno())
        return len(self._skipped - self._copied)

    def _mark(self) -> set[bytes]:
        runs = {_run_number(*item) for batch in self._old(HEADS) for item in batch}
        live: set[bytes] = set()
        size = 0
        for batch in self._old(ROWS):
            for key, value in batch:
                if key[1 : 1 + RUN_NUMBER_BYTES] in runs:
                    live.update(tables.chunks_named(key, value))
                    size += len(value)
        self._check_room(size, live)
        return live

    def _check_room(self, row_bytes: int, live: set[bytes]) -> None:
        free = shutil.disk_usage(self._scratch.path).free
        if free > self._directory.file.path.stat().st_size:
            return
        chunks = (item for batch in self._old(CHUNKS) for item in batch)
        needed = row_bytes + sum(len(value) for key, value in chunks if key[1:] in live)
        pointers = chain.from_iterable(self._old(POINTERS))
        needed += sum(packing.packed_size(value) for key, value in pointers if key[1:] in live)
        if needed > free:
            raise DiskFull(f"only {free:,} bytes are free for a copy of {needed:,} live bytes")

    def _copy_chunks(self, live: set[bytes], tighten: Callable[[bytes, bytes], bytes]) -> None:
        may_pack = self._read(tables.may_pack)
        small: dict[bytes, bytes] = {}  # with their pointers, whose order is the one they came in
        for key, value in chain.from_iterable(chain(self._old(CHUNKS), self._old(POINTERS))):
            address = key[1:]
            if address not in live:
                self._skipped.add(address)
            elif key.startswith(POINTERS):
                small[address] = value
            elif may_pack and packing.is_small(value):
                small[address] = b""
            else:
                self._append(key, tighten(address, value))
                self._copied.add(address)
        self._pack(sorted(small, key=small.__getitem__), tighten)

    def _pack(self, addresses: list[bytes], tighten: Callable[[bytes, bytes], bytes]) -> None:
        packer = packing.Packer()
        pointers = []
        for batch in self._old_chunks(addresses):
            for address, stored in batch.items():
                data = tighten(address, stored)
                if packing.is_small(data):
                    pointers.append((POINTERS + address, packer.add(data)))
                else:  # its key sorts before the blocks, so it cannot be appended
                    self._write_appended()
                    self._put([(CHUNKS + address, data)])
                for block in packer.full_blocks():
                    self._append(*block)
        for item in chain(packer.short_block(), sorted(pointers)):
            self._append(*item)
        self._copied.update(addresses)

    def _copy_runs(self) -> None:
        runs: set[bytes] = set()
        for key, value in chain.from_iterable(self._old(HEADS)):
            runs.add(_run_number(key, value))
            self._append(key, value)
        # Zeros keep the stamp's place. To a salvage, the old one would pass for a later commit's.
        self._append(STAMP, bytes(len(self._read(lambda txn: txn.get(STAMP, b"")))))
        summaries = chain.from_iterable(self._old(SUMMARIES))
        rows = tables.whole_rows(chain.from_iterable(self._old(ROWS)))
        for key, value in chain(summaries, rows):
            if key[1 : 1 + RUN_NUMBER_BYTES] in runs:
                self._append(key, value)
        self._write_appended()

    def _catch_up(self) -> int:
        """Bring the copy up to date, and return how many heads it has."""
        heads = 0
        changed = []
        for key, old, new in _aligned(self._old(HEADS), self._new(HEADS)):
            heads += old is not None
            if old != new:
                changed.append((key, old, new))
        for key, old, new in changed:
            self._put([(key, old)])
            for run in {_run_number(key, value) for value in (old, new) if value is not None}:
                for prefix in (SUMMARIES + run, ROWS + run):
                    rows = _aligned(self._old(prefix), self._new(prefix))
                    self._put([(key, old) for key, old, new in rows if old != new])
        missing = sorted(self._wanted - self._copied)
        self._wanted.clear()
        for batch in self._old_chunks(missing):
            self._written += sum(map(len, batch.values()))
            self._write(partial(tables.put_chunks, chunks=batch))
        self._copied.update(missing)
        return heads

    def _old_chunks(self, addresses: list[bytes]) -> Iterator[dict[bytes, bytes]]:
        for start in range(0, len(addresses), _BATCH_CHUNKS):
            batch = addresses[start : start + _BATCH_CHUNKS]
            found = self._read(partial(packing.find, ids=batch))
            if len(found) != len(batch):
                raise Corrupt("a chunk that a run needs is missing")
            size = sum(map(len, found.values()))
            self._directory.file.touched(size + len(found) * MAPPED_BYTES_A_KEY)
            yield found

    def _swap(self) -> None:
        """One use of the lock, so that not even a signal handler commits before the rename."""
        self._read = self._directory.read_under_lock
        heads = self._catch_up()
        stamp = self._read(tables.read_stamp)
        if heads != stamp.heads:
            raise Corrupt(f"the store should have {stamp.heads} heads, but has {heads}")
        self._scratch.transact(
            lambda txn: tables.write_stamp(txn, stamp.next_run, heads), write=True
        )
        data_file = self._directory.file.path
        if scratch_path(data_file) != self._scratch.path:
            raise StorageError(f"{str(data_file)!r} was moved during gc; run it again")
        copy_access(data_file, self._scratch.path)
        self._directory.install(self._scratch)

    def _old(self, prefix: bytes) -> Iterator[Items]:
        return batches(self._read, self._directory.file, prefix)

    def _new(self, prefix: bytes) -> Iterator[Items]:
        return batches(self._scratch.transact, self._scratch, prefix)

    def _append(self, key: bytes, value: bytes) -> None:
        """Each transaction leaves free pages behind, so a small store is copied in one."""
        uncut = tables.chunk_list_bytes(value) if key.startswith(ROWS) else len(value)
        self._to_append += self._leaves.add(key, value, uncut)
        self._bytes_to_append += len(key) + len(value)
        if self._bytes_to_append > _BATCH_BYTES:
            self._write_appended()

    def _write_appended(self) -> None:
        self._put(self._to_append, append=True)
        self._to_append, self._bytes_to_append = [], 0

    def _put(self, items: Iterable[tuple[bytes, bytes | None]], *, append: bool = False) -> None:
        def write(txn: Transaction) -> None:
            for key, value in items:
                if value is None:
                    txn.delete(key)
                    continue
                if not txn.put(key, value, append=append):
                    raise Corrupt("the data file's keys are out of order")
                if key.startswith(ROWS):
                    self._wanted.update(tables.chunks_named(key, value))
                self._written += len(value)

        self._write(write)

    def _write(self, work: Callable[[Transaction], None]) -> None:
        self._scratch.transact(work, write=True)
        if self._written - self._flushed > _FLUSH_BYTES:
            self._scratch.close()
            flush(self._scratch.path)
            self._flushed = self._written


def batches(
    read: Callable[[Callable[[Transaction], Items]], Items], file: MappedFile, prefix: bytes
) -> Iterator[Items]:
    def take(txn: Transaction) -> Items:
        batch, size = [], 0
        for key, value in islice(tables.scan(txn, prefix, start), _BATCH_ITEMS):
            if key < start:
                raise Corrupt("the data file's keys are out of order")
            batch.append((key, value))
            size += len(value)
            if size > _BATCH_BYTES:
                break
        file.touched(size + len(batch) * MAPPED_BYTES_A_KEY)
        return batch

    start = prefix
    while batch := read(take):
        yield batch
        start = batch[-1][0] + b"\0"


def _aligned(
    old: Iterator[Items], new: Iterator[Items]
) -> Iterator[tuple[bytes, bytes | None, bytes | None]]:
    """Each key of two sorted scans, with its value in each."""
    theirs = (item for batch in new for item in batch)
    other = next(theirs, None)
    for batch in old:
        for key, value in batch:
            while other is not None and other[0] < key:
                yield other[0], None, other[1]
                other = next(theirs, None)
            if other is not None and other[0] == key:
                yield key, value, other[1]
                other = next(theirs, None)
            else:
                yield key, value, None
    while other is not None:
        yield other[0], None, other[1]
        other = next(theirs, None)


def _run_number(key: bytes, value: bytes) -> bytes:
    run = tables.decode_head_entry(key, value).run
    if run is None:
        raise Corrupt("a run's head is damaged")
    return run


def _give_back(old_fd: int) -> None:
    """Free the old file's blocks now, though an idle process may still have it mapped."""
    status = os.fstat(old_fd)
    if status.st_nlink == 0:  # else it lives on as someone's hard-linked backup
        for size in reversed(range(0, status.st_size, _SHRINK_BYTES)):
            os.ftruncate(old_fd, size)
