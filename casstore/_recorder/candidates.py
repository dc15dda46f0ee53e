"""Finds a live call among the logged calls of its function."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain

from .._call_drafts import stored_key
from .._values.comparable import Comparer
from .._values.decode import decode
from . import entries
from .call import Call
from .fingerprints import fingerprint
from .identity import Identifier, Identity, no_key
from .log_reader import LogReader
from .redacted_candidates import RedactedCandidates
from .slots import IDENTIFYING, Slot, Spelling
from .spec import Spec, taken_by_name


class _Index(dict[Hashable, deque[Slot]]):
    def __init__(self, pairs: Iterable[tuple[Hashable, Slot]]) -> None:
        for identity, slot in pairs:
            self.setdefault(identity, deque()).append(slot)

    def first(self, identity: Hashable) -> Slot | None:
        return _first(self.get(identity, deque()))


def _first(queue: deque[Slot]) -> Slot | None:
    while queue and queue[0].is_taken:
        queue.popleft()
    return queue[0] if queue else None


class Candidates:
    """Arguments are read only once a call comes out of order, or is spelled another way."""

    def __init__(self, slots: list[Slot], spec: Spec, log: LogReader) -> None:
        self._queue = deque(slots)
        self._marked = [slot for slot in slots if entries.REDACTED in slot.note]
        self._spec = spec
        self._log = log
        self._unseal = log.guard.unseal or no_key
        self._exact: dict[Identity, _Index] = {}
        # The numbers of the receivers that have made each call, in the log and in this attempt.
        self._logged_receivers: dict[Spelling, set[int]] = {}
        self._live_receivers: dict[Spelling, int] = {}
        for slot in slots:
            if slot.has_result:
                number = slot.note.get("receiver", 0)
                self._logged_receivers.setdefault(slot.spelling, set()).add(number)

    def untaken(self) -> Iterator[Slot]:
        return (slot for slot in self._queue if not slot.is_taken)

    def find(self, call: Call) -> Slot | None:
        """The earliest one like `call` that has not been asked for."""
        first = self._first_alike(call) or (self._redacted.find(call) if self._marked else None)
        if first is None or call.choose is None:
            return first
        twins = (s for s in self.untaken() if s is not first and s.spelling == first.spelling)
        return call.choose(call, chain([first], twins))

    def _first_alike(self, call: Call) -> Slot | None:
        first = _first(self._queue)
        is_key_withheld = call.key and "key" not in call.values
        if first is None or (first.spelling == call.spelling and not is_key_withheld):
            return first
        if call.key is None:
            return self._by_arguments(call, self._all)
        return self._by_key.first(call.key) or self._by_arguments(call, self._without_key)

    def is_guess(self, call: Call) -> bool:
        """Whether several objects make this call, and nothing stored tells them apart."""
        if call.receiver is None or call.spelling not in self._logged_receivers:
            return False
        ours = call.marks.get("receiver", 0)
        is_second = self._live_receivers.setdefault(call.spelling, ours) != ours
        return is_second or len(self._logged_receivers[call.spelling]) > 1

    def _by_arguments(self, call: Call, index: _Index) -> Slot | None:
        if not index:
            return None
        identity = self.identifier.identity(call.values)
        if index.first(identity) is None:  # its receiver may have been left out then
            identity = frozenset(p for p in identity if p[0] != self._spec.receiver_name)
        first = index.first(identity)
        if first is None or len(index[identity]) == 1:
            return first
        # What looks like a cache may be what tells two calls apart.
        if identity not in self._exact:
            self._exact[identity] = self._index(self._strict, index[identity])
        return self._exact[identity].first(self._strict.identity(call.values)) or first

    @cached_property
    def identifier(self) -> Identifier:
        return Identifier(self._spec, self._unseal, Comparer("lenient"))

    @cached_property
    def _redacted(self) -> RedactedCandidates:
        log, unseal = self._log, self._unseal
        return RedactedCandidates(self._marked, self._spec, log, self.identifier, unseal)

    @cached_property
    def _strict(self) -> Identifier:
        return Identifier(self._spec, self._unseal, Comparer("strict"))

    def _index(self, identifier: Identifier, slots: Iterable[Slot]) -> _Index:
        load = self._log.values
        return _Index((identifier.identity(load(s.arguments, IDENTIFYING)), s) for s in slots)

    @cached_property
    def _all(self) -> _Index:
        return self._index(self.identifier, self.untaken())

    @cached_property
    def _without_key(self) -> _Index:
        return self._index(self.identifier, (s for s in self._by_key.get(None, ())))

    @cached_property
    def _by_key(self) -> _Index:
        return _Index((self._key_of(slot), slot) for slot in self.untaken())

    def _key_of(self, slot: Slot) -> bytes | None:
        """A call that was logged with no key gets one from its arguments, if they are enough."""
        if data := self._log.values(slot.arguments, ["key"]).get("key"):
            return stored_key(decode(data, self._unseal))
        key, data = self._spec.key, self._log.values(slot.arguments, ["args"]).get("args")
        if key is not None and data is not None:
            with suppress(Exception):  # the function was not written for these older arguments
                arguments = decode(data, self._unseal)
                names = taken_by_name(key, arguments)
                if names is not None:
                    return fingerprint(key(**{name: arguments[name] for name in names}))
        return None
