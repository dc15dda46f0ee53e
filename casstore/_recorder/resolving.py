"""Settles an effect in doubt on a person's word."""

from typing import Any

from .._call_drafts import Part, call_draft, call_part
from .._engine import Engine
from .._errors import InvalidInput, NotFound, RunLocked
from .._format import heads
from .._format.heads import Head
from .._log.operations import Write
from .._maintenance.listing import open_doubts
from .._maintenance.whole_run import effect_keys
from . import entries
from .ledger import Effect, effect_write

_MIN_TOKEN_DIGITS = 8


def effects_in_doubt(engine: Engine, head: Head) -> list[Effect]:
    return [effect for key in open_doubts(engine, head) if (effect := Effect.read(engine, key))]


def resolve(engine: Engine, run: str, wanted: str, *, applied: bool, result: Any = None) -> str:
    """`wanted` is the effect's label, or enough of it to tell. Returns the label."""
    key = heads.run_key(run)
    engine.log.view(key).read_head()
    release = engine.log.hold(key, run)
    try:
        head = engine.log.view(key).read_head()
        effect = _find(engine, head, wanted, applied)
        if effect.is_running_elsewhere(engine, key):
            raise RunLocked(f"the effect {effect.label!r} is under way in a fork of run {run!r}")
        guard, name = engine.guard.under(head.contract or effect.head.contract), effect.head.name
        kept = effect.values.keys() & {"args", "id"}
        parts = {
            f: Part(bytes(effect.values[f]), [], frozenset(effect.head.features))
            for f in sorted(kept)
        }
        if applied:
            parts["result"] = call_part(guard, name, "result", result)
            if parts["result"].drops:
                raise InvalidInput("the run's contract drops part of this result; leave that out")
        status = entries.OK if applied else entries.NOT_APPLIED
        note = {"call": name, "type": entries.EFFECT, "status": status, "effect": effect.key}
        note |= {"awaited": effect.note["awaited"]} if "awaited" in effect.note else {}
        draft = call_draft(guard, note | {"run": key}, parts)
        # The claim fences a holder whose lease has lapsed.
        own = Write(key, [draft], claims=True, settles=[effect.key])
        outcome = heads.APPLIED if applied else heads.NOT_APPLIED
        engine.log.append(
            own._replace(status=heads.FAILED, only_from=heads.RUNNING),
            effect_write(effect.key, name, effect.head.clock, outcome, draft),
        )
        return effect.label
    finally:
        release()


def _find(engine: Engine, head: Head, wanted: str, applied: bool) -> Effect:
    doubts = effects_in_doubt(engine, head)
    found = [effect for effect in doubts if _answers_to(effect, wanted)]
    if not found and applied:
        # One whose result was not stored whole can be given a result too.
        salt = heads.effect_key(head.family, b"")
        keys = (key for key in effect_keys(engine.backend, head.family) if key != salt)
        others = filter(None, (Effect.read(engine, key) for key in keys))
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
