"""Drafts for the recorder's entries, whose parts pass the contract at different moments."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ._errors import ContractViolation, Corrupt, MissingKey
from ._format.header import FORGOTTEN_CALLS, NEWER_CALLS, QUESTIONS, REDACTIONS, TASK_CALLS
from ._format.tags import Tag
from ._guard import Guard
from ._log.notes import Note
from ._log.operations import Draft, Files
from ._values.references import lower_reference
from ._values.secret import Secret
from ._values.tree import Unpacker, expect

SALT_BYTES = 32


class Part(NamedTuple):
    """A call's arguments, result, error or business id, as stored."""

    data: bytes | None  # None if it was dropped whole
    drops: list[str]
    features: frozenset[str] = frozenset()
    files: Sequence[Files] = ()


def call_part(guard: Guard, note: Note, field: str, value: Any) -> Part:
    """`note` is that of one of the call's entries."""
    extra = lower_reference if field == "args" else None
    place: Note = {key: note[key] for key in ("call", "lane") if key in note}
    draft = guard.draft({field: value}, place, is_step=False, extra=extra)
    data = bytes(draft.values[field]) if draft.values else None
    return Part(data, draft.note.get("dropped", []), draft.features, draft.files)


def key_part(guard: Guard, digest: bytes, args: Part | None) -> Part | None:
    """None if the digest of a tool's key would let a dropped argument be guessed."""
    if not guard.sealer and (args is None or args.drops):
        return None
    return call_part(guard, {"call": ""}, "key", Secret(digest) if guard.sealer else digest)


def stored_key(value: object) -> bytes:
    return expect(bytes, value.get_secret_value() if isinstance(value, Secret) else value)


def call_draft(guard: Guard, note: Note, parts: Mapping[str, Part]) -> Draft:
    parts = dict(parts)
    if "id" in parts and ("args" not in parts or hides_something(parts["args"])):
        del parts["id"]  # it is made from the arguments, so it may hold what they hide
    if drops := [rule for part in parts.values() for rule in part.drops]:
        note = {**note, "dropped": sorted({*drops, *note.get("dropped", ())})}
    if "result" in parts and parts["result"].drops:
        note = {**note, "partial": True}
    values = {field: part.data for field, part in parts.items() if part.data is not None}
    features = frozenset[str]().union(*(part.features for part in parts.values()))
    if "key" in values or "stream" in note or note.get("awaited"):
        features |= {NEWER_CALLS}
    if "lane" in note:
        features |= {TASK_CALLS}
    if "redacted" in note:
        features |= {REDACTIONS}
    if "forgets" in note:
        features |= {FORGOTTEN_CALLS}
    if note.get("type") == "question":
        features |= {QUESTIONS}
    files = [each for part in parts.values() for each in part.files]
    contract = guard.contract._encoded
    return Draft(values, note, contract, is_step=False, features=features, files=files)


def failure_draft(guard: Guard, note: Note, values: Mapping[str, Any]) -> Draft:
    """A message may quote anything that a contract hides, so only its own rule allows it."""
    contract, values, parts = guard.contract, dict(values), {}
    if contract.allow is not None:
        if not any(rule.partition(".")[0] == note["call"] for rule in contract.allow):
            values.pop("error", None)
    elif contract._encoded and type(values.get("error")) is str:
        values["error"] = Secret(values["error"])
    for field, value in values.items():
        with suppress(ContractViolation, MissingKey):  # the rest is still worth keeping
            parts[field] = call_part(guard, note, field, value)
    return call_draft(guard, note, parts)


def salt_draft(guard: Guard, salt: bytes) -> Draft:
    """Sealed if it can be, so that a token does not let a business id be guessed."""
    value = Secret(salt) if guard.sealer else salt
    return guard.under(b"").draft({"salt": value}, {}, is_step=True)


def stored_salt(value: object) -> bytes:
    if len(salt := stored_key(value)) != SALT_BYTES:
        raise Corrupt("the salt of a run's effects is malformed")
    return salt


def hides_something(part: Part) -> bool:
    return bool(part.drops) or part.data is None or _has_sealed(part.data)


def _has_sealed(data: bytes | bytearray) -> bool:
    finder = _SealFinder()
    finder.unpack(data)
    return finder.found


class _SealFinder(Unpacker):
    found = False

    def build(self, tag: int, payload: Any) -> Any:
        self.found |= tag == Tag.SEALED
