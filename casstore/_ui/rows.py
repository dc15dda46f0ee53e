"""The rows of a timeline, and the filters that choose them."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple, Self

from flask import request

from .._format import heads, positions
from .._inspection import summaries
from .._inspection.entries import Entries, Entry
from .._inspection.overview import Restart, restart_at
from .._inspection.text import cut, size
from .._kinds.langgraph.standing import task_name
from .._log.segment import Manifest
from .._maintenance.listing import IN_DOUBT
from .._recorder import entries
from .._recorder.timeline import DONE, FORGOTTEN, INTERRUPTED, Line, Timeline
from .._reports import moment
from .context import link, offset, run_reference, viewer

STEP, CALL, WRITES = "step", "call", "writes"
TYPES = {
    "": "All entries",
    STEP: "Steps",
    CALL: "Calls",
    entries.EFFECT: "Effects",
    entries.QUESTION: "Questions",
    WRITES: "Task writes",
}
STATUSES = {"": "Any status", heads.FAILED: "Failed"} | {
    status: status.capitalize()
    for status in (IN_DOUBT, heads.WAITING, INTERRUPTED, heads.RUNNING, FORGOTTEN, DONE)
}
DURATIONS = {0: "Any duration", 100: "Over 0.1 s", 1000: "Over 1 s", 10_000: "Over 10 s"}

_MAX_VALUE_BYTES = 32_000  # a row gives the size of a larger value, which it does not read
_ROOM = 160  # characters
_MAX_MARKS = 200


class Wanted(NamedTuple):
    text: str = ""  # in a call's name, a step's label or a task's name
    type: str = ""
    status: str = ""
    slow: int = 0  # milliseconds

    @classmethod
    def requested(cls) -> Self:
        text, kind, status = (request.args.get(name, "") for name in ("q", "type", "status"))
        return cls(text.strip(), kind, status, offset("slow"))

    def passes(self, kind: str, line: Line) -> bool:
        record, note = line.record, line.record.note
        types = (CALL, note["type"]) if "call" in note else (STEP if record.is_step else WRITES,)
        if (self.type and self.type not in types) or note.get("took", 0) < self.slow * 1000:
            return False
        if self.status and self.status not in _statuses(kind, line):
            return False
        name = note.get("call") or note.get("label") or task_name(note.get("path", ""))
        return not self.text or (type(name) is str and self.text.casefold() in name.casefold())


def _statuses(kind: str, line: Line) -> tuple[str | None, ...]:
    if line.call_status == entries.ERROR:
        return (heads.FAILED,)
    return line.status, line.call_status, summaries.write_status(kind, line.record)


class Row(NamedTuple):
    position: int
    time: datetime
    type: str
    number: str  # of a step or an entry
    url: str
    status: str
    name: str
    detail: str
    outcome: str = ""
    depth: int = 0
    seconds: float | None = None
    is_gap: bool = False  # `seconds` passed since the record before it


class Mark(NamedTuple):
    """The start of an attempt, or the exception that ended one."""

    position: int
    time: datetime
    restart: Restart | None = None
    failure: str = ""


def rows_of(
    timeline: Timeline, lines: list[Line], *, with_marks: bool, is_last_page: bool
) -> list[Row | Mark]:
    reader = Entries(viewer().engine, timeline, reveal=viewer().reveal, max_bytes=_MAX_VALUE_BYTES)
    run = run_reference(timeline.head.name)
    rows = [_row(line, reader.of(line), run) for line in lines]
    if not with_marks:
        return list(rows)
    start = lines[0].first if lines else 0
    stop = timeline.head.last if is_last_page or not lines else lines[-1].first
    marks, gaps, previous = list[Mark](), {}, 0
    for record in timeline.view.scan(start, stop):
        marks += _marks(reader, record)
        if previous and "restart" not in record.note:
            gaps[record.position] = max(0, record.time - previous) / 1e6
        previous = record.time
    rows = [r._replace(seconds=gaps.get(r.position)) if r.is_gap else r for r in rows]
    return sorted([*marks[-_MAX_MARKS:], *rows], key=lambda row: row.position)


def _marks(reader: Entries, record: Manifest) -> Iterator[Mark]:
    if restart := restart_at(record):
        yield Mark(record.position, moment(record.time), restart)
    if record.note.get("cause") == 0:
        error = reader.exception(record)
        text = summaries.raised_text(error["type"], str(error["message"] or ""))
        yield Mark(record.position, moment(record.time), failure=cut(text, _ROOM))


def _row(line: Line, entry: Entry, run: str) -> Row:
    kind, status = entry["type"], summaries.status_of(entry)
    row = Row(line.first, entry["time"], kind, "", "", status, "", "", is_gap="name" not in entry)
    if kind == STEP:
        parts = size(entry["logical_bytes"]), cut(entry.get("lane") or "", _ROOM)
        return row._replace(
            number=str(entry["step"]),
            url=link(STEP, run=run, step=entry["step"]),
            name=summaries.label_text(entry, _ROOM),
            outcome="  ".join(parts),
        )
    number = positions.entry_id(line.record.position)
    row = row._replace(number=number, url=link(CALL, run=run, id=number))
    if kind == WRITES:
        return row._replace(detail=summaries.writes_text(entry, 2 * _ROOM))
    return row._replace(
        name=cut(entry["name"], _ROOM),
        detail=cut(summaries.arguments_text(entry, _ROOM), _ROOM),
        outcome=cut(summaries.outcome_text(entry, _ROOM), _ROOM),
        depth=line.depth,
        seconds=entry["seconds"],
    )
