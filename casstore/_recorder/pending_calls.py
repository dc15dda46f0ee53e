"""The logged calls that a job's state does not reflect yet, and which it may still ask for."""

from collections.abc import Hashable, Iterable
from itertools import chain, groupby

from .._format.heads import Head
from .call import Call
from .log_reader import LogReader
from .mode import Mode
from .replay import Replay
from .slots import Slot

Ranges = list[tuple[int, int]]


class PendingCalls:
    """Not safe for threads; the session's lock guards it."""

    def __init__(self, log: LogReader, head: Head, mode: Mode, *, has_failed: bool) -> None:
        self._log = log
        self._head = head
        self._mode = mode
        self._has_failed = has_failed
        self._replay: Replay | None = None
        self._early_tickets: set[int] = set()
        # A call that met an unanswered question is to be made again, without paying again for the
        # calls inside it. These are the positions of its entries, by its signature.
        self._put_back: dict[Hashable, list[Ranges]] = {}
        self._retried: dict[int, Replay] = {}  # by its ticket, once it is made again
        self.has_resumed = False
        self.has_replayed = False

    @property
    def replay(self) -> Replay:
        if self._replay is None:
            self._replay = self._read([(1, self._head.last)] if self._head.last else [])
        return self._replay

    def replay_for(self, call: Call) -> Replay:
        return self._retried.get(call.outermost.ticket) or self.replay

    def resume(self, ranges: Ranges | None) -> None:
        """With None, the whole log stays pending."""
        if ranges is not None:
            self._replay, self._put_back = self._read(ranges), {}
        self.has_resumed = True

    def _read(self, ranges: Ranges) -> Replay:
        skip, replay_only = self._early_tickets, self._mode.replay_only
        return Replay(self._log, ranges, skip, has_failed=self._has_failed, replay_only=replay_only)

    def take(self, call: Call) -> Slot | None:
        if call.parent is not None:
            return self.replay_for(call).take(call)
        if waiting := self._put_back.get(call.signature):
            own = Replay(self._log, waiting.pop(0), has_failed=False, replay_only=False)
            if slot := own.take(call):
                self._retried[slot.ticket] = own
                return slot
        if self._mode.from_start:
            self.replay.retire_other_versions(call)
        slot = self.replay.take(call)
        self.has_replayed |= slot is not None
        return slot

    def begin(self, call: Call) -> None:
        call.early = not self.has_resumed
        if call.early and call.parent is None:
            self._early_tickets.add(call.ticket)

    def end(self, call: Call) -> None:
        if call.parent is None and call.waits_for:
            earlier = call.slot.positions if call.slot else []
            ranges = ranges_of([*earlier, *call.positions])
            self._put_back.setdefault(call.signature, []).append(ranges)

    def bounds(self) -> list[int]:
        """The first and last position of each stretch of them."""
        if self._replay is None:
            return [1, self._head.last] if self._head.attempt > 1 and self._head.last else []
        put_back = chain.from_iterable(chain.from_iterable(self._put_back.values()))
        return sorted(chain(self._replay.untaken_bounds(), *put_back))


def ranges_of(positions: Iterable[int]) -> Ranges:
    runs = groupby(enumerate(sorted(set(positions))), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1]) for run in (list(pairs) for _, pairs in runs)]
