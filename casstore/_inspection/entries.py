"""The entries of a run's log as plain data. Their keys are those of `log --json`."""

import math
from typing import Any

from .._engine import Engine
from .._format.framing import parsing
from .._format.heads import SNAPSHOTS
from .._kinds import kind_named
from .._log.segment import Manifest
from .._recorder.endings import last_failure
from .._recorder.entries import OK, QUESTION
from .._recorder.ledger import Effect
from .._recorder.timeline import Line, Timeline
from .._reports import moment
from .._snapshots import unsealer
from .._values.encode import encode_in_memory
from .._values.plain import to_plain
from .._values.tree import Encoded, read_tree
from .text import brief, size

Entry = dict[str, Any]

_SHORT_LENGTH = 200


class Entries:
    def __init__(
        self, engine: Engine, timeline: Timeline, *, reveal: bool, max_bytes: float = math.inf
    ) -> None:
        """A value of over `max_bytes` is not read, and its size stands in for it."""
        self._max_bytes = max_bytes
        self._engine = engine
        self._view = timeline.view
        self._kind = timeline.head.kind
        self._unseal = unsealer(engine, reveal)

    def of(self, line: Line) -> Entry:
        record = line.record
        with parsing("a record's note"):
            if self._kind == SNAPSHOTS or "call" in record.note:
                return self._step(record) if record.is_step else self._call(line)
            owner = {"checkpoint_id": record.note.get("key"), "lane": record.note.get("lane")}
            return self._step(record) | owner if record.is_step else self._writes(record, owner)

    def failure(self) -> list[Entry]:
        """The exception that ended the last recording, and then its causes."""
        return list(map(self.exception, last_failure(self._view)))

    def exception(self, record: Manifest) -> Entry:
        values = self._values(record, "error", "traceback")
        name = class_name(record.note["failure"])
        return {"type": name, "message": values["error"], "traceback": values["traceback"]}

    def _step(self, step: Manifest) -> Entry:
        return {
            "type": "step",
            "time": moment(step.time),
            "step": step.step,
            "id": step.id.hex(),
            "logical_bytes": step.size,
            "label": self._plain(encode_in_memory(step.note.get("label"))),
            "safe": not step.note.get("unsafe"),
        }

    def _call(self, line: Line) -> Entry:
        note, values = line.record.note, self._values(line.record, "args", "result", "error")
        if note["type"] == QUESTION and line.status == OK:
            question = Effect.read(self._engine, note["effect"])
            values["result"] = question and self._plain(question.values["result"])
        return {
            "type": str(note["type"]),
            "time": moment(line.record.time),
            "name": str(note["call"]),
            "status": line.status,
            "seconds": note["took"] / 1e6 if "took" in note else None,
            "depth": line.depth,
            "args": values["args"],
            "error": class_name(note["raised"][0]) if "raised" in note else None,
            "id": line.id,
            "result": values["result"],
            "error_details": values["error"],
        }

    def _writes(self, record: Manifest, owner: Entry) -> Entry:
        """What a LangGraph task added to a checkpoint. It can write to a channel several times."""
        kind, note = kind_named(self._kind), record.note
        writes = [
            {"channel": kind.shown_name(note, name), "value": value}
            for name, value in self._values(record, *record.names).items()
        ]
        entry = {"type": "writes", "time": moment(record.time), "task": str(note.get("path", ""))}
        return entry | owner | {"writes": writes}

    def _values(self, record: Manifest, *names: str) -> dict[str, Any]:
        """None for a field that it lacks."""
        fields = zip(record.names, record.fields.values(), strict=True)
        sizes = {name: field.size for name, field in fields if name in names}
        unread = {name: f"<{size(n)}>" for name, n in sizes.items() if n > self._max_bytes}
        stored = self._view.load(record, [name for name in sizes if name not in unread])
        return dict.fromkeys(names) | unread | {n: self._plain(data) for n, data in stored.items()}

    def _plain(self, data: Encoded) -> Any:
        return to_plain(read_tree(data, self._unseal))


def shortened(entry: Entry) -> Entry:
    """Each long argument, result or written value becomes the start of its JSON text."""
    short: Entry = {key: _short(entry[key]) for key in ("result", "error_details") if key in entry}
    if type(args := entry.get("args")) is dict:
        short["args"] = {name: _short(value) for name, value in args.items()}
    if "writes" in entry:
        short["writes"] = [write | {"value": _short(write["value"])} for write in entry["writes"]]
    return entry | short


def _short(value: Any) -> Any:
    is_short = len(brief(value, _SHORT_LENGTH + 1)) <= _SHORT_LENGTH
    return value if is_short else brief(value, _SHORT_LENGTH)


def class_name(qualified: str) -> str:
    return qualified.rpartition(":")[2]
