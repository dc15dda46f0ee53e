"""Runs or replays a tool or a restartable."""

import asyncio
import inspect
from functools import partial

from .._format import heads
from . import entries
from .call import Call, Outcome
from .context import Scope
from .driving import Driver
from .iterators import iterator_of
from .misses import warn
from .outcomes import log_outcome, logged_outcome, miss, replay_folders
from .safe_point import current_task
from .session import Session
from .slots import Slot
from .spec import encoded_argument
from .streams import LiveStream, LoggedStream, kind_of_stream


async def run_tool(session: Session, call: Call, driver: Driver) -> Outcome:
    warn(_warning(session, call))
    if call.slot and (outcome := await logged_outcome(session, call, driver)):
        return await _replay(session, call, driver, call.slot, outcome)
    if session.replay_only:
        raise await driver.store(lambda: miss(session, call))
    if call.spec.type == entries.RESTARTABLE:
        _check_may_restart(session, call)

    if call.folders:
        await driver.store(lambda: _log_folders(session, call))
    function = partial(call.spec.function, *call.bound.args, **call.bound.kwargs)
    outcome = await driver.invoke(function, Scope(session, call))
    if not call.is_volatile:
        if turns_out_async(call, driver, outcome):
            await driver.become_async()
            outcome = await driver.invoke(outcome.unwrap, Scope(session, call))
        if kind := kind_of_stream(outcome.value):
            return Outcome(iterator_of(LiveStream(session, call, kind, outcome.value)))
    return await log_outcome(session, call, driver, outcome)


def _log_folders(session: Session, call: Call) -> None:
    """Should it be killed half-way through its edits, it starts again from these files."""
    session.folders.prepare(call)
    session.log(call, call.draft(entries.BEGUN, None, **call.folders_now()))


def turns_out_async(call: Call, driver: Driver, outcome: Outcome) -> bool:
    """Whether a plain function has returned an awaitable. The call's entries will say so."""
    if driver.is_async:
        return False
    is_awaitable = inspect.isawaitable(outcome.value) and encoded_argument(outcome.value) is None
    if is_awaitable:
        call.marks["awaited"] = True
    return is_awaitable


async def _replay(
    session: Session, call: Call, driver: Driver, slot: Slot, outcome: Outcome
) -> Outcome:
    call.skip_used()
    await replay_folders(session, call, driver, outcome.value)
    if slot.outlived and not call.outermost_restartable():
        for key in slot.outlived:
            session.ledger.reached(key, call.ticket)
        session.ledger.leave(call, for_good=False)
    if call.is_awaited(slot.note):
        await driver.become_async()
    if "stream" in slot.note:
        return Outcome(iterator_of(LoggedStream(session, call, slot, outcome)))
    if outcome.error is not None:
        session.remember_error(outcome.error, call, is_tentative=False)
    return outcome


def _warning(session: Session, call: Call) -> str | None:
    with session.lock:
        candidates = session.pending.replay_for(call).candidates(call)
        if candidates is None or call.is_volatile:
            return None
        if call.slot:
            return session.misses.on_guess(call) if candidates.is_guess(call) else None
        if session.replay_only:
            return None
        is_alone = session.is_alone(call) and not (current_task() and len(asyncio.all_tasks()) > 1)
        return session.misses.on_live_call(call, candidates, is_alone=is_alone)


def _check_may_restart(session: Session, call: Call) -> None:
    """A restart may take another path, and so repeat an effect under another id."""
    for effect in session.ledger.stranded_in(call.spec.name):
        if not effect.note.get("reconciles"):
            happened = "was applied" if effect.head.status == heads.ENCLOSED else "began"
            reason = f"{happened} inside {call.spec.name!r}, which did not finish"
            raise effect.in_doubt(session.engine, session.name, reason)
