"""Rows: what a backend stores of a run. A row holds one or more compressed records.

A segment is a run of records that decodes on its own. While it is open, each commit adds a row
that continues one zstd stream. When it is full, a single row replaces them.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

import zstandard

from .._errors import Corrupt
from .chunks import FAST_LEVEL
from .framing import frame, parsing, unframe, utf8
from .positions import END, lengthened, shortened

MAX_SEGMENT_BYTES = 48 << 20  # two records of the largest size, and what may come between them

CONTINUES = 0  # the next blocks of the previous row's frame
STARTS = 1  # a new frame, whose dictionary is the end of the segment so far
SHARES = 2  # a new frame, whose dictionary is the row's last chunk
IN_CHUNKS = 4  # added to either: the payload is the ids of the chunks that hold the frame

DICTIONARY_BYTES = 64 << 10  # loading more costs a cold writer more time than it saves bytes
_MAX_WINDOW_BYTES = 8 << 20
_READ_BYTES = 1 << 20
_SPARE_INPUT = zstandard.FRAME_HEADER[:1]  # could begin either another block or another frame

# Small tables: a writer keeps one stream for each run that it wrote lately.
_STREAM_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(
    FAST_LEVEL, window_log=18, hash_log=14, chain_log=14, min_match=4
)
STREAM_MEMORY_BYTES = 1 << 20


class Row(NamedTuple):
    """The unit that a backend stores. It need look inside none of these bytes."""

    position: int
    summary: bytes | None  # set on the first row of a segment
    chunks: tuple[bytes, ...]  # the backend keeps these for as long as it keeps the row
    data: bytes


class Block(NamedTuple):
    """The content of a row."""

    mode: int
    records: int
    size: int  # of the records, uncompressed
    span: int  # from the row's position to its last record's
    gap: int  # from the previous record's position to the row's
    payload: bytes


_BLOCK_TYPES = [int, int, int, int, int, bytes]


class Summary(NamedTuple):
    """What a search needs to know to pass over a segment."""

    previous: int  # the position of the segment before this one
    closed: bool = False  # until then, the other two are not filled in
    top_rank: bytes = b""
    marks: bytes = b""

    def may_hold(self, term: str) -> bool:
        return not self.closed or _mark(term) in self.marks


def encode_row(
    position: int, summary: Summary | None, chunks: Sequence[bytes], block: Block
) -> Row:
    where = position.to_bytes(8)
    mode, records, size, span, gap, payload = block
    fields = mode, records, size, shortened(span), shortened(gap), payload
    return Row(
        position,
        None if summary is None else frame(tuple(summary), where),
        tuple(chunks),
        frame(fields, where + b"".join(chunks)),
    )


def decode_block(row: Row) -> Block:
    position, _, chunks, data = row
    fields = unframe(data, position.to_bytes(8) + b"".join(chunks), "a row")
    if type(fields) is list and list(map(type, fields)) == _BLOCK_TYPES:
        mode, records, size, span, gap, payload = fields
        span, gap = lengthened(span), lengthened(gap)
        if 0 < records <= size and span <= END - position and 0 < gap <= position:
            return Block(mode, records, size, span, gap, payload)
    raise Corrupt("a row is malformed")


@lru_cache(maxsize=4096)  # each turn of a long thread reads all its summaries again
def decode_summary(position: int, data: bytes) -> Summary:
    with parsing("a segment's summary"):
        summary = Summary._make(unframe(data, position.to_bytes(8), "a segment's summary"))
    if list(map(type, summary)) != [int, bool, bytes, bytes] or not (
        0 <= summary.previous < position
    ):
        raise Corrupt("a segment's summary is malformed")
    return summary


def marks_of(terms: Iterable[str]) -> bytes:
    return b"".join(sorted({_mark(term) for term in terms}))


def _mark(term: str) -> bytes:
    return crc32(utf8(term)).to_bytes(4)


class Stream:
    """A frame that stays open, so that each record is compressed against all before it."""

    def __init__(self, preceding: bytes | bytearray) -> None:
        self._compressor = zstandard.ZstdCompressor(
            compression_params=_STREAM_PARAMETERS, dict_data=_dictionary(recent_part(preceding))
        ).compressobj()

    def compress(self, data: bytes | bytearray) -> bytes:
        compressor = self._compressor
        return compressor.compress(data) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)


def recent_part(preceding: bytes | bytearray) -> bytes:
    return bytes(preceding[-DICTIONARY_BYTES:])


def compress_whole(data: bytes | bytearray, dictionary: bytes, level: int) -> bytes:
    return zstandard.ZstdCompressor(level=level, dict_data=_dictionary(dictionary)).compress(data)


def decompress(payload: bytes, size: int, dictionary: bytes) -> bytes:
    """Read `size` bytes of a frame that may have no end, allocating only what it really holds."""
    # Once its input is used up, the reader gives no more of the output that it still holds.
    reader = zstandard.ZstdDecompressor(
        dict_data=_dictionary(dictionary), max_window_size=_MAX_WINDOW_BYTES
    ).stream_reader(payload + _SPARE_INPUT)
    parts = []
    while size:
        part = reader.read(min(size, _READ_BYTES))
        if not part:
            raise Corrupt("a row is shorter than it states")
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def _dictionary(content: bytes) -> zstandard.ZstdCompressionDict | None:
    if not content:
        return None
    return zstandard.ZstdCompressionDict(content, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
