"""Records: the manifest of one step, or one entry of the log.

A field's encoded value is a msgpack length header and a body. The body is stored as pieces, each
a range of a chunk, of a record's literal bytes, or of the same field's body one step earlier. No
two pieces copy the same byte of that earlier body, so a body never has more pieces than are stored.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import ormsgpack
from blake3 import blake3

from .._errors import Corrupt
from .chunks import MAX_CHUNK_BYTES

DIGEST_BYTES = 16
MAX_RECORD_BYTES = 16 << 20

# A chunk's id, the index of a record in the segment, or None for the field's previous body.
Source = bytes | int | None
Piece = tuple[Source, int, int]  # source, offset, length

_HEADER_BYTES = {
    **dict.fromkeys(range(0x80, 0xC0), 1),
    **dict.fromkeys(b"\xc4\xc7\xd9", 2),
    **dict.fromkeys(b"\xc5\xc8\xda\xdc\xde", 3),
    **dict.fromkeys(b"\xc6\xc9\xdb\xdd\xdf", 5),
}


class Record(NamedTuple):
    position: int
    time: int  # microseconds since 1970, UTC
    id: bytes
    parent: bytes | None  # None: the id of the segment's previous step
    note: bytes
    # [name] removes a field, [name, value] holds it, [name, header, digest, pieces] locates it.
    fields: list[Any]
    order: list[bytes] | None  # all names, where applying `fields` does not give their order
    literal: bytes


def encode_record(record: Record) -> bytes:
    return ormsgpack.packb(tuple(record))


def decode_records(stream: bytes | bytearray, count: int) -> list[Record]:
    records = list(map(Record._make, ormsgpack.unpackb(b"\xdd" + count.to_bytes(4) + stream)))
    for position, time, record_id, parent, note, fields, _, literal in records:
        if not (
            type(position) is type(time) is int
            and type(record_id) is type(note) is type(literal) is bytes
            and type(fields) is list
            and (parent is None or type(parent) is bytes)
        ):
            raise Corrupt("a record is malformed")
    return records


def header_length(value: bytes | bytearray) -> int:
    """The header changes at every append, so it stays out of the body's digest and chunks."""
    return _HEADER_BYTES.get(value[0], 0)


def body_digest(body: bytes | memoryview) -> bytes:
    return blake3(body).digest(DIGEST_BYTES)


def record_id(
    position: int,
    time: int,
    parent: bytes,
    note: bytes,
    fields: list[tuple[bytes, bytes, bytes]],
) -> bytes:
    """Covers each field's name, header and digest, and nothing of how the record is stored."""
    return body_digest(ormsgpack.packb((position, time, parent, note, fields)))


def encode_pieces(pieces: Iterable[Piece], table: dict[bytes, int]) -> list[int | None]:
    """Chunks are named by a negative index into the segment's table, which grows as needed."""
    flat: list[int | None] = []
    for source, offset, length in pieces:
        if isinstance(source, bytes):
            source = ~table.setdefault(source, len(table))
        flat += (source, offset, length)
    return flat


def decode_pieces(flat: list[Any], table: Sequence[bytes]) -> list[Piece]:
    pieces: list[Piece] = []
    numbers = iter(flat)
    for source, offset, length in zip(numbers, numbers, numbers, strict=True):
        if not (type(offset) is type(length) is int and offset >= 0 and length > 0):
            raise Corrupt("a record holds an impossible range")
        if source is not None and (type(source) is not int or length > MAX_CHUNK_BYTES):
            raise Corrupt("a record holds an impossible range")
        pieces.append((source if source is None or source >= 0 else table[~source], offset, length))
    return pieces


def chunks_used(records: Iterable[Record]) -> int:
    """How long a prefix of the segment's table these records name."""
    sources = (
        source
        for record in records
        for field in record.fields
        if len(field) == 4
        for source in field[3][::3]
    )
    return -min(0, min(filter(None, sources), default=0))
