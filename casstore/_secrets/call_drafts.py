"""Drafts for the recorder's entries, whose parts pass the contract at different moments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._chain.notes import Note, read_note
from .._chain.writer import Draft
from .._format.tags import Tag
from .._values.references import lower_reference
from .._values.secret import Secret
from .._values.tree import Unpacker
from .guard import Guard


class Part(NamedTuple):
    """A call's arguments, result, error or business id, as stored."""

    data: bytes | None  # None if it was dropped whole
    drops: list[str]


def call_part(guard: Guard, call: str, field: str, value: Any) -> Part:
    extra = lower_reference if field == "args" else None
    draft = guard.draft({field: value}, {"call": call}, is_step=False, extra=extra)
    drops = [] if draft.complete else read_note(draft.note)["dropped"]
    return Part(bytes(draft.values[field]) if draft.values else None, drops)


def key_part(guard: Guard, call: str, digest: bytes, args: Part | None) -> Part | None:
    """None if the digest of a tool's key would let a dropped argument be guessed."""
    if guard.sealer:
        return call_part(guard, call, "key", Secret(digest))
    return None if args is None or args.drops else call_part(guard, call, "key", digest)


def stored_key(value: bytes | Secret[bytes]) -> bytes:
    return value.get_secret_value() if isinstance(value, Secret) else value


def call_draft(guard: Guard, note: Note, parts: Mapping[str, Part]) -> Draft:
    parts = dict(parts)
    if "id" in parts and hides_something(parts["args"]):
        del parts["id"]  # it is made from the arguments, so it may hold what they hide
    if drops := [rule for part in parts.values() for rule in part.drops]:
        note = {**note, "dropped": sorted({*drops, *note.get("dropped", ())})}
    if "result" in parts and parts["result"].drops:
        note = {**note, "partial": True}
    values = {field: part.data for field, part in parts.items() if part.data is not None}
    return guard.draft({}, note, is_step=False)._replace(values=values)


def salt_draft(guard: Guard, salt: bytes) -> Draft:
    """Sealed if it can be, so that a token does not let a business id be guessed."""
    value = Secret(salt) if guard.sealer else salt
    return guard.under(b"").draft({"salt": value}, {}, is_step=True)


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
