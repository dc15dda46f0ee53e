"""Finds a live call among the logged calls of its function that `redact` has marked."""

from contextlib import suppress
from functools import cached_property

from .._errors import EffectMismatch
from .._maintenance.redaction.replacement import Replacement
from .._values.decode import decode
from .._values.encode import memory_packer
from .._values.references import lower_reference
from .._values.tree import Unseal
from . import entries
from .call import Call
from .fingerprints import fingerprint
from .identity import Identifier
from .log_reader import LogReader
from .redacted import holds_marker, in_clear, marks_in, masked, replacements_in
from .slots import Slot
from .spec import Spec, call_beside, taken_by_name

# A check is short, so among very many other texts one would pass it by chance.
_MAX_FAILED_GUESSES = 16


class RedactedCandidates:
    def __init__(
        self, slots: list[Slot], spec: Spec, log: LogReader, identifier: Identifier, unseal: Unseal
    ) -> None:
        self._slots = slots
        self._spec = spec
        self._log = log
        self._identifier = identifier
        self._unseal = unseal
        self._marks = {m: check for slot in slots for m, check in marks_in(slot.note).items()}
        self._known: dict[str, Replacement] = {}  # the texts that have been recognised, by marker
        self._guesses_left = _MAX_FAILED_GUESSES

    def find(self, call: Call) -> Slot | None:
        if all(slot.is_taken for slot in self._slots) or "args" not in call.values:
            return None
        if call.spec.name == entries.AGENT_RUN:
            self._refuse_if_redacted(call)
            return None
        live = in_clear({"args": call.values["args"]}, self._unseal)
        if slot := self._first_like(masked(live, [*self._known.values()])):
            return slot
        if not self._guesses_left:
            return None
        stored = (self._arguments(slot)["args"] for slot in self._slots if not slot.is_taken)
        unknown = {m: check for m, check in self._marks.items() if m not in self._known}
        guessed = replacements_in(live["args"], stored, unknown) if unknown else []
        if slot := self._first_like(masked(live, [*self._known.values(), *guessed])):
            self._known |= {replacement.marker: replacement for replacement in guessed}
        else:
            self._guesses_left -= 1
        return slot

    def _refuse_if_redacted(self, call: Call) -> None:
        """Only a digest of the prompt is logged, and a new run would give its effects new ids."""
        assert call.spec.key is not None
        prompt = memory_packer(lower_reference)(call_beside(call.spec.key, call.bound))
        if holds_marker(prompt, self._marks):
            raise EffectMismatch(
                "this agent's prompt has been redacted, so it may be an unfinished run whose"
                " effects would repeat; give it the prompt that it had, or leave it out of the job"
            )

    def _first_like(self, values: dict[str, bytes]) -> Slot | None:
        alike = self._by_identity.get(self._identity(values), ())
        return next((slot for slot in alike if not slot.is_taken), None)

    @cached_property
    def _by_identity(self) -> dict[object, list[Slot]]:
        index: dict[object, list[Slot]] = {}
        for slot in self._slots:
            values = self._arguments(slot)
            # An effect's place has its key. Another call needs a marker to be told from others.
            if "effect" in slot.note or holds_marker(values["args"], self._marks):
                index.setdefault(self._identity(values), []).append(slot)
        return index

    def _arguments(self, slot: Slot) -> dict[str, bytes]:
        stored = self._log.values(slot.arguments, ["args"])
        return {"args": b"\x80"} | in_clear(stored, self._unseal)

    def _identity(self, values: dict[str, bytes]) -> object:
        """A stored key is a digest of the text, so it is worked out anew if the arguments do."""
        if key := self._spec.key:
            with suppress(Exception):  # the function was not written for these arguments
                arguments = decode(values["args"], self._unseal)
                if names := taken_by_name(key, arguments):
                    return fingerprint(key(**{name: arguments[name] for name in names}))
        return self._identifier.identity(values)
