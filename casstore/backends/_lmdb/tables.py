"""How heads, rows and chunks lie in LMDB's one tree.

Rows come last and carry a small, rising run number, so that they fill pages from left to right.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby, islice
from typing import NamedTuple
from zlib import crc32

import lmdb

from ..._errors import Corrupt, StorageError
from ..._format.chunks import ID_BYTES
from ..._format.header import FOLDERS, HEADER_KEY, has_feature
from ..._format.rows import Row
from .._protocol import Change, Conflict
from . import packing, pages
from .mapping import Transaction
from .packing import CHUNKS

HEADS, STAMP, SUMMARIES, ROWS = b"h", b"i", b"s", b"w"
RUN_NUMBER_BYTES = 5

_STAMP = struct.Struct(">8sQQQ")
_MAGIC = b"casstore"
_MANY_CHUNKS = 255  # this count is followed by the real one, in four bytes
_ROW_KEY_BYTES = 1 + RUN_NUMBER_BYTES + 8  # a longer key holds a further part of a row
_HEAD_AT = 21  # after two checksums, the run number and the bookmark


class Stamp(NamedTuple):
    """Rewritten by every commit, so that a stale copy of the tree cannot pass as the newest."""

    transaction: int = 0
    next_run: int = 0
    heads: int = 0


class HeadEntry(NamedTuple):
    run: bytes | None  # None if the entry is damaged
    bookmark: int
    head: bytes


def read_stamp(txn: Transaction) -> Stamp:
    data = txn.get(STAMP, b"")
    if len(data) != _STAMP.size + 4 or not data.startswith(_MAGIC):
        raise StorageError(
            "the data file is not a casstore store, or its header is damaged; if it is one,"
            " `casstore copy --salvage STORE NEW_STORE` keeps all that is sound"
        )
    if _checksum(data[:-4]) != data[-4:]:
        raise Corrupt("the data file's header is damaged")
    return Stamp._make(_STAMP.unpack_from(data)[1:])


def write_stamp(txn: Transaction, next_run: int, heads: int) -> None:
    data = _STAMP.pack(_MAGIC, txn.id(), next_run, heads)
    txn.put(STAMP, data + _checksum(data))


def check_stamp(txn: Transaction) -> None:
    if read_stamp(txn).transaction != txn.id():
        raise Corrupt("the data file is damaged: it points at an older commit")


def scan(txn: Transaction, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
    cursor = txn.cursor()
    if cursor.set_range(max(prefix, start, CHUNKS)):
        for key, value in cursor:
            if not key.startswith(prefix):
                return
            yield key, value


def may_pack(txn: Transaction, changes: Iterable[Change] = ()) -> bool:
    """Whether the header, after `changes`, keeps out the releases that know no packed chunks."""
    key = HEADS + HEADER_KEY
    stored = decode_head_entry(key, txn.get(key, b"")).head
    header = next((change.head for change in changes if change.key == HEADER_KEY), stored)
    try:
        return bool(header and has_feature(header, FOLDERS))
    except Corrupt:  # the layers above report it
        return False


def decode_head_entry(key: bytes, value: bytes) -> HeadEntry:
    place = value[8:_HEAD_AT]
    if value[:8] != _checksum(key) + _checksum(place):
        return HeadEntry(None, 0, b"")  # no head passes its checksum when empty
    return HeadEntry(
        place[:RUN_NUMBER_BYTES], int.from_bytes(place[RUN_NUMBER_BYTES:]), value[_HEAD_AT:]
    )


def find_head(txn: Transaction, run_key: bytes) -> HeadEntry | None:
    key = HEADS + run_key
    value = txn.get(key)
    if value is None:
        _check_really_absent(txn, key)
        return None
    return decode_head_entry(key, value)


def _check_really_absent(txn: Transaction, key: bytes) -> None:
    """A search that a damaged key has misled ends next to that key."""
    cursor = txn.cursor()
    sound = cursor.set_range(key) and (cursor.key() == STAMP or _has_sound_key(*cursor.item()))
    if sound and cursor.prev():
        before = cursor.key()
        sound = before < key and (packing.is_chunk_key(before) or _has_sound_key(*cursor.item()))
    if not sound:
        raise Corrupt("the list of runs is damaged")


def _has_sound_key(key: bytes, value: bytes) -> bool:
    return value[:4] == _checksum(key)


def read_segments(txn: Transaction, run: bytes, position: int, count: int) -> list[Row]:
    summaries = _summaries_from(txn, run, position, count + 1)
    if not summaries:
        return []
    starts = list(summaries)
    end = starts[count] if len(starts) > count else None
    prefix = ROWS + run
    rows: list[Row] = []
    for key, value in scan(txn, prefix, prefix + starts[0].to_bytes(8)):
        if len(key) > _ROW_KEY_BYTES and rows:
            rows[-1] = rows[-1]._replace(data=rows[-1].data + value)
            continue
        at = int.from_bytes(key[-8:])
        if end is not None and at >= end:
            break
        rows.append(Row(at, summaries.get(at), *_split_row(value)))
    return rows


def _summaries_from(txn: Transaction, run: bytes, position: int, count: int) -> dict[int, bytes]:
    prefix = SUMMARIES + run
    cursor = txn.cursor()
    found = (
        cursor.prev() if cursor.set_range(prefix + (position + 1).to_bytes(8)) else cursor.last()
    )
    start = cursor.key() if found and cursor.key().startswith(prefix) else prefix
    summaries = islice(scan(txn, prefix, start), count)
    return {int.from_bytes(key[-8:]): value for key, value in summaries}


def chunks_named(key: bytes, value: bytes) -> tuple[bytes, ...]:
    return () if len(key) > _ROW_KEY_BYTES else _split_row(value)[0]


def _split_row(value: bytes) -> tuple[tuple[bytes, ...], bytes]:
    count, start = int.from_bytes(value[:1]), 1
    if not count:
        return (), value[1:]
    if count == _MANY_CHUNKS:
        count, start = int.from_bytes(value[1:5]), 5
    end = min(start + count * ID_BYTES, len(value))
    return tuple(value[at : at + ID_BYTES] for at in range(start, end, ID_BYTES)), value[end:]


def _join_row(row: Row) -> bytes:
    count = len(row.chunks)
    prefix = bytes([count]) if count < _MANY_CHUNKS else bytes([_MANY_CHUNKS]) + count.to_bytes(4)
    return b"".join((prefix, *row.chunks, row.data))


def apply(txn: Transaction, changes: Iterable[Change], chunks: Mapping[bytes, bytes]) -> None:
    """The caller has checked, under the same lock, that the rows' other chunks are stored."""
    _, next_run, heads = read_stamp(txn)
    if chunks:
        put_chunks(txn, chunks, changes)
    for change in changes:
        entry = find_head(txn, change.key)
        if change.expected != (entry and entry.head):
            raise Conflict("a run changed during the commit")
        key = HEADS + change.key
        run = entry and entry.run
        cut = 0 if change.head is None else change.cut
        if run and cut is not None:
            _delete_rows(txn, run, cut)
        heads += (change.head is not None) - (entry is not None)
        if change.head is None:
            txn.delete(key)
            continue
        if not run:
            run, next_run = next_run.to_bytes(RUN_NUMBER_BYTES), next_run + 1
        place = run + change.bookmark.to_bytes(8)
        txn.put(key, _checksum(key) + _checksum(place) + place + change.head)
        for row in change.rows:
            _put_row(txn, run, row, replaces=cut is not None)
    write_stamp(txn, next_run, heads)


