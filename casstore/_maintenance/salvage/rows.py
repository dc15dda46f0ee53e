"""Chooses among the rows that were found of a run, and groups them into segments."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import ormsgpack
import zstandard

from ..._errors import Corrupt
from ..._format import rows
from ..._format.chunks import ID_BYTES
from ..._format.folders import split_ids
from ..._format.rows import Block, Row
from ...backends._mending import mended
from .chunks import decompress_prefix

_MODE_AT = 5  # after the checksum and the array's header
_MODES = (rows.STARTS, rows.SHARES, rows.STARTS | rows.IN_CHUNKS, rows.SHARES | rows.IN_CHUNKS)
_RECORDS_OF_A_WHOLE_ROW = 8  # a commit seldom adds so many


class Found(NamedTuple):
    position: int
    chunks: tuple[bytes, ...]
    mode: int
    payload: bytes
    block: Block | None  # None if the row fails its checksum, and the rest is a guess

    @property
    def previous(self) -> int:
        """The position of the record before it."""
        return self.position - (self.block.gap if self.block else 1)

    @property
    def last(self) -> int:
        return self.position + (self.block.span if self.block else 0)


def one_history(stored: Iterable[Row], last: int) -> list[Found]:
    """The rows up to `last`, in order. Of two that cover one record, the one that goes further."""
    found = sorted(map(_found, stored), key=lambda row: (not row.block, -row.last, row.position))
    sound: list[Found] = []
    for row in found:
        if row.block and row.last <= (sound[-1].previous if sound else last):
            sound.append(row)
    damaged = {row.position: row for row in found if not row.block and 0 < row.position <= last}
    for row in sound if damaged else ():
        damaged = {at: each for at, each in damaged.items() if not row.previous < at <= row.last}
    return sorted([*sound, *damaged.values()], key=lambda row: row.position)


def in_segments(
    history: list[Found], summaries: Mapping[int, bytes], last_segment: int | None
) -> list[list[Found]]:
    """A lost summary is made up for by the next one, which names it, or else by the head."""
    listed, named = set(), {last_segment}
    for position, data in summaries.items():
        where, data = mended(position.to_bytes(8), data) or (position.to_bytes(8), data)
        listed.add(int.from_bytes(where))
        with suppress(Corrupt):
            named.add(rows.decode_summary(int.from_bytes(where), data).previous)
    starts, are_all_known = listed | named, named <= {0, *listed}
    segments: list[list[Found]] = []
    for row in history:
        is_start = row.position in starts or row.mode not in (rows.CONTINUES, rows.STARTS)
        if is_start or not segments or (not are_all_known and _stands_alone(row)):
            segments.append([])
        segments[-1].append(row)
    return segments


def _stands_alone(row: Found) -> bool:
    """Whether it seems to be a whole segment, or to begin with a step that lists every field."""
    if row.mode != rows.STARTS or row.block is None:
        return False
    stream = decompress_prefix([row.payload], b"", min(row.block.size, rows.MAX_SEGMENT_BYTES))
    with suppress(ValueError, TypeError, LookupError):
        has_own_parent = ormsgpack.unpackb(stream)[3] is not None
        return has_own_parent or row.block.records >= _RECORDS_OF_A_WHOLE_ROW
    return False


def _found(row: Row) -> Found:
    where = (row.position % (1 << 64)).to_bytes(8)
    if whole := mended(where + b"".join(row.chunks), row.data):
        context, data = whole
        sound = Row(int.from_bytes(context[:8]), None, tuple(split_ids(context[8:])), data)
        with suppress(Corrupt):
            block = rows.decode_block(sound)
            return Found(sound.position, sound.chunks, block.mode, block.payload, block)
    mode = int.from_bytes(row.data[_MODE_AT : _MODE_AT + 1])
    if (frame_at := row.data.find(zstandard.FRAME_HEADER, 0, 64)) >= 0:
        mode = mode if mode in _MODES[:2] else rows.SHARES if row.chunks else rows.STARTS
        return Found(row.position, row.chunks, mode, row.data[frame_at:], None)
    with suppress(ValueError, TypeError):
        *_, payload = ormsgpack.unpackb(row.data[4:])
        if type(payload) is bytes and mode in _MODES[2:] and not len(payload) % ID_BYTES:
            return Found(row.position, row.chunks, mode, payload, None)
        if type(payload) is bytes:
            return Found(row.position, row.chunks, rows.CONTINUES, payload, None)
    return Found(row.position, row.chunks, rows.CONTINUES, b"", None)
