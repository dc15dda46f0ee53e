"""Tells the errors that a job built on, which replay, from those that it gave up on.

An error is logged as tentative. A result, an effect or a snapshot builds on it if it began later,
in code that can have seen the error: not in a task or map item that ran beside the failed one.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain, islice
from threading import get_ident
from typing import Any, NamedTuple

from .._log.notes import Note
from . import entries
from .batches import Batch, Batches, running_frames
from .call import Call
from .raised import causes
from .safe_point import current_task

_REMEMBERED = 256  # each keeps its traceback alive
_TRACED = 16  # the latest errors, whose tracebacks each new call looks at


@dataclass(eq=False)
class _Tentative:
    verdict: Note  # the entry which says that the job built on it
    inner: "list[_Tentative]"  # the errors of the calls that its call made
    earlier: "_Tentative | None"  # the one before it in the same task or thread
    shared_at: int | None = None  # how many calls had begun when all code could see it


class _Failure(NamedTuple):
    error: BaseException
    call: Call
    calls_begun: int  # by the time that it was raised
    tentative: _Tentative | None


@dataclass
class _Running:
    """The calls and maps under way that one caller began."""

    calls: set[object] = field(default_factory=set)
    maps: set[object] = field(default_factory=set)
    held: list[_Tentative] = field(default_factory=list)  # errors to share once none is


_latest: ContextVar[_Tentative | None] = ContextVar("casstore_error", default=None)


class Failures:
    """Not safe for threads; the session's lock guards it."""

    def __init__(self) -> None:
        self.calls_begun = 0
        self.agent_runs: list[Any] = []  # those that failed, until a retry takes over their ids
        self._failures: deque[_Failure] = deque(maxlen=_REMEMBERED)
        self._joined: list[BaseException] = []
        self._open: dict[_Tentative, None] = {}  # those that nothing has built on
        self._shared: deque[_Tentative] = deque()
        self._running: dict[int | None, _Running] = {}
        self._thread = get_ident()  # the recording's own
        self._from_threads: list[_Tentative] = []
        self._batches = Batches()
        self._batched: dict[Batch, list[_Tentative]] = {}
        self._inside: dict[int | None, list[_Tentative]] = {}  # by the caller's ticket
        self._seen: dict[Call, list[_Tentative]] = {}

    def add(self, error: BaseException, call: Call, *, is_tentative: bool) -> None:
        tentative = None
        if is_tentative:
            # The first release passes over a placeholder, and replays the error as it should.
            verdict = call.note(entries.BEGUN) | {"placeholder": True, "built_on": True}
            earlier = _latest.get()
            earlier = earlier if earlier in self._open else None
            tentative = _Tentative(verdict, self._inside.pop(call.ticket, []), earlier)
            _latest.set(tentative)
            self._open[tentative] = None
            if call.within is not None:
                self._inside.setdefault(call.within, []).append(tentative)
            running = self._running[call.within]
            if not running.maps and (batch := self._batches.current()):
                self._batched.setdefault(batch, []).append(tentative)
            elif running.maps or current_task() or get_ident() == self._thread:
                running.held.append(tentative)
            else:  # the thread's siblings may be yet to start, as behind a semaphore
                self._from_threads.append(tentative)
        self._failures.append(_Failure(error, call, self.calls_begun, tentative))

    def forget_errors(self) -> None:
        """Lets go of their tracebacks."""
        self._failures.clear()
        self._joined = []

    def join(self, errors: list[BaseException]) -> None:
        """The first is about to be raised on behalf of them all."""
        self._joined = errors

    def begin_map(self, within: int | None, work: object) -> None:
        self._running.setdefault(within, _Running()).maps.add(work)

    def leave(self, within: int | None, work: object) -> None:
        """A call or a map has ended. This is safe to repeat."""
        if running := self._running.get(within):
            running.calls.discard(work)
            running.maps.discard(work)
            if not (running.calls or running.maps):
                self._share(self._running.pop(within).held)

    def begin(self, call: Call) -> None:
        if self._open:
            self._seen[call] = self._seen_here(is_effect=bool(call.effect_key))
        self.calls_begun += 1
        call.number = self.calls_begun
        self._running.setdefault(call.within, _Running()).calls.add(call)

    def end(self, call: Call) -> None:
        self._seen.pop(call, None)
        self._inside.pop(call.ticket, None)
        self.leave(call.within, call)

    def _share(self, tentatives: Iterable[_Tentative]) -> None:
        for tentative in tentatives:
            tentative.shared_at = self.calls_begun
            self._shared.append(tentative)

    def _seen_here(self, *, is_effect: bool) -> list[_Tentative]:
        """The errors that this code may have seen, besides those that all code may have."""
        for batch in [batch for batch in self._batched if batch.is_over]:
            self._share(self._batched.pop(batch))
        if self._from_threads and get_ident() == self._thread and not self._batches.current():
            self._share(self._from_threads)
            self._from_threads = []
        frames = running_frames()
        seen = [_latest.get()] + [
            tentative
            for error, _, _, tentative in islice(reversed(self._failures), _TRACED)
            if error.__traceback__ and error.__traceback__.tb_frame in frames  # it was caught here
        ]
        if is_effect:  # a resume must come to it again, so it gets the benefit of any doubt
            held = (r.held for r in self._running.values() if not r.maps)
            batched = (errors for batch, errors in self._batched.items() if not batch.is_certain)
            seen += chain(*held, *batched, self._from_threads)
        return [tentative for tentative in seen if tentative is not None]

    def built_on_by(self, call: Call) -> list[Note]:
        """The verdicts to log with its result, or with an effect's intent."""
        seen = self._seen.pop(call, []) + self._inside.pop(call.ticket, [])
        return self._settle(seen, call.number)

    def built_on_by_snapshot(self) -> list[Note]:
        seen = self._seen_here(is_effect=False) if self._open else []
        return self._settle(seen, self.calls_begun + 1)

    def built_on_by_all(self) -> list[Note]:
        return self._settle(list(self._open), self.calls_begun + 1)

    def _settle(self, seen: list[_Tentative], number: int) -> list[Note]:
        while self._shared and (self._shared[0].shared_at or 0) < number:
            seen.append(self._shared.popleft())
        return [tentative.verdict for tentative in self._close(seen)]

    def _close(self, pending: list[_Tentative]) -> Iterator[_Tentative]:
        while pending:
            tentative = pending.pop()
            if tentative in self._open:
                del self._open[tentative]
                pending += filter(None, [*tentative.inner, tentative.earlier])
                tentative.earlier = None
                yield tentative

    def ending_the_run(self, fatal: BaseException) -> list[Call]:
        """The calls that must run again, although their entries say that they replay."""
        given_up = (f.call for f in self._failures if f.tentative in self._open)
        calls = [*self._behind(fatal), *(call for call in given_up if call.has_applied_effects)]
        return list(dict.fromkeys(calls))

    def _behind(self, fatal: BaseException) -> list[Call]:
        behind = {id(cause): is_certain for cause, is_certain in causes(fatal)}
        if self._joined and id(self._joined[0]) in behind:
            for error in self._joined[1:]:
                behind |= {id(cause): is_certain for cause, is_certain in causes(error)}
        failures = list(self._failures)
        involved = [failure for failure in failures if id(failure.error) in behind]
        ended = [failure for failure in involved if behind[id(failure.error)]]
        # An error that is only the context of the fatal one counts if nothing ran in between.
        ended = ended or [f for f in involved if f.calls_begun == self.calls_begun]
        if not ended:
            return []
        outer = {failure.call for failure in ended}
        inner = [f.call for f in involved if outer.intersection(f.call.ancestors())]
        # Calls that ran beside a fatal one, and failed after it, had no chance to be caught.
        later = failures[failures.index(ended[0]) :]
        beside = [f.call for f in later if f.call.number <= ended[0].calls_begun]
        return [*(failure.call for failure in ended), *inner, *beside]
