"""From an effect's arguments to the key of its own record."""

import inspect

import ormsgpack

from .._call_drafts import hides_something
from .._errors import InvalidInput
from .._format.header import REDACTIONS
from .._format.tags import Tag
from .._values.comparable import Comparer
from .._values.encode import Encoder
from .call import Call
from .driving import Driver
from .fingerprints import fingerprint
from .identity import no_key
from .ledger import Effect
from .outcomes import miss
from .redacted_effects import key_before_redaction
from .session import Session
from .spec import call_beside

_OF_A_CLASS = {Tag.ENUM, Tag.NAMED_TUPLE, Tag.DATACLASS, Tag.PYDANTIC, Tag.ATTRS, Tag.REGISTERED}


async def identify_effect(session: Session, call: Call, driver: Driver) -> None:
    """Its id may come from what is not stored, so the arguments alone do not tell it apart."""
    business_id = _capture_id(call)
    digest, encoder = fingerprint(business_id), Encoder(ormsgpack.Fragment)
    data = encoder.encode(business_id)
    secret = "id" not in call.parts or any(map(hides_something, call.parts.values()))

    def find_key() -> bytes:
        create = not session.replay_only
        key = session.ledger.key_of(call.spec.name, digest, create=create, secret=secret)
        if key is None:
            raise miss(session, call)
        is_of_a_class = not encoder.tags.isdisjoint(_OF_A_CLASS)
        is_redacted = REDACTIONS in session.head.features
        if not (is_of_a_class or is_redacted) or Effect.read(session.engine, key):
            return key
        earlier = _key_before_code_changed(session, call.spec.name, data) if is_of_a_class else None
        return earlier or (is_redacted and key_before_redaction(session, call, data)) or key

    with session.busy():
        call.effect_key = await driver.store(find_key)


def _key_before_code_changed(session: Session, name: str, business_id: bytes) -> bytes | None:
    """An id's digest changes when its class moves or gains a field, yet it is the same effect."""
    comparer, unseal = Comparer("loose"), session.engine.guard.unseal or no_key
    known = session.ledger.loose_ids
    if name not in known:
        stored = (e for e in session.ledger.effects_named(name) if "id" in e.values)
        known[name] = {comparer.digest(e.values["id"], unseal): e.key for e in stored}
    return known[name].get(comparer.digest(business_id, unseal))


def _capture_id(call: Call) -> object:
    spec = call.spec
    assert spec.business_id is not None
    business_id = call_beside(spec.business_id, call.bound)
    if business_id is None:
        raise InvalidInput(f"the id function of {spec.name!r} returned None")
    part = call.part("id", business_id)
    if not _needs_ignored_arguments(call, business_id):
        call.parts["id"] = part
    return business_id


def _needs_ignored_arguments(call: Call, business_id: object) -> bool:
    """Then the id may hold one of them, and an ignored argument is never stored."""
    spec, arguments = call.spec, dict(call.bound.arguments)
    if not spec.ignore or spec.business_id is None:
        return False
    for name, parameter in spec.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            rest = arguments[name].items()
            arguments[name] = {k: v for k, v in rest if spec.ignore.isdisjoint((name, k))}
        elif name in spec.ignore:
            arguments[name] = () if parameter.kind is parameter.VAR_POSITIONAL else None
    blanked = inspect.BoundArguments(spec.signature, arguments)
    try:
        return bool(call_beside(spec.business_id, blanked) != business_id)
    except Exception:
        return True
