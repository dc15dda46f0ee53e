"""A run's open segment, as its writer holds it, and the rows that store it."""

import re
from collections.abc import Iterable

from .._errors import Unserializable
from .._format import positions, rows
from .._format.chunks import FAST_LEVEL, chunk_id
from .._format.folders import chunks_in, split_ids
from .._format.records import MAX_RECORD_BYTES, Piece, Record, chunks_used, encode_record
from .._format.rows import Block, Row, Summary
from .chunk_io import ChunkSink, ChunkSource
from .notes import summarize
from .pieces import Layout, Located
from .segment import Segment

# A restore replays at most one segment, so these bound its work.
_MAX_RECORDS = 96
_MAX_BYTES = 256 << 10
_BYTES_PER_EXTRA_RECORD = 64 << 10  # a large state takes longer to decode, which hides more replay
_PIECES_PER_RECORD = 16  # replaying this many costs about as much as one more record
_CHUNKS_PER_RECORD = 4096
_CHUNKS_PER_STRETCH, _MAX_STRETCH = 1024, 16
_SHARED_CHUNK_BYTES = 512 << 10
_MAX_PAYLOAD_BYTES = 32 << 10  # gc, fork and copy hold a run's rows in memory, but not its chunks
_SHARE_FROM_BYTES = 1024
_COMPACT_LEVEL = 12
_GATHERED = -1  # stands for the gathered bytes until they are cut into chunks


