"""The calls that a run made after its boundary, waiting to be asked for again."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import chain

from . import raised
from .call import Call
from .candidates import Candidates
from .log_reader import LogReader
from .slots import Place, Slot, read_slots, superseded, version_key


class Replay:
    """Not safe for threads; the session's lock guards it."""

    def __init__(
        self,
        log: LogReader,
        ranges: Iterable[tuple[int, int]],
        skip: Collection[int] = (),
        *,
        has_failed: bool,
        replay_only: bool,
    ) -> None:
        """`ranges` are of positions, and `skip` has the tickets of calls that are accounted for."""
        self._log = log
        ranges = list(ranges)
        records = chain.from_iterable(log.scan(low, high) for low, high in ranges)
        slots = read_slots(records, has_failed=has_failed)
        self.outermost = [slot for slot in slots.values() if slot.within not in slots]
        self._unaccounted = {slot.ticket for slot in self.outermost}
        self._positions = sorted(at for slot in self.outermost for at in slot.positions)
        # Runs of indexes into `_positions` whose calls have not been asked for.
        self._untaken: list[tuple[int, int]] = []
        for low, high in ranges:
            first, end = bisect_left(self._positions, low), bisect_right(self._positions, high)
            if first < end:
                self._untaken.append((first, end - 1))
        self.awaited: set[int] = set()  # the tickets of the calls that have not been asked for
        self._slots: dict[Place, list[Slot]] = {}
        self._candidates: dict[Place, Candidates] = {}
        # An outcome that cannot be replayed waits behind the retry that succeeded.
        behind = superseded(self.outermost)
        behind |= {s for s in slots.values() if s.is_void and (s.retry or not replay_only)}
        for slot in sorted(slots.values(), key=behind.__contains__):
            if slot.ticket in skip or slot.place is None:
                self._account_for(slot)
            else:
                self._slots.setdefault(slot.place, []).append(slot)
                self.awaited.add(slot.ticket)

    def candidates(self, call: Call) -> Candidates | None:
        """None if the log has no call of this function from the same caller."""
        place = call.place
        if place in self._slots:
            slots = self._slots.pop(place)
            transient = raised.CONTROL_FLOW.union(raised.names_of(call.spec.transient))
            for slot in slots:  # they were logged before the tool called their errors transient
                if not (slot.applied or transient.isdisjoint(slot.note.get("raised", ()))):
                    self._take(slot)
            self._candidates[place] = Candidates(slots, call.spec, self._log)
        return self._candidates.get(place)

    def take(self, call: Call) -> Slot | None:
        """The earliest call like this one that has not been asked for."""
        candidates = self.candidates(call)
        slot = candidates.find(call) if candidates else None
        if slot is not None:
            self._take(slot)
        return slot

    def retire_other_versions(self, call: Call) -> None:
        """No resume will ask for them, and to list each as open would bloat every later step."""
        twins = self._by_likeness.get((call.spec.name, call.spelling), {})
        for version, slots in twins.items():
            if version != call.place.version and slots:
                self._account_for(slots.popleft())

    @cached_property
    def _by_likeness(self) -> dict[object, dict[object, deque[Slot]]]:
        found: dict[object, dict[object, deque[Slot]]] = {}
        for slot in self.outermost:
            by_version = found.setdefault(slot.likeness, {})
            by_version.setdefault(version_key(slot.note.get("version")), deque()).append(slot)
        return found

    def _take(self, slot: Slot) -> None:
        slot.is_taken = True
        self.awaited.remove(slot.ticket)
        self._account_for(slot)

    def _account_for(self, slot: Slot) -> None:
        if slot.ticket not in self._unaccounted:
            return
        self._unaccounted.remove(slot.ticket)
        for position in slot.positions:
            index = bisect_left(self._positions, position)
            at = bisect_right(self._untaken, (index, len(self._positions))) - 1
            first, last = self._untaken[at]
            halves = (first, index - 1), (index + 1, last)
            self._untaken[at : at + 1] = [half for half in halves if half[0] <= half[1]]

    def untaken_bounds(self) -> list[int]:
        return [self._positions[index] for run in self._untaken for index in run]
