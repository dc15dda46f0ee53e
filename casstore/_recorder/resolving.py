"""Settles an effect in doubt on a person's word."""

from contextlib import suppress
from typing import Any

from .._call_drafts import call_draft, call_part
from .._engine import Engine
from .._errors import InvalidInput, NotFound, RunLocked
from .._format import heads
from .._format.heads import Head
from .._log.doubt_pages import has_pages
from .._log.notes import Note
from .._log.operations import Draft, Write
from .._maintenance.listing import open_doubts
from .._values.diff import ABSENT
from . import entries
from .corrections import correction, holding
from .effect_lookup import open_effects_called
from .ledger import UNDER_WAY, Effect, effect_write, family_effects
from .lost_effects import ALL_THE_REST, is_unsure, rest_not_applied
from .session import Session
from .timeline import Timeline

_MIN_TOKEN_DIGITS = 8


def effects_in_doubt(engine: Engine, head: Head) -> list[Effect]:
    return [effect for key in open_doubts(engine, head) if (effect := Effect.read(engine, key))]


def resolve(engine: Engine, run: str, wanted: str, result: Any) -> str:
    """`wanted` is the id of its call, its label, or enough of that to tell. Returns the label.

    A `result` of ABSENT says that the effect was not applied.
    """
    if _settles_the_rest(engine, heads.run_key(run), wanted, result):
        return wanted
    with holding(engine, run) as key:
        effect, draft, settled = _verdict(engine, key, wanted, result)
        engine.log.append(correction(key, [draft], [effect.key]), settled)
        return effect.label


def resolve_in(session: Session, wanted: str, result: Any) -> str:
    """For a job that has caught `InDoubt`, and found out for itself."""
    if _settles_the_rest(session.engine, session.key, wanted, result):
        return wanted
    effect, draft, settled = _verdict(session.engine, session.key, wanted, result)
    if session.effect_locks.is_taken(effect.key):
        raise RunLocked(f"the effect {effect.label!r} is under way in this recording")
    session.write([draft], settled, settles=[effect.key])
    session.ledger.reached(effect.key, None)
    return effect.label


def _settles_the_rest(engine: Engine, key: bytes, wanted: str, result: Any) -> bool:
    """After a salvage, a person can say that no effect without a record has run."""
    if wanted != ALL_THE_REST:
        return False
    family = engine.log.view(key).read_head().family
    if not is_unsure(engine, family):
        return False
    if result is not ABSENT:
        raise InvalidInput(f"{wanted!r} can only be settled as not applied; name the effect")
    engine.log.append(rest_not_applied(family))
    return True


def _verdict(engine: Engine, key: bytes, wanted: str, result: Any) -> tuple[Effect, Draft, Write]:
    """The effect, the entry for the run's log, and the write to the effect's own record."""
    head, applied = engine.log.view(key).read_head(), result is not ABSENT
    effect = _find(engine, head, wanted, applied)
    if effect.is_running_elsewhere(engine, key):
        raise RunLocked(f"the effect {effect.label!r} is under way in a fork of run {head.name!r}")
    if engine.backend.held(effect.key):
        raise RunLocked(f"the effect {effect.label!r} {UNDER_WAY}")
    guard, name = engine.guard.under(head.contract or effect.head.contract), effect.head.name
    parts = effect.parts()
    if applied:
        parts["result"] = call_part(guard, effect.note, "result", result)
        if parts["result"].drops:
            raise InvalidInput("the run's contract drops part of this result; leave that out")
    status = entries.OK if applied else entries.NOT_APPLIED
    note: Note = {"call": name, "type": entries.EFFECT, "status": status, "effect": effect.key}
    note |= {k: effect.note[k] for k in ("awaited", "lane", "redacted") if k in effect.note}
    note |= {"lost": True} if "lost" in effect.note and "args" not in parts else {}
    draft = call_draft(guard, note | {"run": key}, parts)
    outcome = heads.APPLIED if applied else heads.NOT_APPLIED
    return effect, draft, effect_write(effect.key, name, effect.head.clock, outcome, draft)


def _find(engine: Engine, head: Head, wanted: str, applied: bool) -> Effect:
    if has_pages(head) and len(found := open_effects_called(engine, head, wanted)) == 1:
        return found[0]
    doubts = effects_in_doubt(engine, head)
    found = [effect for effect in doubts if _answers_to(effect, wanted)]
    if not found:
        with suppress(NotFound):  # it is no call's id either
            note = Timeline(engine, heads.run_key(head.name)).call(wanted).record.note
            found = [effect for effect in doubts if effect.key == note.get("effect")]
    if not found and applied:
        # One whose result was not stored whole can be given a result too.
        others = family_effects(engine, head.family)
        found = [e for e in others if e.note.get("partial") and _answers_to(e, wanted)]
    if len(found) == 1:
        return found[0]
    if found:
        raise InvalidInput(f"{wanted!r} could mean any of {_listed(found)}")
    there = f"; these are: {_listed(doubts)}" if doubts else ""
    raise NotFound(f"no effect {wanted!r} of run {head.name!r} is in doubt{there}")


def _answers_to(effect: Effect, wanted: str) -> bool:
    if wanted in (effect.label, effect.business_id, effect.head.name):
        return True
    return len(wanted) >= _MIN_TOKEN_DIGITS and effect.token.startswith(wanted)


def _listed(effects: list[Effect]) -> str:
    return ", ".join(f"{effect.label} ({effect.token[:12]})" for effect in effects)
