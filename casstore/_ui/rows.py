"""The rows of a timeline, and the filters that choose them."""

from collections.abc import Iterator
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple, Self

from flask import request

from .._format import heads, positions
from .._inspection import summaries
from .._inspection.entries import Entries, Entry
from .._inspection.overview import Restart, restart_at
from .._inspection.text import cut, size
from .._inspection.threads import subgraph_name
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
        if (self.type and self.type not in types) or (_seconds(line) or 0) < self.slow / 1000:
            return False
        if self.status and self.status not in _statuses(kind, line):
            return False
        name = note.get("call") or note.get("label") or task_name(note.get("path", ""))
        return not self.text or (type(name) is str and self.text.casefold() in name.casefold())


def _seconds(line: Line) -> float | None:
    """Only a call is timed. For the rest, the time since the record before it stands in."""
    note = line.record.note
    microseconds = note.get("took") if "call" in note else line.gap or None
    return None if microseconds is None else microseconds / 1e6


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
    name: str = ""
    detail: str = ""
    outcome: str = ""
    depth: int = 0
    seconds: float | None = None
    is_gap: bool = False  # `seconds` passed since the record before it
    is_mark: bool = False


class Mark(NamedTuple):
    """The start of an attempt, or the exception that ended one."""

    position: int
    time: datetime
    restart: Restart | None = None
    failure: str = ""
    is_mark: bool = True


class Page(NamedTuple):
    lines: list[Line]
    has_earlier: bool = False
    has_later: bool = False


def rows_of(timeline: Timeline, page: Page, wanted: Wanted) -> list[Row | Mark]:
    reader = Entries(viewer().engine, timeline, reveal=viewer().reveal, max_bytes=_MAX_VALUE_BYTES)
    head, lines, marks = timeline.head, page.lines, list[Mark]()
    if wanted in (Wanted(), Wanted(status=heads.FAILED)):
        start = lines[0].first if lines and page.has_earlier else 0
        stop = lines[-1].first if lines and page.has_later else head.last
        found = (mark for r in timeline.view.scan(start, stop) for mark in _marks(reader, r))
        marks = [mark for mark in found if mark.failure or not wanted.status][-_MAX_MARKS:]
    run = run_reference(head.name)
    return [
        item if isinstance(item, Mark) else _row(item, reader.of(item), head.kind, run)
        for item in _in_order(marks, lines)
    ]


def _in_order(marks: list[Mark], lines: list[Line]) -> list[Mark | Line]:
    """By position, but each call follows the one that made it, though others ran beside them."""
    items: list[tuple[int, Mark | Line]] = [(mark.position, mark) for mark in marks]
    items += [(line.first, line) for line in lines]
    placed, callers = [], dict[int, tuple[int, ...]]()
    for position, item in sorted(items, key=itemgetter(0)):
        if isinstance(item, Mark):
            callers.clear()  # a call that is resumed must not move above its attempt's mark
        note = {} if isinstance(item, Mark) else item.record.note
        place = (*callers.get(note.get("within", -1), ()), position)
        if "ticket" in note:
            callers[note["ticket"]] = place
        placed.append((place, item))
    return [item for _, item in sorted(placed, key=itemgetter(0))]


def _marks(reader: Entries, record: Manifest) -> Iterator[Mark]:
    if restart := restart_at(record):
        yield Mark(record.position, moment(record.time), restart)
    if record.note.get("cause") == 0:
        error = reader.exception(record)
        text = summaries.raised_text(error["type"], str(error["message"] or ""))
        yield Mark(record.position, moment(record.time), failure=cut(text, _ROOM))


def _row(line: Line, entry: Entry, kind: str, run: str) -> Row:
    number = positions.entry_id(line.record.position)
    row = Row(
        position=line.first,
        time=entry["time"],
        type=entry["type"],
        number=number,
        url=link(CALL, run=run, id=number),
        status=summaries.status_of(entry),
        seconds=_seconds(line),
        is_gap="name" not in entry,
    )
    if row.type == WRITES:
        return row._replace(detail=summaries.writes_text(entry, 2 * _ROOM))
    if row.type == STEP:
        return row._replace(
            number=str(entry["step"]),
            url=link(STEP, run=run, step=entry["step"]),
            name=summaries.label_text(entry, _ROOM),
            outcome=f"{size(entry['logical_bytes'])} {cut(subgraph_of(kind, entry), _ROOM)}",
        )
    return row._replace(
        name=cut(entry["name"], _ROOM),
        detail=cut(summaries.arguments_text(entry, _ROOM), _ROOM),
        outcome=cut(summaries.outcome_text(entry, _ROOM), _ROOM),
        depth=line.depth,
    )


def subgraph_of(kind: str, entry: Entry) -> str:
    lane = entry.get("lane") if kind == heads.LANGGRAPH else None
    return f"in {subgraph_name(lane)}" if lane else ""
