"""How a run stands, in a list of runs."""

from collections.abc import Iterator
from contextlib import suppress

from .._engine import Engine
from .._errors import Corrupt, NotFound
from .._format import heads
from .._log.view import stored_heads
from .._maintenance.listing import run_info
from .._recorder.timeline import DONE
from .._reports import RunInfo
from .text import cut
from .threads import Outcome

_REMARK_LENGTH = 100
_PAGE_HEADS = 64


def search_runs(
    engine: Engine, text: str = "", status: str | None = None, after: bytes = b""
) -> Iterator[RunInfo]:
    """By name, after the key `after`. `text` is any part of a name, in any case."""
    text = text.casefold()
    for key, stored in stored_heads(engine.backend, heads.RUNS, after, _PAGE_HEADS):
        # Most runs can be passed over by their keys, which is far cheaper than by their heads.
        if text in heads.name_in_key(key).casefold() or heads.sorted_part(key) != key:
            run = run_info(engine, key, stored)
            if run and text in run.name.casefold() and has_status(run, status):
                yield run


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
