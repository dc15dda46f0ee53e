"""Runs an effect at most once for each business id, unless someone says that it did not apply."""

import inspect
from functools import partial
from typing import Any

from .._call_drafts import Part
from .._errors import (
    ContractViolation,
    Corrupt,
    EffectMismatch,
    Error,
    InDoubt,
    NotApplied,
    RunLocked,
    Unserializable,
)
from .._format import heads
from .._interrupts import Finally
from .._log.notes import Note
from . import entries, lost_effects
from .call import Call, Outcome
from .context import Scope
from .doubts import check_no_doubt
from .driving import Driver
from .identity import changed_arguments
from .ledger import UNDER_WAY, Effect, Overtaken, effect_write
from .misses import warn
from .outcomes import logged_outcome, miss, note_returned_folders, replay_folders
from .process_lock import ProcessLock
from .session import Session
from .spec import call_beside
from .tools import turns_out_async


async def run_effect(session: Session, call: Call, driver: Driver) -> Outcome:
    slot = call.slot
    was_refused = slot and slot.note.get("status") == entries.NOT_APPLIED
    refusal = await logged_outcome(session, call, driver) if was_refused else None
    if slot and refusal and refusal.error is not None:
        await _follow(call, driver, slot.note)
        await replay_folders(session, call, driver, None)
        session.remember_error(refusal.error, call, is_tentative=False)
        return refusal
    around = [*call.ancestors(), call]
    for outer in around:
        outer.effects.add(call.effect_key)
    outcome = await _run_in_turn(session, call, driver)
    for outer in () if outcome.failed else around:
        outer.effects.discard(call.effect_key)
    return outcome


async def _run_in_turn(session: Session, call: Call, driver: Driver) -> Outcome:
    with session.effect_locks.take(call) as before:
        if before is not None:
            await _follow(call, driver, before.call.marks)  # or it would block the event loop
            await driver.wait(before.done)
        lock = ProcessLock(session, call.effect_key)
        with Finally(lock.release):
            while True:
                attempt = _Attempt(session, call, driver, lock)
                try:
                    return await attempt.run()
                except Overtaken:
                    if attempt.has_run:
                        raise


async def _follow(call: Call, driver: Driver, note: Note) -> None:
    """If another call with this id returned an awaitable, so does this one."""
    if not driver.is_async and call.is_awaited(note):
        call.marks["awaited"] = True
        await driver.become_async()


