"""A whole run in a few columns, with what took long, what failed and where it began again."""

import heapq
from dataclasses import dataclass, field
from typing import NamedTuple

from .._format import heads, positions
from .._log.segment import Manifest
from .._log.view import View
from .._recorder import entries
from .._recorder.timeline import time_since
from .summaries import write_status

_MAX_COLUMNS = 160
_SLOWEST = 3


class Restart(NamedTuple):
    position: int
    after: str  # the status that the attempt before it left

    @property
    def follows_crash(self) -> bool:
        return self.after == heads.RUNNING


class SlowCall(NamedTuple):
    seconds: float
    id: str
    name: str


@dataclass
class Column:
    position: int  # of its first record
    records: int = 0
    seconds: float = 0  # of its slowest call, or else its longest gap between two records
    failures: int = 0
    restart: Restart | None = None

    def absorb(self, later: "Column") -> "Column":
        self.records += later.records
        self.seconds = max(self.seconds, later.seconds)
        self.failures += later.failures
        if later.restart and not (self.restart and self.restart.follows_crash):
            self.restart = later.restart
        return self


@dataclass
class Overview:
    columns: list[Column] = field(default_factory=list)
    slowest: list[SlowCall] = field(default_factory=list)
    attempts: int = 1
    crashes: list[tuple[int, Restart]] = field(default_factory=list)  # with the next's number


def restart_at(record: Manifest) -> Restart | None:
    return Restart(record.position, record.note["restart"]) if "restart" in record.note else None


def overview_of(view: View) -> Overview:
    found, width, previous_time = Overview(), 1, 0
    for record in view.scan(0, view.read_head().last):
        column, note = _column(view.head.kind, record, previous_time), record.note
        previous_time = record.time
        if column.restart:
            found.attempts += 1
            if column.restart.follows_crash:
                found.crashes.append((found.attempts, column.restart))
        if "took" in note:
            call = SlowCall(column.seconds, positions.entry_id(record.position), note["call"])
            found.slowest = heapq.nlargest(_SLOWEST, [*found.slowest, call])
        columns = found.columns
        if columns and columns[-1].records < width:
            columns[-1].absorb(column)
            continue
        if len(columns) == _MAX_COLUMNS:
            columns[:] = map(Column.absorb, columns[::2], columns[1::2])
            width *= 2
        columns.append(column)
    return found


def _column(kind: str, record: Manifest, previous_time: int) -> Column:
    note, restart = record.note, restart_at(record)
    gap = time_since(previous_time, record)
    has_failed = note.get("status") == entries.ERROR or write_status(kind, record) == heads.FAILED
    return Column(record.position, 1, note.get("took", gap) / 1e6, int(has_failed), restart)
