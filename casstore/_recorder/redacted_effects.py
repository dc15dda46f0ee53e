"""Finds the record of an effect whose id the job now spells with a redaction's marker."""

from .._errors import EffectMismatch
from .._values.comparable import Comparer
from .._values.tree import Unseal
from . import entries
from .call import Call
from .identity import changed_arguments, no_key
from .ledger import Effect
from .redacted import holds_marker, in_clear, marks_in, masked_alike
from .session import Session


def key_before_redaction(session: Session, call: Call, business_id: bytes) -> bytes | None:
    """None if it is a new effect. An agent's ids come from its run, and hold no text."""
    name, unseal = call.spec.name, session.engine.guard.unseal or no_key
    if call.spec.is_agent_call:
        return None
    if name not in session.ledger.redacted:
        named = session.ledger.effects_named(name)
        session.ledger.redacted[name] = [e for e in named if entries.REDACTED in e.note]
    if not session.ledger.redacted[name]:
        return None
    live = business_id + in_clear(call.values, unseal).get("args", b"")
    suspects = [e for e in session.ledger.redacted[name] if holds_marker(live, marks_in(e.note))]
    for effect in suspects:
        if _is_same(effect, call, business_id, unseal):
            call.marks[entries.REDACTED] = effect.note[entries.REDACTED]
            return effect.key
    with session.lock:
        pending = session.pending.replay.awaited if suspects else ()
        unmet = [e for e in suspects if e.note.get("ticket") in pending]
    if unmet := [effect for effect in unmet if effect.key not in session.ledger.met]:
        raise EffectMismatch(
            f"this call of {name!r} may be the effect {unmet[0].label!r}, with an id that was"
            " computed from a text which has since been redacted; leave it out of the job"
        )
    return None


def _is_same(effect: Effect, call: Call, business_id: bytes, unseal: Unseal) -> bool:
    """A stored id with no marker in it may have been computed from the text."""
    stored_id = effect.values.get("id")
    if stored_id and holds_marker(stored_id, marks := marks_in(effect.note)):
        ids = masked_alike({"args": business_id}, {"args": stored_id}, marks, unseal)
        ours, theirs = (Comparer("loose").digest(each["args"], unseal) for each in ids)
        return ours == theirs
    return not changed_arguments(call.spec, unseal, call.values, effect.values, effect.note)
