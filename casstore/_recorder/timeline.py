"""A run's snapshots and calls in one list, for people to read."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from .._engine import Engine
from .._format import heads
from .._format.framing import parsing
from .._log.head_updates import is_held
from .._log.segment import Manifest
from .._log.view import View
from .._maintenance.listing import IN_DOUBT, open_doubts
from .._reports import moment
from .._snapshots import unsealer
from .._values.encode import encode_in_memory
from .._values.plain import to_plain
from .._values.tree import Unseal, read_tree
from . import entries

INTERRUPTED = "interrupted"


@dataclass(frozen=True, slots=True)
class StepLine:
    step: int
    id: str
    time: datetime
    label: Any
    size: int
    safe: bool  # a resume may start from it


@dataclass(frozen=True, slots=True)
class CallLine:
    type: str  # tool, restartable or effect
    name: str
    status: str
    time: datetime
    seconds: float | None
    depth: int
    args: Any  # plain data
    error: str | None  # the name of its class


def timeline(engine: Engine, key: bytes, *, reveal: bool) -> list[StepLine | CallLine]:
    view, unseal = engine.log.view(key), unsealer(engine, reveal)
    head = view.read_head()
    doubts, has_holder = open_doubts(engine, head), is_held(engine.backend, key, head)
    lines: list[StepLine | CallLine] = []
    calls: dict[int, tuple[int, CallLine]] = {}  # by ticket: where its line is
    for manifest in view.scan(0, head.last):
        note = manifest.note
        with parsing("a record's note"):
            if manifest.is_step:
                lines.append(step_line(manifest, unseal))
                continue
            if note.get("status") == entries.RETRY or "built_on" in note:
                continue
            line = _call_line(view, manifest, unseal)
            if note.get("within") in calls:
                line = replace(line, depth=calls[note["within"]][1].depth + 1)
            if line.status == entries.BEGUN and has_holder:
                line = replace(line, status=heads.RUNNING)
            elif line.status in (entries.BEGUN, entries.ERROR) and note.get("effect") in doubts:
                line = replace(line, status=IN_DOUBT)
            elif line.status == entries.BEGUN:
                line = replace(line, status=INTERRUPTED)
            at, earlier = calls.get(note.get("ticket", -1), (len(lines), None))
            if earlier is not None and "placeholder" in note:
                continue
            if earlier is not None and earlier.seconds is not None:
                at = len(lines)  # it ran again
            lines[at : at + 1] = [line]
            if "ticket" in note:
                calls[note["ticket"]] = at, line
    return lines


def step_line(manifest: Manifest, unseal: Unseal | None) -> StepLine:
    note = manifest.note
    return StepLine(
        manifest.step,
        manifest.id.hex(),
        moment(manifest.time),
        to_plain(read_tree(encode_in_memory(note.get("label")), unseal)),
        manifest.size,
        not note.get("unsafe"),
    )


def _call_line(view: View, manifest: Manifest, unseal: Unseal | None) -> CallLine:
    note, time = manifest.note, moment(manifest.time)
    data = view.load(manifest, {"args"}.intersection(manifest.names)).get("args")
    return CallLine(
        str(note["type"]),
        str(note["call"]),
        str(note["status"]),
        time,
        note["took"] / 1e6 if "took" in note else None,
        0,
        None if data is None else to_plain(read_tree(data, unseal)),
        note["raised"][0].rpartition(":")[2] if "raised" in note else None,
    )