def put_chunks(
    txn: Transaction, chunks: Mapping[bytes, bytes], changes: Iterable[Change] = ()
) -> None:
    put = packing.put_packed if may_pack(txn, changes) else packing.put_whole
    put(txn, chunks)


def _put_row(txn: Transaction, run: bytes, row: Row, *, replaces: bool) -> None:
    where = run + row.position.to_bytes(8)
    if row.summary is not None:
        txn.put(SUMMARIES + where, row.summary)
    key, value = ROWS + where, _join_row(row)
    # Deleting leaves thin leaves behind, in which a long remainder takes more than its own page.
    is_whole = replaces and pages.has_long_remainder(value)
    is_last = True
    for part in (
        [(key, value)] if is_whole else pages.in_parts(key, value, len(value) - len(row.data))
    ):
        # Appending leaves fuller pages, and is refused unless the key is the last of all.
        is_last = is_last and txn.put(*part, append=True)
        if not is_last:
            txn.put(*part)


def whole_rows(items: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    for key, parts in groupby(items, lambda item: item[0][:_ROW_KEY_BYTES]):
        yield key, b"".join([value for _, value in parts])


def chunk_list_bytes(value: bytes) -> int:
    """A row is never cut there, since a sweep reads only its first part."""
    return len(value) - len(_split_row(value)[1])


def _delete_rows(txn: Transaction, run: bytes, cut: int) -> None:
    cursor = txn.cursor()
    for prefix in (SUMMARIES + run, ROWS + run):
        if cursor.set_range(prefix + cut.to_bytes(8)):
            while cursor.key().startswith(prefix):
                _delete_current(cursor)


def _delete_current(cursor: "lmdb.Cursor[bytes]") -> None:
    # py-lmdb raises SystemError if the page that it moves on to is damaged.
    with suppress(SystemError):
        if cursor.delete():
            return
    raise Corrupt("a page of the data file is damaged")


def _checksum(data: bytes) -> bytes:
    return crc32(data).to_bytes(4)