class _Attempt:
    def __init__(self, session: Session, call: Call, driver: Driver, lock: ProcessLock) -> None:
        self._lock = lock
        self._session = session
        self._engine = session.engine
        self._call = call
        self._driver = driver
        self._key = call.effect_key
        self._scope = call.outermost_restartable()
        self._scope_ticket = self._scope.ticket if self._scope else None
        self._clock = 0  # of the effect's record, as this attempt last saw it
        self.has_run = False

    async def run(self) -> Outcome:
        session, call, store = self._session, self._call, self._driver.store
        effect = await store(lambda: Effect.read(self._engine, self._key))
        if effect is None and call.slot:
            raise Corrupt(f"the log has the effect {call.spec.name!r}, but its record is lost")
        if effect is not None:
            self._clock = effect.head.clock
            if effect.head.status != heads.NOT_APPLIED:
                self._check_arguments(effect)
                if effect.head.status != heads.BEGUN or call.spec.reconcile:
                    await _follow(call, self._driver, effect.note)
                if effect.head.status != heads.BEGUN:
                    replayed = self._replay(effect)
                    self._warn_of_missing_edits(effect)
                    await replay_folders(session, call, self._driver, replayed.value)
                    return replayed
                if outcome := await self._reconcile(effect):
                    return outcome
        if session.replay_only:
            raise await store(lambda: miss(session, call))
        self._check_nothing_stranded()
        if call.spec.is_agent_call or session.is_one_conversation:
            await store(lambda: check_no_doubt(session, call.spec.name))
        if any(outer.slot and outer.slot.was_forgotten for outer in call.ancestors()):
            await store(self._check_no_twin)
        if not await store(self._lock.take):
            raise RunLocked(f"the effect {call.spec.name!r} {UNDER_WAY}")
        if call.folders:
            await store(lambda: session.folders.prepare(call))
        if not await store(lambda: self._begin(is_new=effect is None)):
            effect = await self._own_record()
            raise await store(lambda: lost_effects.in_doubt(self._engine, session.head, effect))
        self.has_run = True
        function = partial(call.spec.function, *call.bound.args, **call.bound.kwargs)
        outcome = await self._driver.invoke(function, Scope(session, call))
        if turns_out_async(call, self._driver, outcome):
            # A resume must know that its caller awaits what `reconcile` or `resolve` gives.
            self._record(entries.BEGUN, heads.BEGUN)
            await self._driver.become_async()
            outcome = await self._driver.invoke(outcome.unwrap, Scope(session, call))
        return await self._finish(outcome)

    def _begin(self, *, is_new: bool) -> bool:
        """False if it must not run, since a lost record may have said that it has."""
        is_lost = is_new and lost_effects.may_have_run(
            self._engine, self._session.ledger, self._call
        )
        self._record(entries.BEGUN, heads.BEGUN, {"lost": True} if is_lost else {})
        return not is_lost

    def _warn_of_missing_edits(self, effect: Effect) -> None:
        """They are in the log of the run that applied it."""
        session, call = self._session, self._call
        if call.folders and not call.slot and effect.note.get("run") != session.key:
            warn(
                f"the effect {effect.label!r} was applied in another fork of run {session.name!r},"
                " so any edits that it made to its folders are not made here"
            )

    def _check_arguments(self, effect: Effect) -> None:
        call, unseal = self._call, self._engine.guard.unseal
        if "lost" in effect.note and "args" not in effect.values:
            return
        if names := changed_arguments(call.spec, unseal, call.values, effect.values, effect.note):
            raise EffectMismatch(
                f"the effect {effect.label!r} was begun with another value of"
                f" {' and '.join(map(repr, names))}; a new effect needs a new id"
            )

    def _check_nothing_stranded(self) -> None:
        scope = self._scope
        for effect in self._session.stranded_by(scope) if scope else ():
            if scope and effect.key != self._key:
                reason = f"began inside {scope.spec.name!r}, whose restart has taken another path"
                raise effect.in_doubt(self._engine, self._session.name, reason)

    def _check_no_twin(self) -> None:
        """A forgotten call may make a new id for the effect that it applied before."""
        for outer in self._call.ancestors():
            begun = outer.slot.effects if outer.slot and outer.slot.was_forgotten else ()
            for key in set(begun) - self._session.ledger.met:
                effect = Effect.read(self._engine, key)
                if effect is None or effect.head.status == heads.NOT_APPLIED:
                    continue
                if effect.head.name == self._call.spec.name:
                    raise EffectMismatch(
                        f"the forgotten call of {outer.spec.name!r} applied {effect.label!r}, and"
                        " now gives that effect another id. If a second one is meant, change the"
                        f" version= of {outer.spec.name!r}"
                    )

    def _replay(self, effect: Effect) -> Outcome:
        if effect.note.get("partial"):
            raise ContractViolation(
                f"the effect {effect.label!r} was applied, but the contract dropped part of its"
                " result, so it cannot be replayed; give a result with `casstore resolve`"
            )
        value = effect.result(self._engine)
        self._call.skip_used()
        if effect.head.status == heads.ENCLOSED:
            self._session.ledger.reached(self._key, self._scope_ticket)
        return Outcome(value)

    async def _reconcile(self, effect: Effect) -> Outcome | None:
        """None if it turns out that the effect was not applied."""
        session, call = self._session, self._call
        reconcile, store = call.spec.reconcile, self._driver.store
        if await store(lambda: effect.is_running_elsewhere(self._engine, session.key)):
            raise InDoubt(f"the effect {effect.label!r} is under way in a fork of this run")
        if "lost" in effect.note:  # it may have run under another idempotency key
            await self._list_as_open()
            raise await store(lambda: lost_effects.in_doubt(self._engine, session.head, effect))
        if reconcile is None or session.replay_only:
            raise await self._still_in_doubt(effect, "began, and no result was stored")
        if not await store(self._lock.take):
            raise InDoubt(f"the effect {effect.label!r} {UNDER_WAY}")
        if call.folders:  # an answer is logged with them
            await store(lambda: session.folders.prepare(call))
        function = partial(call_beside, reconcile, call.bound)
        call.is_reconciling = True
        outcome = await self._driver.invoke(function, Scope(session, call))
        call.is_reconciling = False
        if call.is_refused_by(outcome.error):
            return None
        # Taken for a result, a "no" would have the effect skipped for good.
        is_no_answer = outcome.value is None or outcome.value is False
        if is_no_answer or inspect.isawaitable(outcome.value):
            reason = "is in doubt: reconcile must return its result or raise NotApplied"
            raise await self._still_in_doubt(effect, reason) from outcome.error
        return await self._finish(outcome)

    async def _still_in_doubt(self, effect: Effect, reason: str) -> InDoubt:
        await self._list_as_open()
        return effect.in_doubt(self._engine, self._session.name, reason)

    async def _list_as_open(self) -> None:
        session = self._session
        if not session.replay_only and self._key not in session.head.doubts:
            await self._driver.store(lambda: session.write([], doubts=[self._key]))

    async def _finish(self, outcome: Outcome) -> Outcome:
        session, call, store = self._session, self._call, self._driver.store
        try:
            outcome, note, parts = call.ending(outcome)
        except (Unserializable, ContractViolation) as error:
            advice = (await self._own_record()).how_to_resolve(self._engine, session.name)
            refusal = type(error)(
                f"{error}. The effect ran, and is now in doubt; this error's `result` is what it"
                f" returned. {advice}"
            )
            vars(refusal)["result"] = outcome.value
            raise refusal from outcome.error
        if outcome.error is None:
            status = heads.ENCLOSED if self._scope else heads.APPLIED
            await store(lambda: self._record(entries.OK, status, note, parts))
            session.ledger.reached(self._key, self._scope_ticket)
            await note_returned_folders(session, self._driver, parts, outcome.value)
        elif call.is_refused_by(outcome.error):
            await store(lambda: self._record(entries.NOT_APPLIED, heads.NOT_APPLIED, note, parts))
            session.ledger.reached(self._key, None)
            session.remember_error(outcome.error, call, is_tentative=True)
        else:
            # It stays begun. What encloses it must not replay this error and so hide the doubt.
            call.taint_ancestors()
            draft = call.draft(entries.ERROR, note, **parts)
            await store(lambda: session.log(call, draft))
            if isinstance(outcome.error, NotApplied):  # which the caller would take at its word
                effect = await self._own_record()
                reason = "began, and then a call inside it was not applied"
                raise effect.in_doubt(self._engine, session.name, reason) from outcome.error
        return outcome

    async def _own_record(self) -> Effect:
        effect = await self._driver.store(lambda: Effect.read(self._engine, self._key))
        assert effect is not None
        return effect

    def _folders_now(self) -> dict[str, Part]:
        try:
            return self._call.folders_now()
        except Error as error:
            if not self.has_run:
                raise
            warn(f"the folders of {self._call.spec.name!r} are not logged: {error}")
            return {}  # which is better than an effect in doubt

    def _record(
        self,
        entry_status: str,
        status: str,
        note: Note | None = None,
        parts: dict[str, Part] | None = None,
    ) -> None:
        """Write to the run's log and to the effect's own record, in one commit."""
        call, scope, note, parts = self._call, self._scope, note or {}, parts or {}
        reconciles = bool(call.spec.reconcile) and "lost" not in note
        own: dict[str, Any] = {"run": self._session.key, "reconciles": reconciles}
        own |= {"scope": [scope.spec.name, scope.ticket]} if scope else {}
        draft = call.draft(entry_status, note | own, **parts)
        is_open = status in (heads.BEGUN, heads.ENCLOSED)
        self._session.log(
            call,
            call.draft(entry_status, note, **parts, **self._folders_now()),
            effect_write(self._key, call.spec.name, self._clock, status, draft),
            is_progress=entry_status != entries.NOT_APPLIED,
            doubts=[self._key] if is_open else (),
            settles=() if is_open else [self._key],
        )
        self._clock += 1
