"""How a run stands, in a list of runs."""

from contextlib import suppress

from .._engine import Engine
from .._errors import Corrupt, NotFound
from .._format import heads
from .._recorder.timeline import DONE
from .._reports import RunInfo
from .text import cut
from .threads import Outcome

_REMARK_LENGTH = 100


def has_status(run: RunInfo, wanted: str | None) -> bool:
    """A job that caught `Waiting` and went on still wants its answer."""
    return wanted in (None, run.status) or (wanted == heads.WAITING and bool(run.waiting_for))


def outcome_of(engine: Engine, run: RunInfo) -> Outcome | None:
    if run.adapter == heads.LANGGRAPH and run.status in (heads.FAILED, heads.WAITING):
        with suppress(NotFound, Corrupt):
            return Outcome(engine, engine.log.view(heads.run_key(run.name)))
    return None


def remark_on(run: RunInfo, outcome: Outcome | None) -> str:
    if outcome:
        return cut(f"{run.adapter}: {outcome.remark(_REMARK_LENGTH)}", _REMARK_LENGTH)
    if run.adapter == heads.LANGGRAPH and run.status:
        return f"{run.adapter}: {DONE}" if run.status == heads.FINISHED else run.adapter
    if run.waiting_for:
        return f"needs an answer to {', '.join(run.waiting_for)}"
    return "answered; start it again" if run.status == heads.WAITING else ""
