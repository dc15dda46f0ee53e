"""Reads one run's records with the text replaced, and writes the run anew from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import ormsgpack

from ..._engine import Engine
from ..._format import heads
from ..._format.chunks import TIGHT_LEVEL
from ..._format.framing import utf8
from ..._format.header import FOLDERS
from ..._format.heads import Head
from ..._format.rows import Row
from ..._log.chunk_io import ChunkSink
from ..._log.notes import Note, encode_note, read_note
from ..._log.open_segment import OpenSegment
from ..._log.operations import Draft
from ..._log.record_builder import RecordBuilder
from ..._log.rewrite import with_totals
from ..._log.segment import Item, Manifest
from ..._log.view import SequentialLoader, Values, View
from ..._values.encode import Encoder
from ..._values.tree import Path
from ..whole_run import Tick
from .files import FileRedactor
from .replacement import MARKS, Replacement
from .values import ValueRedactor

IN_IDENTIFIER = "the text is in a name or id that a resume depends on; delete the run"

_USERS_NOTE_KEYS = ("label", "needs", "exact", "nodes", "memory", "rescued")
_DIGESTS = ("key", "check")  # the fields of a call that hold no text
_STREAMS: tuple[Path, ...] = ((), ("events",))  # in a generator's result, and in an HTTP reply
_AGENT_RUN = "agent run"

_Line = tuple[bytes, bytes, bytes]  # a field's name, header and digest


@dataclass
class Found:
    """Where the text is, in the runs of one family that have been read."""

    has_effects: bool
    runs: set[bytes] = field(default_factory=set)  # by key, as are effects and questions
    steps: int = 0
    labels: int = 0
    calls: set[object] = field(default_factory=set)
    files: set[object] = field(default_factory=set)
    unreached: dict[tuple[bytes, str, str], int] = field(default_factory=dict)  # first positions
    # The runs with calls that a resume must compare with care, if the text is in their family.
    to_mark: set[bytes] = field(default_factory=set)
    marks: dict[str, int] = field(default_factory=dict)  # that earlier redactions left


class _Record(NamedTuple):
    manifest: Manifest
    note: bytes
    values: dict[str, bytes]


class RunRedactor:
    """With no sink, it can only `search`."""

    def __init__(
        self,
        engine: Engine,
        view: View,
        replacement: Replacement,
        found: Found,
        holds_text: dict[bytes, bool],
        sink: ChunkSink | None,
        tick: Tick,
    ) -> None:
        self._view = view
        self._head = view.head
        self._replacement = replacement
        self._found = found
        self._sink = sink
        self._tick = tick
        sealer = engine.guard.in_run(view.head.name).sealer
        self._files = FileRedactor(engine.backend, sealer, replacement, sink, holds_text)
        self._values = ValueRedactor(replacement, sealer, self._files)
        self._latest: dict[_Line, bytes] = {}  # the last step's new values, by their old lines

    def search(self) -> None:
        for _ in self._records():
            self._tick()
        self._found.files.update(self._files.changed)

    def rewritten(self) -> tuple[Head, list[Row]]:
        """Numbers and times stay. Ids change from the first step that does, since they cover it."""
        assert self._sink is not None
        builder, source = RecordBuilder(OpenSegment(0, 0), TIGHT_LEVEL), self._view.source
        builder.has_folders = FOLDERS in self._head.features
        items, new_ids = [], dict[bytes, bytes]()
        for manifest, note, values in self._records():
            self._tick()
            position, time = manifest.position, manifest.time
            if manifest.is_step:
                parent = new_ids.get(manifest.parent, manifest.parent)
                draft = Draft(values, {}, b"", is_step=True)
                new_id = builder.add_step(position, time, parent, note, draft, self._sink, source)
                new_ids = {manifest.id: new_id}
            else:
                builder.add_entry(position, time, note, values, self._sink, source)
            items.append(Item(position, time, manifest.note, sum(map(len, values.values())), ()))
        head = with_totals(self._head, items, builder.segment)
        head = head._replace(parent=new_ids.get(head.parent, head.parent))
        return head, builder.take_rows(whole=True)[1]

    def _records(self) -> Iterator[_Record]:
        found, loader = self._found, SequentialLoader(self._view)
        for manifest in self._view.scan(0, self._head.last):
            old = loader.load(manifest)
            values, note = self._fields(manifest, old), self._note(manifest)
            found.labels += note.get("label") != manifest.note.get("label")
            found.marks |= note.get(MARKS, {})
            if values != old or note != manifest.note:
                found.runs.add(self._view.key)
                found.steps += manifest.is_step and values != old
                found.calls |= set() if manifest.is_step else {self._call_of(manifest)}
            if "call" in note and self._needs_mark(manifest, old, values):
                found.to_mark.add(self._view.key)
                note[MARKS] = note.get(MARKS, {}) | self._replacement.mark
            encoded = manifest.encoded_note if note == manifest.note else encode_note(note)
            yield _Record(manifest, encoded, values)

    def _needs_mark(self, entry: Manifest, old: Values, new: dict[str, bytes]) -> bool:
        """Whether a call's identity has changed, or may rest on the text without showing it."""
        note = entry.note
        if any(old.get(name) != new.get(name) for name in ("args", "id")):
            return True
        if note.get("type") == "question":
            return self._replacement.is_in(utf8(note["call"]))
        if note.get("type") == "effect":
            return "id" not in old
        return note["call"] == _AGENT_RUN and self._found.has_effects

    def _call_of(self, entry: Manifest) -> object:
        """The same for all the entries of one call."""
        key, note = self._view.key, entry.note
        if key.startswith(heads.EFFECTS):
            return key
        return note.get("effect") or (key, note.get("ticket", entry.position))

    def _fields(self, manifest: Manifest, old: Values) -> dict[str, bytes]:
        note, values, by_line = manifest.note, {}, {}
        is_call = "call" in note
        for (name, data), stored in zip(old.items(), manifest.fields.values(), strict=True):
            if manifest.is_step and stored.line in self._latest:
                new = self._latest[stored.line]
            elif is_call and name in _DIGESTS:
                new = bytes(data)
            else:
                is_stream = name == "result" and ("stream" in note or note.get("call") == "http")
                new = self._redact(manifest, name, bytes(data), _STREAMS if is_stream else ())
            values[name if is_call else self._replacement.in_field_name(name)] = new
            by_line[stored.line] = new
        if manifest.is_step:
            self._latest = by_line
        return values

    def _note(self, manifest: Manifest) -> Note:
        note = dict(manifest.note)
        if "label" not in note and not self._replacement.is_in(manifest.encoded_note):
            return note
        is_question = note.get("type") == "question"
        for key, value in manifest.note.items():
            data = Encoder().encode(value)
            if key in _USERS_NOTE_KEYS or (key == "call" and is_question):
                new = ormsgpack.Fragment(self._redact(manifest, key, data, ()))
                note |= read_note(encode_note({key: new}))
            elif key == "run" and type(value) is bytes and self._is_gone(value):
                note[key] = self._replacement.in_bytes(value)
            elif type(value) is not bytes and self._replacement.is_in(data):
                self._report(manifest, key, IN_IDENTIFIER)
        return note

    def _is_gone(self, run: bytes) -> bool:
        """An effect names the run that began it. While that exists, its name is reported."""
        return self._view.backend.read(run, None, 0)[0] is None

    def _redact(self, record: Manifest, name: str, data: bytes, streams: tuple[Path, ...]) -> bytes:
        new, problems = self._values.redact(data, streams)
        for problem in problems:
            self._report(record, name, problem)
        return new

    def _report(self, record: Manifest, name: str, problem: str) -> None:
        path = f"{record.note['call']}.{name}" if "call" in record.note else name
        place = self._view.key, self._replacement.in_field_name(path), problem
        self._found.unreached.setdefault(place, record.position)
