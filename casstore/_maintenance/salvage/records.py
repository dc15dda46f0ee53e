"""Reads a damaged run's records. Only one that matches its id and its digests is believed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import ormsgpack

from ..._errors import Corrupt
from ..._format import positions, rows
from ..._format.chunks import MAX_CHUNK_BYTES
from ..._format.folders import split_ids
from ..._format.framing import from_utf8, parsing
from ..._format.records import Record, decode_records, record_id
from ..._log.notes import Note, read_note
from ..._log.pieces import Field, Inline
from ..._log.segment import edited
from ..._log.view import Values
from .chunks import DamagedChunks, decompress_prefix
from .rows import Found

_INTEGER = rb"(?:[\x00-\x7f]|\xcc.|\xcd.{2}|\xce.{4}|\xcf.{8})"
_RECORD_START = re.compile(rb"\x98" + _INTEGER * 2 + rb"\xc4\x10", re.DOTALL)  # up to its id
_UNREADABLE = Record(0, 0, b"", None, b"", [], None, b"")

Line = tuple[bytes, bytes, bytes]


class Proven(NamedTuple):
    """A record that matches its id."""

    position: int
    time: int
    id: bytes
    parent: bytes
    encoded_note: bytes
    note: Note
    values: Values | None  # None if a field does not match its digest
    previous: int | None  # the position of the record before it, if that is known

    @property
    def is_step(self) -> bool:
        return positions.is_step(self.position)


def proven_records(segments: list[list[Found]], chunks: DamagedChunks) -> Iterator[Proven]:
    known: dict[Line, bytes | bytearray] = {}  # the last step's values
    for segment in segments:
        table = [a for row in segment for a in row.chunks[: -1 if row.mode & rows.SHARES else None]]
        records = list(_parsed(_stream(segment, chunks)))
        before = {row.position: row.previous for row in segment if row.block}
        state: dict[bytes, Field] = {}
        last_id, previous = b"", None
        for record in records:
            position, time, stored_id, link, note, *_ = record
            is_step = position > 0 and positions.is_step(position)
            parent = (last_id if link is None else link) if is_step else b""
            last_id = stored_id if is_step else last_id
            try:
                with parsing("a record"):
                    fields = edited(state if is_step else {}, record, table)
                    state = fields if is_step else state
                    lines = [field.line for field in fields.values()]
                    if record_id(position, time, parent, note, lines) != stored_id:
                        raise Corrupt("a record does not match its id")
                    names, decoded = list(map(from_utf8, fields)), read_note(note)
            except Corrupt:
                previous = None
                continue
            values = None
            with suppress(Corrupt):
                read = [known.get(f.line) or _value(f, records, chunks) for f in fields.values()]
                known = dict(zip(lines, read, strict=True)) if is_step else known
                values = dict(zip(names, read, strict=True))
            previous = before.get(position, previous)
            yield Proven(position, time, stored_id, parent, note, decoded, values, previous)
            previous = position


def _value(field: Field, records: Sequence[Record], chunks: DamagedChunks) -> bytes | bytearray:
    return field.value if isinstance(field, Inline) else chunks.read([field], records)[0]


def _stream(segment: list[Found], chunks: DamagedChunks) -> bytes:
    starts = [at for at, row in enumerate(segment) if row.mode != rows.CONTINUES]
    stream = b""
    for start, end in pairwise([*starts, len(segment)]):
        first, dictionary = segment[start], rows.recent_part(stream)
        payloads = [row.payload for row in segment[start:end]]
        if first.mode & rows.IN_CHUNKS:
            payloads = [bytes(chunks.chunk(address)) for address in split_ids(first.payload)]
        if first.mode & rows.SHARES and first.chunks:
            # Zeros stand in for a lost one, so that what does not copy from it still comes out.
            dictionary = bytes(chunks.chunk(first.chunks[-1])) or bytes(MAX_CHUNK_BYTES)
        stream += decompress_prefix(payloads, dictionary, rows.MAX_SEGMENT_BYTES - len(stream))
    return stream


def _parsed(stream: bytes) -> Iterator[Record]:
    """Pieces name records by index, so an unreadable one keeps its place."""
    at, view = 0, memoryview(stream)
    while at < len(stream):
        try:
            with parsing("a record"):
                encoded = ormsgpack.packb(ormsgpack.unpackb(view[at:]))
                [record] = decode_records(encoded, 1)
            end = at + len(encoded)
        except Corrupt:
            record, end = _UNREADABLE, at + 1
        yield record
        following = _RECORD_START.search(stream, end)
        if following and following.start() > end and record is not _UNREADABLE:
            yield _UNREADABLE
        at = following.start() if following else len(stream)
