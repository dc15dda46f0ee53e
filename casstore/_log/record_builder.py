"""Builds the records of new steps and log entries, each stored against what came before."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .._errors import Corrupt, Unserializable
from .._format import positions
from .._format.chunks import FAST_LEVEL
from .._format.framing import parsing, utf8
from .._format.heads import Head
from .._format.records import Record, encode_pieces, record_id
from .._format.rows import Row
from .._limits import MAX_FIELD_NAMES_BYTES, MAX_FIELDS, MAX_STATE_BYTES
from .chunk_io import ChunkSink, ChunkSource
from .delta import MAX_RECORD_PIECES, DeltaEncoder, copied_bytes, is_fragmented
from .lists import header_with_items, with_items
from .matching import Buffer
from .open_segment import OpenSegment
from .operations import Draft
from .pieces import Field, Inline, Located
from .recent_values import RecentValues
from .segment import Segment

_INLINE_BYTES = 512  # up to here, the compressor finds a field's changes faster than we would
_MANY_FIELDS = 2048  # every full manifest repeats the inline ones, so with many, few are inline
_INLINE_BYTES_WITH_MANY_FIELDS = 32
_EXTEND_FROM_BYTES = 16 << 10  # from here, a list is appended to without being read
_MEMORY_PER_FIELD = 400
_PACK_FROM_ROWS = 7  # so that a chat of many short turns is not packed after each
_PACK_LEVEL = 6
_REREAD_FROM_BYTES, _REREAD_RECORDS, _REREAD_FIELDS = 4 << 10, 32, 2


class RecordBuilder:
    """Holds the latest step, to compare the next one with. It is useless after any failure."""

    def __init__(self, segment: OpenSegment, level: int = FAST_LEVEL) -> None:
        self.segment = segment
        self.step_position = 0  # of the step that `_fields` belong to
        self.step_size = 0
        self.has_folders = False  # whether values are searched for the chunks of folders
        self._level = level
        self._fields: dict[bytes, Field] = {}
        self._step_id = b""
        self._cached_bytes = 0  # of the values in `_fields`
        self._recent = RecentValues()
        self._closed: list[Row] = []
        self._unread: list[Located] = []  # stored by an earlier writer, and not in memory

    @classmethod
    def after(cls, head: Head) -> "RecordBuilder":
        """Starts a new segment, and relies on nothing that is stored."""
        return cls(OpenSegment(head.segment, head.last))

    @classmethod
    def continuing(
        cls, segment: Segment, stop: int | None = None, level: int = FAST_LEVEL
    ) -> "RecordBuilder":
        with parsing("a manifest"):
            builder = cls(OpenSegment.continuing(segment, stop), level)
        for record in reversed(builder.segment.records):
            if positions.is_step(record.position):
                step = next(segment.manifests(record.position, record.position))
                _check_sources(step.fields.values(), builder.segment.records)
                builder._fields, builder._step_id = step.fields, step.id
                builder.step_position, builder.step_size = step.position, step.size
                break
        for record in builder.segment.records[-_REREAD_RECORDS:]:
            if not positions.is_step(record.position):
                located = (field for field in record.fields if len(field) == 4)
                builder._unread += [Located.stored(f, segment.table, None) for f in located]
        builder._unread += [f for f in builder._fields.values() if type(f) is Located]
        return builder

    @property
    def memory(self) -> int:
        fields = self._cached_bytes + _MEMORY_PER_FIELD * len(self._fields)
        return fields + self._recent.size + self.segment.memory

    def drop_cached_values(self) -> None:
        for field in self._fields.values():
            if type(field) is Located:
                field.value = None
        self._cached_bytes = 0

    def add_entry(
        self,
        position: int,
        time: int,
        note: bytes,
        values: Mapping[str, Buffer],
        sink: ChunkSink,
        source: ChunkSource,
    ) -> bytes:
        self._read_similar(max(map(len, values.values()), default=0), source)
        encoder = self._begin(sink)
        inline_bytes = _inline_limit(len(values))
        fields = [
            _new_field(encoder, utf8(name), value, None, inline_bytes)
            for name, value in values.items()
        ]
        literal = encoder.finish()
        entry_id = record_id(position, time, b"", note, [field.line for field in fields])
        listed = list(map(self._listed, fields))
        if self.has_folders:
            self.segment.name_files(values.values())
        self.segment.append(Record(position, time, entry_id, None, note, listed, None, literal))
        for field in fields:
            if type(field) is Located:
                self._recent.add(field, is_entry=True)
        return entry_id

    def add_step(
        self,
        position: int,
        time: int,
        parent: bytes,
        note: bytes,
        draft: Draft,
        sink: ChunkSink,
        source: ChunkSource,
    ) -> bytes:
        encoder = self._begin(sink)
        is_full = not self.segment.has_step
        previous = self._fields
        fields = dict(previous) if draft.merge else {}
        for name in draft.removed:
            fields.pop(utf8(name), None)
        given: dict[bytes, Buffer] = {utf8(name): value for name, value in draft.values.items()}
        afresh = self._fields_to_rewrite(given, sink, source) if is_full else {}
        self._read_back([previous.get(name) for name in given if name not in afresh], source)
        if kept := [field for name, field in afresh.items() if name in fields.keys() - given]:
            self._read_back([*kept], source)
            given = {field.line[0]: field.value for field in kept if field.value} | given
        for field in afresh.values():
            field.value = None  # so that nothing is copied from it

        changed = []
        for name, items in draft.appended.items():
            if self._append(encoder, utf8(name), items, given, fields, source):
                changed.append(utf8(name))
        inline_bytes = _inline_limit(max(len(given), len(fields)))
        for key, value in given.items():
            old = previous.get(key)
            if old is not None and old.value == value:
                fields[key] = old
            else:
                fields[key] = _new_field(encoder, key, value, old, inline_bytes)
                changed.append(key)
        cached_bytes = sum([len(field.value) for field in fields.values() if field.value])
        size = cached_bytes + sum([field.size for field in fields.values() if not field.value])
        if size > MAX_STATE_BYTES or len(fields) > MAX_FIELDS:
            raise Unserializable(
                f"the update would take the state past the limit of {MAX_STATE_BYTES:,} bytes"
                f" or {MAX_FIELDS:,} top-level fields"
            )
        if sum(map(len, fields)) > MAX_FIELD_NAMES_BYTES:
            raise Unserializable(
                f"the state's top-level keys take over {MAX_FIELD_NAMES_BYTES:,} bytes together;"
                " move them under fewer top-level keys"
            )
        literal = encoder.finish()
        removed = [name for name in previous if name not in fields]
        self._retire([*changed, *removed], fields)

        if is_full:
            listed, order = [self._listed(field, whole=True) for field in fields.values()], None
        else:
            listed = [*([name] for name in removed), *(self._listed(fields[n]) for n in changed)]
            order = _order_if_unexpected(previous, fields)
        if self.has_folders:
            self.segment.name_files(draft.appended.values())
            self.segment.name_files(given.get(name, b"") for name in changed)
            carried = (field for name, field in previous.items() if is_full and name in fields)
            self.segment.name_files(self._carried(carried, given, source))
        step_id = record_id(position, time, parent, note, [field.line for field in fields.values()])
        link = parent if is_full or parent != self._step_id else None
        self.segment.append(Record(position, time, step_id, link, note, listed, order, literal))
        self._fields, self._step_id, self.step_position = fields, step_id, position
        self.step_size, self._cached_bytes = size, cached_bytes
        return step_id

    def _carried(
        self, fields: Iterable[Field], given: Mapping[bytes, Buffer], source: ChunkSource
    ) -> Iterator[Buffer]:
        """The values of the fields that a new segment takes over from the last."""
        for field in fields:
            if value := given.get(field.line[0]) or field.value:
                yield value
            elif type(field) is Located:
                yield from source.read([field], self.segment.records)

    def _append(
        self,
        encoder: DeltaEncoder,
        name: bytes,
        items: bytes,
        given: dict[bytes, Buffer],
        fields: dict[bytes, Field],
        source: ChunkSource,
    ) -> bool:
        """True if it extended a long list in `fields`. A short one is put in `given`, whole."""
        old, records = fields.get(name), self.segment.records
        if name in given or type(old) is not Located or old.size < _EXTEND_FROM_BYTES:
            value = given.get(name) or (old and old.value)
            if value is None and type(old) is Located:
                [value] = source.read([old], records)
            given[name] = with_items(name, value, items) if value else items
            return False
        header = header_with_items(name, old.line[1], items)
        if header != old.line[1]:
            hasher, old.hasher = old.hasher or source.check(old, records), None
            fields[name] = encoder.extend(old, header, items, hasher)
        return fields[name] is not old

    def take_rows(self, *, whole: bool = False) -> tuple[int | None, list[Row]]:
        """The rows to add, and the position from which stored rows must go first."""
        rows, self._closed = self._closed, []
        if whole and self.segment.records:
            rows.append(self.segment.whole_row(max(self._level, _PACK_LEVEL)))
        cut = rows[0].position if rows else None
        return cut, rows if whole else [*rows, self.segment.next_row()]

    def take_packed_rows(
        self, shared_text: re.Pattern[bytes], sink: ChunkSink
    ) -> tuple[int | None, list[Row]]:
        """For a run that is about to rest: a row for each commit takes half as much room again."""
        if whole := self.segment.rows >= _PACK_FROM_ROWS:
            self.segment.share(shared_text, sink)
        return self.take_rows(whole=whole)

    def _begin(self, sink: ChunkSink) -> DeltaEncoder:
        if (full := self.segment).is_full:
            live = [field for field in self._fields.values() if type(field) is Located]
            # The largest come first, so that a conversation's many pieces are joined into one.
            live += sorted(self._recent, key=lambda field: -len(field.value or b""))
            self._closed.append(full.close(live, sink, self._level))
            self.segment = OpenSegment(full.position, full.last)
            self._unread = []  # their pieces name the closed segment's records
        index, is_first = len(self.segment.records), not self.segment.last
        return DeltaEncoder(index, sink, self._recent, self._fields, starts_run=is_first)

    def _read_similar(self, size: int, source: ChunkSource) -> None:
        """Read the stored values that an entry of this size may repeat, such as a conversation."""
        if not self._unread or size < _REREAD_FROM_BYTES:
            return
        similar = [field for field in self._unread if size // 2 <= field.size <= size * 2]
        fields, self._unread = similar[-_REREAD_FIELDS:], []
        self._read_back([*fields], source)
        for field in fields:
            if self._fields.get(field.line[0]) is not field:
                self._recent.add(field, is_entry=True)

    def _fields_to_rewrite(
        self, given: Container[bytes], sink: ChunkSink, source: ChunkSource
    ) -> dict[bytes, Located]:
        """Fields to store in full: too fragmented, or backed by a damaged chunk."""
        located = {name: field for name, field in self._fields.items() if type(field) is Located}
        if sum(len(field.resolve()) for field in located.values()) > MAX_RECORD_PIECES:
            return located
        # A value held in memory is never read back, so damage under it would go on unnoticed.
        return {
            name: field
            for name, field in located.items()
            if is_fragmented(field)
            or (name in given and field.value and not source.is_intact(field, sink))
        }

    def _read_back(self, fields: list[Field | None], source: ChunkSource) -> None:
        unread = [field for field in fields if type(field) is Located and field.value is None]
        if unread:
            try:
                values = source.read(unread, self.segment.records)
            except Corrupt:
                return  # then the new values are stored afresh, and do not inherit the damage
            for field, value in zip(unread, values, strict=True):
                field.value = value

    def _retire(self, names: list[bytes], fields: dict[bytes, Field]) -> None:
        for name in names:
            old = self._fields.get(name)
            if type(old) is Located and old.value is not None:
                if copied_bytes(fields.get(name)) * 2 < len(old.value):
                    self._recent.add(old)
                else:
                    old.value = old.hasher = None

    def _listed(self, field: Field, *, whole: bool = False) -> list[Any]:
        if isinstance(field, Inline):
            return [field.name, field.value]
        return [
            *field.line,
            encode_pieces(field.resolve() if whole else field.own, self.segment.table),
        ]


def _check_sources(fields: Iterable[Field], records: Sequence[Record]) -> None:
    with parsing("a manifest"):
        for field in fields:
            if type(field) is Located:
                for source, offset, length in field.resolve():
                    if source is None or (
                        type(source) is int and offset + length > len(records[source].literal)
                    ):
                        raise Corrupt("a manifest copies from nowhere")


def _inline_limit(fields: int) -> int:
    return _INLINE_BYTES_WITH_MANY_FIELDS if fields > _MANY_FIELDS else _INLINE_BYTES


def _new_field(
    encoder: DeltaEncoder, name: bytes, value: Buffer, old: Field | None, inline_bytes: int
) -> Field:
    if len(value) <= inline_bytes:
        return Inline(name, bytes(value))
    return encoder.place(name, value, old if type(old) is Located else None)


def _order_if_unexpected(
    previous: dict[bytes, Field], fields: dict[bytes, Field]
) -> list[bytes] | None:
    order = list(fields)
    kept = [name for name in previous if name in fields]
    return None if order[: len(kept)] == kept else order
