"""The log verb: a run's snapshots and calls, and what is left in doubt."""

from typing import Any

from ..._format.heads import run_key
from ..._recorder.resolving import effects_in_doubt
from ..._recorder.timeline import CallLine, StepLine, timeline
from ..options import AsJson, KeyFile, Reveal, RunName, StoreLocation, open_store
from ..outline import brief, line_width
from ..output import Span, fields_of, say, say_json, status, table
from ..text import cut, duration, size, when

_HEADER = "TIME (UTC)", "ENTRY", "STATUS", "COST", "DETAIL"
_OTHER_COLUMNS = 56  # about what they take
_MIN_DETAIL = 40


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
        lines = timeline(engine, key, reveal=reveal)
        head = engine.reader(key).read_head()
        # While a holder lives, its open effects are merely under way.
        doubts = [] if engine.is_held(key, head) else effects_in_doubt(engine, head)
    if as_json:
        in_doubt = [effect.label for effect in doubts]
        say_json({"run": run, "entries": list(map(_entry, lines)), "in_doubt": in_doubt})
        return
    room = max(_MIN_DETAIL, line_width() - _OTHER_COLUMNS)
    rows = (_step_row(x, room) if isinstance(x, StepLine) else _call_row(x, room) for x in lines)
    if not table(_HEADER, rows, right={3}):
        say("The run has no snapshots or calls yet.")
    if any(isinstance(line, StepLine) and not line.safe for line in lines):
        say(("A step marked unsafe is no safe boundary: a resume starts before it.", "dim"))
    for effect in doubts:
        say()
        say(("In doubt: ", "bold yellow"), str(effect.in_doubt(engine, run, "is not settled")))


def _entry(line: StepLine | CallLine) -> dict[str, Any]:
    return {"type": "step"} | fields_of(line)


def _step_row(line: StepLine, room: int) -> list[Span]:
    label = line.label if line.label is None or type(line.label) is str else brief(line.label, room)
    detail = "  ".join(filter(None, (line.outside_id or line.id[:12], line.lane, label)))
    standing = ("saved", "green") if line.safe else ("unsafe", "yellow")
    entry = f"step {line.step}", "bold"
    return [(when(line.time), "dim"), entry, standing, size(line.size), cut(detail, room)]


def _call_row(line: CallLine, room: int) -> list[Span]:
    call = "  " * line.depth + line.name
    raised = f" raised {line.error}" if line.error else ""
    if type(line.args) is dict:
        arguments = ", ".join(f"{name}={brief(value, room)}" for name, value in line.args.items())
        call += f"({arguments})"
    elif line.args is not None:
        call += f"({brief(line.args, room)})"
    detail = cut(call, max(_MIN_DETAIL // 2, room - len(raised))) + raised
    took = "" if line.seconds is None else duration(line.seconds)
    return [(when(line.time), "dim"), line.type, status(line.status), took, detail]
