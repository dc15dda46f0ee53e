"""The public view of a call in a run's log."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Any

from .._engine import Engine
from .._errors import InvalidInput, NotApplied, NotFound
from .._format import heads, positions
from .._limits import check_name
from .._reports import moment
from . import entries, raised
from .ledger import Effect
from .log_reader import LogReader
from .timeline import CALL_STATUSES, DONE, Filter, Line, Timeline


class LoggedCall:
    """A call from `Run.calls`. Its `args`, `result` and `error` need the store to be open.

    Attributes:
        id: Such as "1.1": how many steps came before it, then a count. gc and copies keep it.
        name: The name that it was recorded under.
        kind: "tool", "restartable", "effect" or "question".
        status: "done", "error", "in doubt", "waiting" or "forgotten".
        time: When it was logged.
        seconds: How long it took.
        step: The run's latest step at that time.
    """

    id: str
    name: str
    kind: str
    status: str
    time: datetime
    seconds: float | None
    step: int | None

    def __init__(self, engine: Engine, run: str, log: LogReader, line: Line) -> None:
        record, note = line.record, line.record.note
        self._engine, self._run, self._log = engine, run, log
        self._position, self._note = record.position, note
        self.id, self.name, self.kind = line.id, note["call"], note["type"]
        self.status = line.call_status
        self.time = moment(record.time)
        self.seconds = note["took"] / 1e6 if "took" in note else None
        self.step = None if record.position < positions.of_step(0) else record.step

    @cached_property
    def args(self) -> dict[str, Any]:
        """By parameter name, without those that were ignored or dropped."""
        arguments: dict[str, Any] = self._read("args") or {}
        return arguments

    @cached_property
    def result(self) -> Any:
        """None if there is none. A stream's is the list of its items; a question's, its answer."""
        if self.kind != entries.QUESTION:
            result = self._read("result")
            return result[:-1] if "returns" in self._note and result else result
        question = Effect.read(self._engine, self._note["effect"])
        return question.result(self._engine) if question and self.status == DONE else None

    @cached_property
    def error(self) -> BaseException | None:
        """Of the nearest class that is loaded."""
        if "raised" in self._note:
            return raised.rebuild_nearest(self._note["raised"], self._read("error"))
        was_resolved = self._note["status"] == entries.NOT_APPLIED
        return NotApplied("it was resolved as not applied") if was_resolved else None

    def _read(self, field: str) -> Any:
        if moment(self._log.record(self._position).time) != self.time:
            raise NotFound(f"run {self._run!r} was replaced after call {self.id} was listed")
        return self._log.decoded(self._position, [field]).get(field)

    def __repr__(self) -> str:
        return f"<casstore.LoggedCall {self.id} {self.name!r} {self.status}>"


def list_calls(
    engine: Engine, run: str, name: str | None, status: str | None
) -> Iterator[LoggedCall]:
    if name is not None:
        check_name(name, "call's name")
    if status is not None and status not in CALL_STATUSES:
        raise InvalidInput(f"status must be one of {', '.join(CALL_STATUSES)}; not {status!r}")
    return _calls(engine, run, Filter(name, status))


def _calls(engine: Engine, run: str, wanted: Filter) -> Iterator[LoggedCall]:
    view = engine.log.view(heads.run_key(run))
    if view.find_head() is None:
        return
    log = LogReader(view, engine.guard)
    for line in Timeline(engine, view.key).lines():
        if line.call_status in CALL_STATUSES and wanted.passes(line):
            yield LoggedCall(engine, run, log, line)
