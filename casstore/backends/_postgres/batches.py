"""Cuts a commit into batches of bounded size, each the arguments of one `cas_apply`."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from operator import attrgetter
from zlib import crc32

from ..._format.rows import Row
from .._protocol import Change
from .statements import blobs, numbers

Arguments = tuple[bytes, ...]

_BATCH_BYTES = 16 << 20  # above what a save sends at once
_ITEM_BYTES = 4 << 10  # counted for each item, which bounds their number as well
_GATES = 1024  # runs share gates, since the server has room for only some thousands of locks


def gate_of(key: bytes) -> int:
    return crc32(key) % _GATES


def batches(changes: Iterable[Change], chunks: Mapping[bytes, bytes]) -> Iterator[Arguments]:
    """At least one. A chunk comes no later than the rows that name it."""
    batch = _Batch()
    for address in sorted(chunks):
        if batch.is_full:
            yield batch.arguments()
            batch = _Batch()
        data = batch.chunks[address] = chunks[address]
        batch.size += len(data) + _ITEM_BYTES
    for change in changes:
        if batch.is_full:
            yield batch.arguments()
            batch = _Batch()
        if change.head is None:
            change = change._replace(rows=(), cut=0)
        batch.size += len(change.head or b"") + _ITEM_BYTES
        start = 0
        for index, row in enumerate(change.rows):
            if batch.is_full:
                batch.changes.append(change._replace(rows=change.rows[start:index]))
                yield batch.arguments()
                batch, start = _Batch(), index
                change = change._replace(expected=change.head, cut=None)
            batch.size += len(row.data) + sum(map(len, row.chunks)) + _ITEM_BYTES
        batch.changes.append(change._replace(rows=change.rows[start:]) if start else change)
    yield batch.arguments()


def _is_plain(row: Row) -> bool:
    return row.summary is None and not row.chunks


class _Batch:
    def __init__(self) -> None:
        self.chunks: dict[bytes, bytes] = {}
        self.changes: list[Change] = []
        self.size = 0

    @property
    def is_full(self) -> bool:
        return self.size >= _BATCH_BYTES

    def arguments(self) -> Arguments:
        changes = sorted(self.changes, key=attrgetter("key"))
        rows = [row for change in changes for row in change.rows]
        return (
            numbers(sorted({gate_of(change.key) for change in changes})),
            blobs(change.key for change in changes),
            blobs(change.expected for change in changes),
            blobs(change.head for change in changes),
            numbers(change.cut for change in changes),
            numbers(change.bookmark for change in changes),
            numbers(accumulate(len(change.rows) for change in changes)),
            numbers(sum(map(_is_plain, change.rows)) for change in changes),
            numbers(row.position for row in rows),
            blobs(row.summary for row in rows),
            blobs(b"".join(row.chunks) for row in rows),
            blobs(row.data for row in rows),
            blobs(self.chunks),
            blobs(self.chunks.values()),
            blobs({address for row in rows for address in row.chunks}.difference(self.chunks)),
        )
