"""Runs or replays a tool or a restartable."""

from functools import partial

from .._errors import ReplayMiss
from .._format import heads
from . import entries, raised
from .call import Call, Outcome
from .context import Scope
from .driving import Blocking
from .replay import Slot, explain_miss
from .session import Session


async def run_tool(session: Session, call: Call, driver: Blocking) -> Outcome:
    spec, slot = call.spec, call.slot
    is_restartable = spec.type == entries.RESTARTABLE
    if slot is not None and can_replay(session, call, slot):
        outcome = await driver.store(lambda: replayed(session, call, slot))
        if slot.outlived and not call.outermost_restartable():
            for key in slot.outlived:
                session.ledger.reached(key, call.ticket)
            session.ledger.leave(call, for_good=False)
        return outcome
    if session.replay_only:
        raise await driver.store(lambda: miss(session, call))
    if is_restartable:
        _check_may_restart(session, call)

    function = partial(spec.function, *call.bound.args, **call.bound.kwargs)
    outcome = await driver.invoke(function, Scope(session, call))
    if is_restartable and outcome.failed and session.stranded_by(call):
        # It failed short of an earlier attempt's effect. Replaying that would hide the doubt.
        call.is_tainted = True
        call.taint_ancestors()
    if call.is_tainted or (outcome.error is not None and raised.is_our_own(outcome.error)):
        return outcome
    outcome, note, parts = call.ending(outcome)
    draft = call.draft(entries.ERROR if outcome.failed else entries.OK, note, **parts)
    will_replay = "result" in parts and not parts["result"].drops
    settles = session.ledger.leave(call, for_good=will_replay)
    await driver.store(lambda: session.log(call, draft, settles=settles))
    if outcome.error is not None:
        session.remember_error(outcome.error, call)
    return outcome


def can_replay(session: Session, call: Call, slot: Slot) -> bool:
    is_whole = slot.outcome and not (slot.note.get("partial") or slot.note.get("volatile"))
    # Someone who replays a failed run wants to see its error again.
    return bool(is_whole) and not call.is_volatile and (session.replay_only or not slot.retry)


def replayed(session: Session, call: Call, slot: Slot) -> Outcome:
    field = "result" if slot.note["status"] == entries.OK else "error"
    with session.lock:
        manifest, values = session.replay().outcome(slot, field)
    value = session.engine.guard.open(session.head, manifest, values).get(field)
    if field == "result":
        return Outcome(value)
    error = raised.rebuild(slot.note["raised"], value)
    session.remember_error(error, call)
    return Outcome(error=error)


def miss(session: Session, call: Call) -> ReplayMiss:
    spec = call.spec
    reason = explain_miss(session.engine, session.key, spec.name, spec.version, call.digests)
    return ReplayMiss(
        f"run {session.name!r} has no result for this call of {spec.name!r}: {reason}"
    )


def _check_may_restart(session: Session, call: Call) -> None:
    """A restart may take another path, and so repeat an effect under another id."""
    for effect in session.ledger.stranded_in(call.spec.name):
        if not effect.note.get("reconciles"):
            happened = "was applied" if effect.head.status == heads.ENCLOSED else "began"
            reason = f"{happened} inside {call.spec.name!r}, which did not finish"
            raise effect.in_doubt(session.engine, session.name, reason)
