"""The log verb: a run's snapshots and calls, and what is left in doubt."""

from collections.abc import Iterable
from typing import Any

from ..._format.heads import run_key
from ..._log.head_updates import is_held
from ..._recorder.resolving import effects_in_doubt
from ..entries import Entry, log_entries
from ..options import AsJson, KeyFile, Reveal, RunName, StoreLocation, open_store
from ..outline import brief, line_width
from ..output import Span, say, say_json_object, status, table
from ..text import cut, duration, size, when

_HEADER = "TIME (UTC)", "ENTRY", "STATUS", "COST", "DETAIL"
_OTHER_COLUMNS = 56  # about what they take
_MIN_DETAIL = 40
_NODE_PREFIX = "~__pregel_pull, "  # of the task that a node runs as


def log(
    run: RunName,
    reveal: Reveal = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """List a run's snapshots and calls, oldest first."""
    with open_store(location, key_file) as store:
        engine, key = store._engine, run_key(run)
        head = engine.log.view(key).read_head()
        entries = log_entries(engine, key, reveal=reveal)
        # While a holder lives, its open effects are merely under way.
        doubts = [] if is_held(engine.backend, key, head) else effects_in_doubt(engine, head)
        if as_json:
            in_doubt = [effect.label for effect in doubts]
            say_json_object({"run": run, "in_doubt": in_doubt}, "entries", entries)
            return
        _say_entries(entries)
        for effect in doubts:
            say()
            say(("In doubt: ", "bold yellow"), str(effect.in_doubt(engine, run, "is not settled")))


def _say_entries(entries: Iterable[Entry]) -> None:
    room, has_unsafe = max(_MIN_DETAIL, line_width() - _OTHER_COLUMNS), False

    def row(entry: Entry) -> list[Span]:
        nonlocal has_unsafe
        has_unsafe |= entry.get("safe") is False
        cells = {"step": _step_cells, "writes": _writes_cells}.get(entry["type"], _call_cells)
        return [(when(entry["time"]), "dim"), *cells(entry, room)]

    if not table(_HEADER, map(row, entries), right={3}):
        say("The run has no snapshots or calls yet.")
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
    task = entry["task"].removeprefix(_NODE_PREFIX)
    return ["writes", ("saved", "green"), "", cut(f"{task}: {values}" if task else values, room)]


def _call_cells(call: Entry, room: int) -> list[Span]:
    text, args = "  " * call["depth"] + call["name"], call["args"]
    if args is not None:
        text += f"({_assignments(args.items(), room) if type(args) is dict else brief(args, room)})"
    raised = f" raised {call['error']}" if call["error"] else ""
    detail = cut(text, max(_MIN_DETAIL // 2, room - len(raised))) + raised
    took = "" if call["seconds"] is None else duration(call["seconds"])
    return [call["type"], status(call["status"]), took, detail]


def _assignments(pairs: Iterable[tuple[str, Any]], room: int) -> str:
    return ", ".join(f"{name}={brief(value, room)}" for name, value in pairs)
