"""The log verb: a run's snapshots and calls, why it ended, and what it needs to go on."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

import typer

from ..._errors import Corrupt, InDoubt
from ..._format.heads import LANGGRAPH, RUNNING, SNAPSHOTS, run_key
from ..._kinds.langgraph import paths
from ..._kinds.langgraph.standing import task_name
from ..._maintenance.listing import IN_DOUBT, run_status, waiting_for
from ..._recorder.entries import OK
from ..._recorder.questions import how_to_answer
from ..._recorder.resolving import effects_in_doubt
from ..._recorder.timeline import CALL_STATUSES, FORGOTTEN, LOG_STATUSES, Filter, Timeline
from ..entries import Entries, Entry, shortened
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
from ..outline import brief, line_width
from ..output import Span, say, say_json_object, status, table
from ..text import cut, duration, size, when
from ..threads import Outcome

_STATUSES = *CALL_STATUSES, *LOG_STATUSES
_HEADER = "TIME (UTC)", "ENTRY", "STATUS", "COST", "DETAIL"
_OTHER_COLUMNS = 56  # about what they take
_MIN_DETAIL = 40
_WRITE_STATUSES = {paths.ERROR: "failed", paths.INTERRUPT: "interrupted"}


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
        failure, questions = reader.failure(), waiting_for(engine, timeline.head)
        # While a holder lives, its open effects are merely under way.
        doubts = [] if timeline.has_holder else effects_in_doubt(engine, timeline.head)
        outcome = None
        if timeline.head.kind == LANGGRAPH:
            with suppress(Corrupt):  # the entries up to the damage are still listed
                outcome = Outcome(engine, timeline.view, reveal=reveal)
        lines = timeline.last(last, wanted) if last else filter(wanted.passes, timeline.lines())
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
            outcome.say(with_status=not (doubts or timeline.has_holder))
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
        first, *rest = (error["message"] or "").split("\n")
        say()
        say(("Caused by: " if depth else "Failed: ", "bold red"), _raised(error["type"], first))
        for line in rest:
            say(line)
        frames = error["traceback"]
        for file, line, function in frames if type(frames) is list else ():
            say((f'  File "{file}", line {line}, in {function}', "dim"))


def _raised(name: str, message: str) -> str:
    return f"{name}: {message}" if message else name


def _say_entries(entries: Iterable[Entry], *, is_filtered: bool) -> None:
    room, has_unsafe = max(_MIN_DETAIL, line_width() - _OTHER_COLUMNS), False

    def row(entry: Entry) -> list[Span]:
        nonlocal has_unsafe
        has_unsafe |= entry.get("safe") is False
        cells = {"step": _step_cells, "writes": _writes_cells}.get(entry["type"], _call_cells)
        return [(when(entry["time"]), "dim"), *cells(entry, room)]

    if not table(_HEADER, map(row, entries), right={3}):
        say("No call matches." if is_filtered else "The run has no snapshots or calls yet.")
    if has_unsafe:
        say(("A step marked unsafe is no safe boundary: a resume starts before it.", "dim"))


def _step_cells(step: Entry, room: int) -> list[Span]:
    label = step["label"]
    if label is not None and type(label) is not str:
        label = brief(label, room)
    parts = step.get("checkpoint_id") or step["id"][:12], step.get("lane"), label
    standing = ("saved", "green") if step["safe"] else ("unsafe", "yellow")
    detail = cut("  ".join(filter(None, parts)), room)
    return [(f"step {step['step']}", "bold"), standing, size(step["logical_bytes"]), detail]


def _writes_cells(entry: Entry, room: int) -> list[Span]:
    values = _assignments(((write["channel"], write["value"]) for write in entry["writes"]), room)
    task = task_name(entry["task"])
    stops = [status(s) for write in entry["writes"] if (s := _WRITE_STATUSES.get(write["channel"]))]
    standing = stops[0] if stops else ("saved", "green")
    return ["writes", standing, "", cut(f"{task}: {values}" if task else values, room)]


def _call_cells(call: Entry, room: int) -> list[Span]:
    room -= len(call["id"]) + 1
    text, args = "  " * call["depth"] + call["name"], call["args"]
    if args is not None:
        text += f"({_assignments(args.items(), room) if type(args) is dict else brief(args, room)})"
    outcome = _outcome(call, room)
    text = cut(text, max(room // 2, room - len(outcome)))
    took = "" if call["seconds"] is None else duration(call["seconds"])
    return [f"{call['type']} {call['id']}", status(call["status"]), took, cut(text + outcome, room)]


def _outcome(call: Entry, room: int) -> str:
    if not call["error"]:
        return f" -> {brief(call['result'], room)}" if call["status"] in (OK, FORGOTTEN) else ""
    details = call["error_details"]
    args = details.get("args") if type(details) is dict else None
    texts = (a if type(a) is str else brief(a, room) for a in (args if type(args) is list else ()))
    return f" raised {_raised(call['error'], ', '.join(texts))}"


def _assignments(pairs: Iterable[tuple[str, Any]], room: int) -> str:
    return ", ".join(f"{name}={brief(value, room)}" for name, value in pairs)
