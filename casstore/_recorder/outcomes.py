"""Puts a call's outcome into the log, and decides whether one that is there can be replayed."""

from .._call_drafts import Part
from .._errors import ContractViolation, ReplayMiss, Unserializable
from .._format.framing import StoredMap
from .._format.header import FOLDERS
from .._log.notes import Note
from . import entries, raised
from .call import Call, Outcome
from .driving import Driver
from .misses import explain_miss, warn
from .session import Session
from .slots import Slot

REFUSALS = (Unserializable, ContractViolation)


async def log_outcome(
    session: Session, call: Call, driver: Driver, outcome: Outcome, note: Note | None = None
) -> Outcome:
    """Returns the outcome as a replay will give it."""
    error = outcome.error
    if call.spec.type == entries.RESTARTABLE and outcome.failed and session.stranded_by(call):
        # It failed short of an earlier attempt's effect. Replaying that would hide the doubt.
        call.is_tainted = True
        call.taint_ancestors()
    if call.is_tainted or call.waits_for or (error is not None and raised.is_our_own(error)):
        return outcome
    if raised.is_control_flow(error):
        session.abandon(call)
        return outcome
    call.has_applied_effects = session.ledger.encloses_effects(call)
    if error is not None and call.is_transient(error) and not call.has_applied_effects:
        for outer in call.ancestors():
            outer.inner_transients.append(error)
        session.abandon(call)
        return outcome
    try:
        outcome, ending, parts = call.ending(outcome)
        parts |= await driver.store(call.folders_now) if call.folders else {}
    except REFUSALS as refusal:
        excuse(session, call, refusal)
        return outcome
    status = entries.ERROR if outcome.failed else entries.OK
    draft = call.draft(status, ending | (note or {}), **parts)
    will_replay = not outcome.failed and "result" in parts and not parts["result"].drops
    settles = session.ledger.leave(call, for_good=will_replay)
    await driver.store(lambda: session.log(call, draft, is_progress=will_replay, settles=settles))
    if error is not None:
        session.remember_error(error, call, is_tentative=True)
    await note_returned_folders(session, driver, parts, outcome.value)
    return outcome


async def note_returned_folders(
    session: Session, driver: Driver, parts: dict[str, Part], result: object
) -> None:
    if "result" in parts and FOLDERS in parts["result"].features:
        await driver.store(lambda: session.folders.returned(result))


async def replay_folders(session: Session, call: Call, driver: Driver, result: object) -> None:
    if call.folders or FOLDERS in session.head.features:
        await driver.store(lambda: session.folders.replayed(call, result))


def excuse(session: Session, call: Call, refusal: Exception) -> None:
    """Raises it again, unless the call is a tool's in a task, where nobody began a recording."""
    if not session.is_task or call.spec.is_agent_call or call.spec.type == entries.EFFECT:
        raise refusal
    warn(f"{call.spec.name!r} is not recorded, so a resume runs it again: {refusal}")


async def logged_outcome(session: Session, call: Call, driver: Driver) -> Outcome | None:
    """None if the call is to run."""
    slot = call.slot
    if slot is None or not slot.outcome or call.is_volatile or "volatile" in slot.note:
        return None
    # Someone who replays a failed run wants to see its error again.
    if slot.retry and not session.replay_only:
        return None
    try:
        return await driver.store(lambda: _rebuilt(session, slot))
    except _Incomplete as error:
        if session.replay_only:
            return None
        reason = str(error)
    except Unserializable as error:
        if session.replay_only or slot.must_not_restart:
            raise
        reason = str(error)
    with session.lock:
        message = session.misses.once(call, "lost", f"{call.spec.name!r} runs again: {reason}")
    warn(message)
    return None


class _Incomplete(Exception):
    """The log never held the whole outcome."""


def _rebuilt(session: Session, slot: Slot) -> Outcome:
    note = slot.note
    if "partial" in note and not slot.failed:
        raise _Incomplete("the contract dropped part of its result; encrypt that part instead")
    values = StoredMap(session.log_reader.decoded(slot.outcome, ("result", "error")))
    if not slot.failed:
        return Outcome(values["result"])
    names, data = note["raised"], values.get("error")
    # The first release did not say whether an error was whole, and its runs must not pay again.
    is_bound = "effect" in note or "tentative" not in note or slot.must_not_restart
    if "partial" in note and not (slot.must_not_restart or "effect" in note):
        raise _Incomplete("its error cannot be rebuilt; list the error's class in transient=")
    if is_bound or session.replay_only:
        return Outcome(values.get("result"), raised.rebuild_nearest(names, data))
    if "lossy" in note:
        raise _Incomplete(
            f"its {names[0].rpartition(':')[2]} could not be stored whole; list that class in"
            " transient=, or catch the error inside the tool"
        )
    return Outcome(values.get("result"), raised.rebuild(names[0], data))


def miss(session: Session, call: Call) -> ReplayMiss:
    return ReplayMiss(
        f"run {session.name!r} has no result for this call of {call.spec.name!r}:"
        f" {explain_miss(session.log_reader, call)}"
    )
