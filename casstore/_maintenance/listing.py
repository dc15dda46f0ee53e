"""What a store holds, and how each run stands."""

from collections.abc import Iterator
from contextlib import suppress

from .._engine import Engine
from .._errors import Corrupt, NotFound, TooNew
from .._format import heads
from .._format.heads import Head, decode_head, name_in_key
from .._kinds.agent_framework import has_open_request
from .._kinds.langgraph.standing import UNFINISHED, Standing, is_known_finished, read_standing
from .._log.doubt_pages import all_doubts
from .._log.head_updates import is_held
from .._log.rewrite import list_items
from .._log.view import stored_heads
from .._reports import RunInfo, Stats, moment

IN_DOUBT, DAMAGED, TOO_NEW = "in doubt", "damaged", "too new"
RUN_STATUSES = (
    *(heads.RUNNING, heads.FINISHED, heads.FAILED, heads.WAITING),
    *(UNFINISHED, IN_DOUBT, DAMAGED, TOO_NEW),
)


def list_runs(engine: Engine, prefix: str = "") -> Iterator[RunInfo]:
    for key, stored in stored_heads(engine.backend, heads.run_prefix(prefix)):
        run = run_info(engine, key, stored)
        # A key holds only the start of a long name, and so does that of an unreadable run.
        if run and (run.name.startswith(prefix) or run.updated is None):
            yield run


def run_info(engine: Engine, key: bytes, stored_head: bytes) -> RunInfo | None:
    """None if it was deleted meanwhile."""
    try:
        head = decode_head(key, stored_head)
        updated, status = moment(head.updated), run_status(engine, key, head)
        questions = waiting_for(engine, head)
        if head.kind == heads.LANGGRAPH and status not in (heads.RUNNING, IN_DOUBT):
            standing = _thread_standing(engine, key, head)
            status = standing.status
            questions += tuple(stop.node for stop in standing.interrupts)
    except NotFound:
        return None
    except (Corrupt, TooNew) as error:
        status = TOO_NEW if isinstance(error, TooNew) else DAMAGED
        return RunInfo(name_in_key(key), 0, 0, None, status, None)
    sizes = head.steps, head.logical_bytes
    return RunInfo(head.name, *sizes, updated, status, head.kind or None, questions)


def _thread_standing(engine: Engine, key: bytes, head: Head) -> Standing:
    if is_known_finished(head):
        return Standing(heads.FINISHED)
    return read_standing(engine.log.view(key))


def run_status(engine: Engine, key: bytes, head: Head) -> str | None:
    if is_running(engine, key, head):
        return heads.RUNNING
    if open_doubts(engine, head):
        return IN_DOUBT
    return heads.FAILED if head.status == heads.RUNNING else head.status or None


def is_running(engine: Engine, key: bytes, head: Head) -> bool:
    """A framework's run has no holder, but each of its effects has."""
    if head.kind == heads.SNAPSHOTS:
        return is_held(engine.backend, key, head)
    return any(map(engine.backend.held, all_doubts(engine.backend, head)))


def open_doubts(engine: Engine, head: Head) -> list[bytes]:
    """Those of a run's doubts that nothing has settled since, through a fork for instance."""
    return list(_left_open(engine, head, heads.BEGUN, heads.ENCLOSED))


def waiting_for(engine: Engine, head: Head) -> tuple[str, ...]:
    """The names of its unanswered questions."""
    return tuple(question.name for question in open_questions(engine, head).values())


def open_questions(engine: Engine, head: Head) -> dict[bytes, Head]:
    return _left_open(engine, head, heads.WAITING)


def is_unsettled(engine: Engine, head: Head) -> bool:
    """Whether it has an effect in doubt, a question, or an answer that it has not come back for."""
    statuses = heads.BEGUN, heads.ENCLOSED, heads.WAITING, heads.ANSWERED
    return head.status == heads.WAITING or bool(_left_open(engine, head, *statuses))


def may_be_paused(engine: Engine, key: bytes, head: Head) -> bool:
    """Whether a framework's run asks something. `interrupt_before` leaves only unrun tasks."""
    if head.kind == heads.AGENT_FRAMEWORK:
        return has_open_request(list_items(engine.log.view(key))[1])
    if head.kind != heads.LANGGRAPH:
        return False
    standing = read_standing(engine.log.view(key))
    return bool(standing.interrupts or (standing.checkpoint and standing.status == UNFINISHED))


def _left_open(engine: Engine, head: Head, *statuses: str) -> dict[bytes, Head]:
    found = ((key, engine.log.view(key).find_head()) for key in all_doubts(engine.backend, head))
    return {key: own for key, own in found if own and own.status in statuses}


def stats(engine: Engine) -> Stats:
    runs = steps = logical_bytes = 0
    for key, stored in stored_heads(engine.backend, heads.RUNS):
        runs += 1
        with suppress(Corrupt, TooNew):
            head = decode_head(key, stored)
            steps += head.steps
            logical_bytes += head.logical_bytes
    chunks, stored_bytes = engine.backend.usage()
    return Stats(runs, steps, chunks, logical_bytes, stored_bytes, engine.backend.disk_bytes())
