"""The log verb: a run's snapshots and calls, why it ended, and what it needs to go on."""

from collections.abc import Iterable
from typing import Annotated

import typer

from ..._errors import InDoubt
from ..._format.heads import RUNNING, SNAPSHOTS, run_key
from ..._inspection.ending import ending_of
from ..._inspection.entries import Entries, Entry, shortened
from ..._inspection.summaries import (
    arguments_text,
    label_text,
    outcome_text,
    raised_text,
    status_of,
    writes_text,
)
from ..._inspection.text import cut, duration, size, when
from ..._inspection.threads import Outcome
from ..._maintenance.listing import IN_DOUBT, run_status
from ..._recorder.questions import how_to_answer
from ..._recorder.timeline import CALL_STATUSES, LOG_STATUSES, Filter, Timeline
from ..options import (
    AsJson,
    KeyFile,
    Reveal,
    RunName,
    StoreLocation,
    as_text,
    check_choice,
    open_store,
)
from ..outline import line_width
from ..output import Span, say, say_json_object, status, table
from ..threads import say_outcome

_STATUSES = *CALL_STATUSES, *LOG_STATUSES
_HEADER = "TIME (UTC)", "ENTRY", "STATUS", "COST", "DETAIL"
_OTHER_COLUMNS = 56  # about what they take
_WIDTH_FOR_DATES = 96  # a narrower terminal gets only the time of day, so that lines do not wrap
_MIN_DETAIL = 30


def log(
    run: RunName,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Only calls with this name.")
    ] = None,
    wanted_status: Annotated[
        str | None,
        typer.Option("--status", metavar="STATUS", help=f"Only calls: {', '.join(_STATUSES)}."),
    ] = None,
    last: Annotated[
        int | None, typer.Option("--last", metavar="N", min=1, help="Only the last N entries.")
    ] = None,
    short: Annotated[
        bool, typer.Option("--short", help="Cut long values in the JSON too.")
    ] = False,
    reveal: Reveal = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """List a run's snapshots and calls, oldest first."""
    check_choice("--status", wanted_status, _STATUSES)
    wanted = Filter(name and as_text(name), wanted_status)
    with open_store(location, key_file) as store:
        engine = store._engine
        timeline = Timeline(engine, run_key(run))
        reader = Entries(engine, timeline, reveal=reveal)
        failure, asked, doubts, outcome = ending_of(engine, timeline, reveal=reveal)
        questions = [question.name for question in asked.values()]
        passes = wanted.passes
        lines = timeline.last(last, passes) if last else filter(passes, timeline.lines())
        entries: Iterable[Entry] = map(reader.of, lines)
        if as_json:
            entries = map(shortened, entries) if short else entries
            if timeline.head.kind == SNAPSHOTS:
                entries = list(entries)  # scripts count on all of this JSON or none
            report = {"run": run, "in_doubt": [effect.label for effect in doubts]}
            ending: Entry = {"waiting_for": questions, "failure": failure}
            if outcome:
                ending = _thread_ending(
                    outcome, run_status(engine, timeline.view.key, timeline.head)
                )
            say_json_object(report | ending, "entries", entries)
            return
        _say_entries(entries, is_filtered=wanted != Filter())
        if doubts and failure and failure[0]["type"] == InDoubt.__name__:
            failure[0]["message"] = None  # it is said below
        _say_failure(failure)
        if outcome:
            say_outcome(outcome, with_status=not (doubts or timeline.has_holder))
        for question in questions:
            say()
            advice = how_to_answer(engine, run, question)
            say(("Waiting: ", "bold yellow"), f"{question!r} has no answer. {advice}")
        for effect in doubts:
            say()
            say(("In doubt: ", "bold yellow"), str(effect.in_doubt(engine, run, "is not settled")))


def _thread_ending(outcome: Outcome, by_head: str | None) -> Entry:
    errors = outcome.errors[:1]  # further items of `failure` would be its causes
    return outcome.report() | {
        "status": by_head if by_head in (RUNNING, IN_DOUBT) else outcome.standing.status,
        "waiting_for": [stop.node for stop in outcome.standing.interrupts],
        "failure": [
            {"type": e["type"], "message": e["message"], "traceback": None} for e in errors
        ],
    }


def _say_failure(chain: list[Entry]) -> None:
    for depth, error in enumerate(chain):
        first, *rest = str(error["message"] or "").split("\n")
        say()
        say(("Caused by: " if depth else "Failed: ", "bold red"), raised_text(error["type"], first))
        for line in rest:
            say(line)
        frames = error["traceback"]
        for file, line, function in frames if type(frames) is list else ():
            say((f'  File "{file}", line {line}, in {function}', "dim"))


def _say_entries(entries: Iterable[Entry], *, is_filtered: bool) -> None:
    width, has_unsafe = line_width(), False
    skipped = len("2000-01-01 ") if width < _WIDTH_FOR_DATES else 0
    room = max(_MIN_DETAIL, width - _OTHER_COLUMNS + skipped)

    def row(entry: Entry) -> list[Span]:
        nonlocal has_unsafe
        has_unsafe |= entry.get("safe") is False
        cells = {"step": _step_cells, "writes": _writes_cells}.get(entry["type"], _call_cells)
        return [(when(entry["time"])[skipped:], "dim"), *cells(entry, room)]

    if not table(_HEADER, map(row, entries), right={3}):
        say("No call matches." if is_filtered else "The run has no snapshots or calls yet.")
    if has_unsafe:
        say(("A step marked unsafe is no safe boundary: a resume starts before it.", "dim"))


def _step_cells(step: Entry, room: int) -> list[Span]:
    parts = step.get("checkpoint_id") or step["id"][:12], step.get("lane"), label_text(step, room)
    name, detail = (f"step {step['step']}", "bold"), cut("  ".join(filter(None, parts)), room)
    return [name, status(status_of(step)), size(step["logical_bytes"]), detail]


def _writes_cells(entry: Entry, room: int) -> list[Span]:
    return ["writes", status(status_of(entry)), "", writes_text(entry, room)]


def _call_cells(call: Entry, room: int) -> list[Span]:
    room -= len(call["id"]) + 1
    text = "  " * call["depth"] + call["name"] + arguments_text(call, room)
    outcome = outcome_text(call, room)
    text = cut(text, max(room // 2, room - len(outcome)))
    took = "" if call["seconds"] is None else duration(call["seconds"])
    return [f"{call['type']} {call['id']}", status(call["status"]), took, cut(text + outcome, room)]
