"""The calls under way in a session, and what tells them apart from the others that it has made."""

import weakref
from collections.abc import Hashable
from contextlib import suppress

from .._errors import ContractViolation, InvalidInput
from .._values.comparable import Comparer
from .call import Call
from .identity import Identifier


class InFlight:
    """Not safe for threads; the session's lock guards it."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, list[Call]] = {}  # by signature
        self._abandoned: dict[Hashable, list[Call]] = {}
        self._functions: dict[str, object] = {}
        self._hidden: dict[Hashable, bytes] = {}
        self._receivers: dict[str, _Receivers] = {}
        self._comparer = Comparer("lenient")

    def check_distinct(self, call: Call) -> None:
        """Two different calls with one identity could get each other's results."""
        spec = call.spec
        if spec.derived_name and self._functions.setdefault(spec.name, spec.origin) != spec.origin:
            raise InvalidInput(f"two recorded functions are named {spec.name!r}; give one name=")
        if call.hidden is None:
            return
        stored = Identifier(spec, call.guard.unseal, self._comparer).identity(call.values)
        if self._hidden.setdefault((spec.name, spec.version, stored), call.hidden) != call.hidden:
            raise ContractViolation(
                f"two calls of {spec.name!r} differ only in what the contract drops; encrypt that"
                " argument, open the store with a key, or list the argument in ignore="
            )

    def add(self, call: Call) -> None:
        self._calls.setdefault(call.signature, []).append(call)
        if call.receiver is not None:
            receivers = self._receivers.setdefault(call.spec.name, _Receivers())
            if number := receivers.number(call.receiver):
                call.marks["receiver"] = number

    def remove(self, call: Call) -> bool:
        """False if it was not under way."""
        twins = self._calls.get(call.signature, [])
        if call not in twins:
            return False
        twins.remove(call)
        if not twins:
            del self._calls[call.signature]
        return True

    def calls(self) -> list[Call]:
        return [call for twins in self._calls.values() for call in twins]

    def unlogged_before(self, call: Call) -> list[Call]:
        """Its ancestors, and the calls like it or them that began earlier."""
        unlogged = []
        for own in (*call.ancestors(), call):
            twins = self._calls.get(own.signature, ())
            unlogged += [twin for twin in twins if twin.number <= own.number and twin is not call]
        return [twin for twin in unlogged if not twin.is_logged]

    def abandon(self, call: Call) -> None:
        if call.is_logged or call.slot:  # else it has no place in the log to hand on
            self._abandoned.setdefault(call.signature, []).append(call)

    def take_abandoned(self, call: Call) -> Call | None:
        if not (tries := self._abandoned.get(call.signature)):
            return None
        if len(tries) == 1:
            del self._abandoned[call.signature]
        return tries.pop(0)


class _Receivers:
    """Numbers objects from 0 as they first appear. They need not be hashable."""

    def __init__(self) -> None:
        self._count = 0
        self._known: dict[int, tuple[int, object]] = {}

    def number(self, receiver: object) -> int:
        known, address = self._known, id(receiver)
        if address not in known:
            holder = receiver  # its id must not pass to another object while it has a number
            with suppress(TypeError):
                holder = weakref.ref(receiver, lambda _: known.pop(address, None))
            known[address] = self._count, holder
            self._count += 1
        return known[address][0]
