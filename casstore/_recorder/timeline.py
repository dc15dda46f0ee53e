"""A run's snapshots and calls in order, each call put together from its entries."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, takewhile
from typing import NamedTuple

from .._engine import Engine
from .._errors import NotFound
from .._format import heads, positions
from .._format.framing import parsing
from .._format.header import FORGOTTEN_CALLS
from .._log.doubt_pages import DoubtSet, has_pages
from .._log.index import Index
from .._log.segment import Manifest
from .._maintenance.listing import IN_DOUBT, is_running
from . import entries

DONE, INTERRUPTED, FORGOTTEN = "done", "interrupted", "forgotten"
CALL_STATUSES = (DONE, entries.ERROR, IN_DOUBT, heads.WAITING, FORGOTTEN)  # of `Run.calls`
LOG_STATUSES = (entries.OK, entries.NOT_APPLIED, heads.RUNNING, INTERRUPTED)  # `log` has these too

_RENAMED = {entries.OK: DONE, entries.NOT_APPLIED: entries.ERROR}
_WINDOW_LINES = 500  # held while the first waits for its outcome
_MARGIN_RECORDS = 32  # read before the last lines, for the calls around them


class Line(NamedTuple):
    record: Manifest  # a step, or a call's last entry
    first: int  # the position of its first entry
    depth: int = 0
    gap: int = 0  # microseconds since the record before it
    status: str = ""  # of a call, as `casstore log` words it
    call_status: str = ""  # and as `Run.calls` does

    @property
    def id(self) -> str:
        return positions.entry_id(self.record.position)


class Filter(NamedTuple):
    """One that is given lets only calls through."""

    name: str | None = None
    status: str | None = None

    def passes(self, line: Line) -> bool:
        is_named = self.name in (None, line.record.note.get("call"))
        return is_named and self.status in (None, line.status, line.call_status)


class Timeline:
    """As the run was when this was made. Its memory does not grow with the run."""

    def __init__(self, engine: Engine, key: bytes) -> None:
        self._engine = engine
        self.view = view = engine.log.view(key)
        self.head = head = view.read_head()
        self.has_holder = is_running(engine, key, head)
        self._doubts = DoubtSet(engine.backend, head)

    def is_in_doubt(self, effect: bytes | None) -> bool:
        if effect is None or not (has_pages(self.head) or effect in self._doubts):
            return False
        view = self._engine.log.view(effect)
        own = view.find_head()
        if own is None or own.status not in (heads.BEGUN, heads.ENCLOSED):
            return False
        # The commit in which a run begins an effect also lists it, so the list need not be read.
        return view.at(own.last).note.get("run") == self.view.key or effect in self._doubts

    @cached_property
    def _forgotten(self) -> set[int]:
        if FORGOTTEN_CALLS not in self.head.features:
            return set()
        return {entry.note["forgets"] for entry in Index(self.view).find("", FORGOTTEN).entries}

    def lines(self, start: int = 0) -> Iterator[Line]:
        """A call is listed where it began. One that ran again after an outcome is listed again."""
        return map(self._with_status, self._grouped(start))

    def _grouped(self, start: int) -> Iterator[Line]:
        grouping, late, previous_time = _Grouping(), None, 0
        waiting: OrderedDict[int, Line] = OrderedDict()  # by the position of its first entry
        for record in self.view.scan(start, self.head.last):
            first, depth = grouping.add(record)
            if first == record.position or first in waiting:
                waiting[first] = Line(record, first, depth, time_since(previous_time, record))
            previous_time = record.time
            while waiting:
                first, line = next(iter(waiting.items()))
                if _is_unfinished(line.record):
                    if len(waiting) < _WINDOW_LINES:
                        break
                    late = self._late_entries(first) if late is None else late
                    if first in late:
                        line = line._replace(record=self.view.at(late[first]))
                del waiting[first]
                yield line
        yield from waiting.values()

    def first(self, count: int, wanted: Callable[[Line], bool], start: int) -> list[Line]:
        """Of the lines that begin at `start` or later."""
        lines = self.lines(self._back_from(start, _MARGIN_RECORDS))
        return list(islice((line for line in lines if line.first >= start and wanted(line)), count))

    def last(
        self, count: int, wanted: Callable[[Line], bool], stop: int = positions.END
    ) -> list[Line]:
        """Of the lines that begin before `stop`."""
        records = 2 * count + _MARGIN_RECORDS
        while True:
            start = self._back_from(stop, records)
            earlier = takewhile(lambda line: line.first < stop, self.lines(start))
            lines = deque(filter(wanted, earlier), count)
            if len(lines) == count or not start:
                return list(lines)
            records *= 8

    def _back_from(self, position: int, records: int) -> int:
        """The position that many records earlier, or 0."""
        stop = min(position, self.head.last)
        while stop and (segment := self.view.segment(stop)) and segment.position <= stop:
            earlier = [record.position for record in segment.records if record.position <= stop]
            if records < len(earlier):
                return earlier[-1 - records]
            records, stop = records - len(earlier), segment.previous
        return 0

    def call(self, call_id: str) -> Line:
        """The id that a call had before it ended still finds it."""
        return next(self.lines(self.entry(call_id).position))

    def last_entry(self, call_id: str) -> Manifest:
        return next(self._grouped(self.entry(call_id).position)).record

    def entry(self, call_id: str) -> Manifest:
        with suppress(NotFound):
            if (position := positions.of_entry_id(call_id)) and position <= self.head.last:
                record = self.view.at(position)
                if "call" in record.note and _is_listed(record):
                    return record
        raise NotFound(
            f"run {self.head.name!r} has no call with the id {call_id!r}; `casstore log` and"
            " run.calls() give the ids"
        )

    def _late_entries(self, start: int) -> dict[int, int]:
        """For each call that outlasts the window, its last entry by its first."""
        grouping, late = _Grouping(), {}
        begun: dict[int, int] = {}
        for count, record in enumerate(self.view.scan(start, self.head.last)):
            first, _ = grouping.add(record)
            if first and _is_unfinished(record):
                begun.setdefault(first, count)
            elif count - begun.pop(first, count) >= _WINDOW_LINES:
                late[first] = record.position
        return late

    def _with_status(self, line: Line) -> Line:
        note = line.record.note
        if "call" not in note:
            return line
        with parsing("a record's note"):
            status, is_open = str(note["status"]), self.is_in_doubt(note.get("effect"))
            if note["type"] == entries.QUESTION:
                question = self._engine.log.view(note["effect"]).read_head()
                status = heads.WAITING if question.status == heads.WAITING else entries.OK
            elif line.record.position in self._forgotten:
                status = FORGOTTEN
            elif status == entries.BEGUN and self.has_holder:
                status = heads.RUNNING
            elif status in (entries.BEGUN, entries.ERROR) and is_open:
                status = IN_DOUBT
            elif status == entries.BEGUN:
                status = INTERRUPTED
        # An effect that is under way, or was applied inside an unfinished restartable, is open.
        if is_open and status == (heads.RUNNING if self.has_holder else entries.OK):
            return line._replace(status=status, call_status=IN_DOUBT)
        return line._replace(status=status, call_status=_RENAMED.get(status, status))


def time_since(previous_time: int, record: Manifest) -> int:
    """0 if no record came before it in its attempt."""
    is_first = not previous_time or "restart" in record.note
    return 0 if is_first else max(0, record.time - previous_time)


def _is_listed(record: Manifest) -> bool:
    return record.note.get("status") != entries.RETRY and "built_on" not in record.note


def _is_unfinished(record: Manifest) -> bool:
    note = record.note
    return note.get("status") == entries.BEGUN and note.get("type") != entries.QUESTION


class _Grouping:
    def __init__(self) -> None:
        self._first: dict[int, int] = {}  # by ticket, for the calls with no outcome so far
        self._depths: dict[int | None, int] = {None: -1}
        self._seen: dict[int, int] = {}  # a bit for each ticket

    def add(self, record: Manifest) -> tuple[int, int]:
        """The position of the first entry of the record's line, or 0 for none; and its depth."""
        note = record.note
        if not _is_listed(record):
            return 0, 0
        if "ticket" not in note:
            return record.position, 0
        with parsing("a record's note"):
            ticket, depth = int(note["ticket"]), self._depths.get(note.get("within"), 0) + 1
        word, bit = divmod(ticket, 1024)
        was_seen = self._seen.get(word, 0) >> bit & 1
        self._seen[word] = self._seen.get(word, 0) | 1 << bit
        if not _is_unfinished(record):
            self._depths.pop(ticket, None)
            return self._first.pop(ticket, record.position), depth
        self._depths[ticket] = depth
        if was_seen and "placeholder" in note:
            return 0, 0
        return self._first.setdefault(ticket, record.position), depth