class OpenSegment:
    def __init__(self, previous_segment: int, previous: int) -> None:
        self.previous_segment = previous_segment
        self.previous = previous  # the position of the record before this segment
        self.records: list[Record] = []
        self.table: dict[bytes, int] = {}
        self.has_step = False
        self.rows = 0
        self._stream = bytearray()
        self._shared = b""
        self._compressor: rows.Stream | None = None
        self._work_left: float = _MAX_RECORDS
        self._max_bytes = _MAX_BYTES
        self._stored = 0, 0, 0  # records, bytes and chunks that rows already hold

    @classmethod
    def continuing(cls, segment: Segment, stop: int | None = None) -> "OpenSegment":
        """With `stop`, only the records up to it stay, and the segment's rows are written anew."""
        opened = cls(segment.summary.previous, segment.previous)
        records = [r for r in segment.records if stop is None or r.position <= stop]
        table = segment.table if stop is None else segment.table[: chunks_used(records)]
        opened.table = {address: index for index, address in enumerate(table)}
        for record in records:
            opened.append(record)
        if len(records) == len(segment.records) and not segment.summary.closed:
            opened._shared = segment.shared  # else it might keep the bytes of a dropped record
        if stop is None:
            opened.rows, opened._stream = segment.rows, segment.stream
            opened._stored = len(records), len(segment.stream), len(table)
        return opened

    @property
    def position(self) -> int:
        return self.records[0].position if self.records else self.previous_segment

    @property
    def last(self) -> int:
        return self.records[-1].position if self.records else self.previous

    @property
    def is_full(self) -> bool:
        return self._work_left <= 0 or len(self._stream) >= self._max_bytes

    @property
    def memory(self) -> int:
        compressor = rows.STREAM_MEMORY_BYTES if self._compressor else 0
        return 3 * len(self._stream) + len(self._shared) + 2048 + compressor + 128 * len(self.table)

    def append(self, record: Record) -> None:
        encoded = encode_record(record)
        if len(encoded) > MAX_RECORD_BYTES:
            raise Unserializable(
                f"the list of the state's fields takes over {MAX_RECORD_BYTES:,} bytes;"
                " move them under fewer top-level keys"
            )
        self.records.append(record)
        self._stream += encoded
        located = [field[3] for field in record.fields if len(field) == 4]
        piece_work = sum(map(len, located)) // (3 * _PIECES_PER_RECORD)
        if not positions.is_step(record.position) and _has_folders(record):
            # A new segment would name every file's chunks again, so many files buy a longer one.
            share = 1 / min(1 + len(self.table) / _CHUNKS_PER_STRETCH, _MAX_STRETCH)
            self._work_left -= share
            self._max_bytes += int(len(encoded) * (1 - share))
        elif self.has_step or not positions.is_step(record.position):
            self._work_left -= 1 + piece_work
        else:
            # The full manifest. A large one buys a longer segment, so that few are written.
            self.has_step = True
            size = sum(sum(flat[2::3]) for flat in located)
            extra_records = min(size // _BYTES_PER_EXTRA_RECORD, 4 * _MAX_RECORDS)
            self._work_left += extra_records + len(record.fields) + piece_work
            self._max_bytes += len(encoded) - len(record.literal)

    def name_files(self, values: Iterable[bytes | bytearray]) -> None:
        """A backend keeps the chunks that rows name, so the table must have those of the folders in
        these values. Many bring the segment's end nearer.
        """
        table, before = self.table, len(self.table)
        for value in values:
            for address in [a for a in split_ids(chunks_in(value)) if a not in table]:
                table.setdefault(address, len(table))
        self._work_left -= (len(table) - before) // _CHUNKS_PER_RECORD

    def next_row(self) -> Row:
        """Stores the records that no row holds yet, as further blocks of one zstd frame."""
        first, offset, chunks = self._stored
        mode = rows.CONTINUES
        if self._compressor is None:
            mode, self._compressor = rows.STARTS, rows.Stream(self._stream[:offset])
        payload = self._compressor.compress(self._stream[offset:])
        self._stored = len(self.records), len(self._stream), len(self.table)
        self.rows += 1
        new_chunks = list(self.table)[chunks:] if chunks < len(self.table) else ()
        summary = None if first else Summary(self.previous_segment)
        return self._row(first, offset, summary, new_chunks, mode, payload)

    def share(self, shared_text: re.Pattern[bytes], sink: ChunkSink) -> None:
        """Compress the segment's whole rows against a chunk of text that other runs hold too."""
        found = None if self._shared else shared_text.search(self._stream)
        if found and (size := int.from_bytes(found[1])) >= _SHARE_FROM_BYTES:
            self._shared = bytes(self._stream[found.end() : found.end() + size])
        if self._shared:
            sink.add(memoryview(self._shared))

    def compacted_row(self, source: ChunkSource) -> Row:
        """Like `whole_row`, for gc. A run's first chunk tends to be a prompt, in its own words."""
        if self.table and not (self._shared or self.previous):
            first = source.chunk(next(iter(self.table)))
            self._shared = bytes(first) if len(first) <= rows.DICTIONARY_BYTES else b""
        return self.whole_row(_COMPACT_LEVEL)

    def whole_row(self, level: int) -> Row:
        """Stores the whole segment, which stays open."""
        payload = rows.compress_whole(self._stream, self._shared, level)
        self._stored = len(self.records), len(self._stream), len(self.table)
        self.rows, self._compressor = 1, None
        mode, summary = rows.SHARES if self._shared else rows.STARTS, Summary(self.previous_segment)
        return self._row(0, 0, summary, [*self.table, *self._shared_ids()], mode, payload)

    def close(self, live: Iterable[Located], sink: ChunkSink, level: int = FAST_LEVEL) -> Row:
        """Stores the whole segment, and moves the `live` fields' inline bytes into a chunk.

        The row is compressed against that chunk, so the bytes are not stored twice.
        """
        gathered, offsets = bytearray(), dict[Piece, int]()
        moved = [(field, self._gather(field.resolve(), gathered, offsets)) for field in live]
        parts = _parts(gathered)
        addresses = [sink.add(part) for part in parts]
        layout = Layout([(a, 0, len(part)) for a, part in zip(addresses, parts, strict=True)])
        for field, pieces in moved:
            field.move(layout.substitute(pieces, _GATHERED))
        payload = rows.compress_whole(self._stream, bytes(parts[0]) if parts else b"", level)
        mode, spilled = rows.SHARES if parts else rows.STARTS, []
        if len(payload) > _MAX_PAYLOAD_BYTES:
            spilled = [sink.add(part) for part in _parts(payload)]
            mode, payload = mode | rows.IN_CHUNKS, b"".join(spilled)
        summary = summarize(self.previous_segment, self.records)
        # The shared chunk stays, as a reader may have just fetched the row that this replaces.
        chunks = [*self.table, *self._shared_ids(), *spilled, *reversed(addresses)]
        return self._row(0, 0, summary, chunks, mode, payload)

    def _shared_ids(self) -> list[bytes]:
        return [chunk_id(self._shared)] if self._shared else []

    def _gather(
        self, pieces: list[Piece], gathered: bytearray, offsets: dict[Piece, int]
    ) -> list[Piece]:
        """`offsets` has the pieces that are in `gathered` already, since fields share them."""
        moved: list[Piece] = []
        for piece in pieces:
            source, offset, length = piece
            if type(source) is not int:
                moved.append(piece)
                continue
            at = offsets.setdefault(piece, len(gathered))
            if at == len(gathered):
                gathered += self.records[source].literal[offset : offset + length]
            if moved and moved[-1][0] == _GATHERED and moved[-1][1] + moved[-1][2] == at:
                _, at, before = moved.pop()
                length += before
            moved.append((_GATHERED, at, length))
        return moved

    def _row(
        self,
        first: int,
        offset: int,
        summary: Summary | None,
        chunks: Iterable[bytes],
        mode: int,
        payload: bytes,
    ) -> Row:
        position = self.records[first].position
        previous = self.records[first - 1].position if first else self.previous
        block = Block(
            mode,
            len(self.records) - first,
            len(self._stream) - offset,
            self.last - position,
            position - previous,
            payload,
        )
        return rows.encode_row(position, summary, tuple(chunks), block)


def _has_folders(entry: Record) -> bool:
    return any(field[0] == b"folders" for field in entry.fields)


def _parts(data: bytes | bytearray) -> list[memoryview]:
    view = memoryview(data)
    return [view[at : at + _SHARED_CHUNK_BYTES] for at in range(0, len(view), _SHARED_CHUNK_BYTES)]
