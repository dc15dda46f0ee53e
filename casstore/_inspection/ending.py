"""Why a run has stopped, and what it needs to go on."""

from contextlib import suppress
from typing import NamedTuple

from .._engine import Engine
from .._errors import Corrupt
from .._format.heads import LANGGRAPH, Head
from .._maintenance.listing import open_questions
from .._recorder.ledger import Effect
from .._recorder.resolving import effects_in_doubt
from .._recorder.timeline import Timeline
from .entries import Entries, Entry
from .threads import Outcome


class Ending(NamedTuple):
    failure: list[Entry]  # the exception that ended the last recording, and then its causes
    questions: dict[bytes, Head]  # the unanswered ones, by key
    doubts: list[Effect]
    thread: Outcome | None


def ending_of(engine: Engine, timeline: Timeline, *, reveal: bool) -> Ending:
    head, thread = timeline.head, None
    # While a holder lives, its open effects are merely under way.
    doubts = [] if timeline.has_holder else effects_in_doubt(engine, head)
    if head.kind == LANGGRAPH:
        with suppress(Corrupt):  # the entries up to the damage are still listed
            thread = Outcome(engine, timeline.view, reveal=reveal)
    failure = Entries(engine, timeline, reveal=reveal).failure()
    return Ending(failure, open_questions(engine, head), doubts, thread)
