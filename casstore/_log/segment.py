"""Decodes a segment's rows, and replays its records into manifests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from .._errors import Corrupt
from .._format import positions, rows
from .._format.chunks import ID_BYTES
from .._format.framing import from_utf8, parsing
from .._format.records import Piece, Record, decode_records, record_id
from .._format.rows import Block, Row
from .chunk_io import ChunkSource
from .notes import Note, read_note
from .pieces import Field, Inline, Located

_MAX_SPILLED_CHUNKS = 128


@dataclass
class Manifest:
    """A step or a log entry, whose id has been checked. Its fields are not read yet."""

    position: int
    time: int
    id: bytes
    parent: bytes
    encoded_note: bytes
    fields: dict[bytes, Field]
    segment: "Segment"

    @property
    def is_step(self) -> bool:
        return positions.is_step(self.position)

    @property
    def step(self) -> int:
        return positions.step_at(self.position)

    @cached_property
    def note(self) -> Note:
        return read_note(self.encoded_note)

    @property
    def names(self) -> list[str]:
        with parsing("a field's name"):
            return list(map(from_utf8, self.fields))

    @property
    def size(self) -> int:
        with parsing("a manifest"):
            return sum(field.size for field in self.fields.values())


class Item(NamedTuple):
    """What gc knows of a record when it chooses those to drop."""

    position: int
    time: int
    note: Note
    size: int
    names: Sequence[str]  # of the fields, for a step that has a key

    @classmethod
    def of(cls, manifest: Manifest) -> "Item":
        names = manifest.names if manifest.is_step and "key" in manifest.note else ()
        return cls(manifest.position, manifest.time, manifest.note, manifest.size, names)

    @property
    def is_step(self) -> bool:
        return positions.is_step(self.position)


class Segment:
    """Holds the records before the first damaged row, if there is one, and that `damage`."""

    def __init__(
        self, stored: Sequence[Row], source: ChunkSource, epoch: bytes, *, with_records: bool = True
    ) -> None:
        """Without records, it has only its `stream`."""
        self.position = stored[0].position
        self.epoch = epoch
        self.summary = rows.Summary(0)
        self.previous = 0  # the position of the record before this segment
        self.records: list[Record] = []
        self.chunks: list[bytes] = []  # all that its rows name
        self.table: list[bytes] = []  # those that pieces can name
        self.stream = bytearray()
        self._last = 0
        self.rows = len(stored)
        self.shared = b""  # the content of the chunk that it is compressed against, if any
        self.damage: Corrupt | None = None
        blocks: list[Block] = []
        try:
            self._check_rows(stored, blocks)
        except Corrupt as damage:
            self.damage = damage
        try:
            with parsing("a segment"):
                self._decompress(stored, blocks, source)
                if with_records:
                    self._decode(stored, blocks)
                elif blocks:
                    self._last = stored[len(blocks) - 1].position + blocks[-1].span
        except Corrupt as damage:
            self.damage, self.records = damage, []

    @property
    def last(self) -> int:
        return self.records[-1].position if self.records else self._last or self.previous

    def _check_rows(self, stored: Sequence[Row], blocks: list[Block]) -> None:
        self.summary = rows.decode_summary(self.position, stored[0].summary or b"")
        last = None
        for row in stored:
            block = rows.decode_block(row)
            if last is None:
                self.previous = row.position - block.gap
            elif row.position - block.gap != last:
                raise Corrupt(f"a row before {positions.describe(row.position)} is missing")
            last = row.position + block.span
            blocks.append(block)

    def _decompress(self, stored: Sequence[Row], blocks: list[Block], source: ChunkSource) -> None:
        if sum(block.size for block in blocks) > rows.MAX_SEGMENT_BYTES:
            raise Corrupt("a segment states an impossible size")
        starts = [at for at, block in enumerate(blocks) if block.mode != rows.CONTINUES or not at]
        for start, end in pairwise([*starts, len(blocks)]):
            frame, mode, chunks = blocks[start:end], blocks[start].mode, stored[start].chunks
            payload = b"".join([block.payload for block in frame])
            shared = chunks[-1:] if mode & rows.SHARES else ()
            if mode & rows.IN_CHUNKS:
                payload = _spilled_frame(payload, chunks, shared, source)
            if shared:
                self.shared = bytes(source.chunk(shared[0]))
            dictionary = self.shared if shared else rows.recent_part(self.stream)
            self.stream += rows.decompress(payload, sum(block.size for block in frame), dictionary)

    def _decode(self, stored: Sequence[Row], blocks: list[Block]) -> None:
        if not blocks:
            return
        for row, block in zip(stored, blocks, strict=False):
            self.chunks += row.chunks
            self.table += row.chunks[:-1] if block.mode & rows.SHARES else row.chunks
        self.records = decode_records(self.stream, sum(block.records for block in blocks))
        order = [record.position for record in self.records]
        last = stored[len(blocks) - 1].position + blocks[-1].span
        if order != sorted(set(order)) or (order[0], order[-1]) != (self.position, last):
            raise Corrupt("a segment's records are out of order")

    def manifests(self, start: int = 0, stop: int = positions.END) -> Iterator[Manifest]:
        """Those with positions from `start` to `stop`, both included."""
        fields: dict[bytes, Field] = {}
        parent, parent_position = b"", 0
        with parsing("a manifest"):
            for record in self.records:
                position = record.position
                if position > stop:
                    return
                if positions.is_step(position):
                    fields = edited(fields, record, self.table)
                    if record.parent is not None:
                        if record.parent != parent and _follows(position, parent_position):
                            raise Corrupt(f"{positions.describe(position)} has the wrong parent")
                        parent = record.parent
                    if position >= start:
                        yield self._checked(record, parent, dict(fields))
                    parent, parent_position = record.id, position
                elif position >= start:
                    yield self._checked(record, b"", edited({}, record, self.table))
        if self.damage and self.last < stop:
            raise self.damage

    def _checked(self, record: Record, parent: bytes, fields: dict[bytes, Field]) -> Manifest:
        position, time, stored_id, _, note, *_ = record
        lines = [field.line for field in fields.values()]
        if record_id(position, time, parent, note, lines) != stored_id:
            raise Corrupt(f"{positions.describe(position)} does not match its id")
        return Manifest(position, time, stored_id, parent, note, fields, self)


def edited(fields: dict[bytes, Field], record: Record, table: list[bytes]) -> dict[bytes, Field]:
    """Applies the record's edits, in place."""
    for field in record.fields:
        name = field[0]
        if type(name) is not bytes or (len(field) > 1 and type(field[1]) is not bytes):
            raise Corrupt("a manifest is malformed")
        if len(field) == 2:
            fields[name] = Inline(name, field[1])
        elif len(field) == 1:
            del fields[name]
        else:
            fields[name] = Located.stored(field, table, fields.get(name))
    return fields if record.order is None else {name: fields[name] for name in record.order}


def _spilled_frame(
    ids: bytes, named: Sequence[bytes], shared: Sequence[bytes], source: ChunkSource
) -> bytes:
    """The `shared` dictionary is fetched in the same batch."""
    addresses = [ids[at : at + ID_BYTES] for at in range(0, len(ids), ID_BYTES)]
    if len(addresses) > _MAX_SPILLED_CHUNKS or not set(named).issuperset(addresses):
        raise Corrupt("a row is malformed")
    batch: list[Piece] = [(address, 0, 0) for address in (*addresses, *shared)]
    return b"".join([source.chunk(address, batch) for address in addresses])


def _follows(position: int, previous: int) -> bool:
    return bool(previous) and positions.step_at(position) == positions.step_at(previous) + 1


def split_segments(stored: Sequence[Row]) -> list[list[Row]]:
    segments: list[list[Row]] = []
    for row in stored:
        if row.summary is not None or not segments:
            segments.append([])
        segments[-1].append(row)
    return segments
