"""One holder's time with a run: the lock, the replay, and every write that it makes."""

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from .._chain.notes import Note, unapplied_ranges
from .._chain.writer import Append, Draft, Written, now
from .._engine import Engine, check_kind
from .._errors import ContractViolation, Error, InvalidInput, RunLocked
from .._format import heads, positions
from .._format.heads import Head, new_head
from . import entries
from .call import Call
from .failures import Failures
from .ledger import Effect, Ledger
from .quiet import Activity
from .replay import Replay
from .turns import Turns

_TICKET_BITS = 32  # a ticket is the attempt's number, then a count
_MAX_OPEN_BOUNDS = 20_000  # past this, listing the calls still to replay would bloat each step
_UNSAFE = {"unsafe": True}


class Session:
    def __init__(self, engine: Engine, name: str, *, replay_only: bool) -> None:
        self.engine = engine
        self.name = name
        self.key = heads.run_key(name)
        self.replay_only = replay_only
        self.pid = os.getpid()
        self.is_open = False
        self.lock = threading.RLock()
        self.head = Head(name)  # as it was when the session began
        self._release: Callable[[], None] = lambda: None
        self._last = 0  # the position of the last record
        self._activity = Activity()
        self._replay: Replay | None = None
        self._has_resumed = False
        self._latest_is_ahead = False  # it may reflect calls that are still to be replayed
        self._early_tickets: set[int] = set()
        self._in_flight: dict[tuple[int | None, bytes], list[Call]] = {}
        self._functions: dict[str, object] = {}
        self._hidden: dict[bytes, bytes] = {}
        self._calls = 0
        self._map_has_failed = False  # since the last safe snapshot
        self.turns = Turns()
        self.failures = Failures()

    def open(self) -> None:
        if self.replay_only:
            self.head = self.engine.reader(self.key).read_head()
            check_kind(self.head, heads.SNAPSHOTS)
        else:
            self._release = take_hold(self.engine, self.key, self.name)
        try:
            if not self.replay_only:
                self.engine.writer.write(Append(self.key, self._claim))
            self.ledger = Ledger(self.engine, self.key, self.head)
        except BaseException:
            self._release()
            raise
        self._last, self.is_open = self.head.last, True
        if not self.replay_only:
            self.engine.recorded[self.key] = self.prepare_snapshot

    def _claim(self, head: Head | None) -> Head:
        head = head or new_head(self.name)
        check_kind(head, heads.SNAPSHOTS)
        if head.contract not in (b"", self.engine.guard.contract._encoded):
            raise ContractViolation(
                f"run {self.name!r} was written under a contract; open the store with that one"
            )
        self.head = head._replace(attempt=head.attempt + 1, status=heads.RUNNING)
        return self.head

    def close(self, error: BaseException | None) -> None:
        with self.lock:
            was_open, self.is_open = self.is_open, False
        if self.replay_only or self.pid != os.getpid() or not was_open:
            return
        self.engine.recorded.pop(self.key, None)
        try:
            if error is None or (isinstance(error, SystemExit) and not error.code):
                self.write([], status=heads.FINISHED, settles=self.ledger.take_outlived())
            else:
                with suppress(Error):  # the error that ended the run says more
                    fatal = self.failures.ending_the_run(error, self._calls)
                    retries = [call.draft(entries.RETRY) for call in fatal]
                    reopened = self.ledger.reopen(call.ticket for call in fatal)
                    doubts = [append.key for append in reopened]
                    self.write(retries, *reopened, status=heads.FAILED, doubts=doubts)
        finally:
            self.failures = Failures()  # lets go of tracebacks
            self._release()

    def check_open(self, name: str) -> None:
        if self.pid != os.getpid():
            raise InvalidInput(
                f"{name!r} was called in a child of the process that records run {self.name!r};"
                " use run.map, or record another run in the child"
            )
        if not self.is_open:
            raise InvalidInput(f"{name!r} was called after the recording of {self.name!r} ended")

    def write(
        self,
        drafts: Sequence[Draft],
        *others: Append,
        status: str = heads.RUNNING,
        doubts: Sequence[bytes] = (),
        settles: Collection[bytes] = (),
    ) -> list[Written]:
        """`doubts` and `settles` add effects to the run's open ones, and remove them."""

        def edit(head: Head | None) -> Head:
            ours = self.head.family, self.head.attempt, heads.RUNNING
            if head is None or (head.family, head.attempt, head.status) != ours:
                raise RunLocked(f"this holder has lost run {self.name!r}, and may not write to it")
            if doubts or settles or status != heads.RUNNING:
                still = (
                    key for key in dict.fromkeys([*head.doubts, *doubts]) if key not in settles
                )
                return head._replace(status=status, doubts=tuple(still))
            return head

        touched = {append.key for append in others}
        releases = [self.ledger.release(key) for key in settles if key not in touched]
        written = self.engine.writer.write(Append(self.key, edit, drafts), *others, *releases)
        with self.lock:
            self._last = max([self._last, *(record.position for record in written)])
        return written

    def log(
        self,
        call: Call,
        draft: Draft,
        *others: Append,
        doubts: Sequence[bytes] = (),
        settles: Collection[bytes] = (),
    ) -> None:
        """Its unfinished ancestors and earlier twins are logged too, to keep their places."""
        with self.lock:
            self.check_open(call.spec.name)
            line = [*call.ancestors(), call]
            twins = (t for c in line for t in self._in_flight.get((c.within, c.identity), ()))
            earlier = [t for t in twins if t.ticket < call.ticket and not t.is_logged]
        begun = [twin.draft(entries.BEGUN, {"placeholder": True}) for twin in earlier]
        self.write([*begun, draft], *others, doubts=doubts, settles=settles)
        for logged in (*earlier, call):
            logged.is_logged = True

    # Calls

    @contextmanager
    def busy(self) -> Iterator[None]:
        with self.lock:
            self._activity.begin()
        try:
            yield
        finally:
            with self.lock:
                self._activity.end()

    @contextmanager
    def mapping(self) -> Iterator[None]:
        with self.busy():
            try:
                yield
            except BaseException:
                self._map_has_failed = True
                raise

    @contextmanager
    def running(self, call: Call) -> Iterator[None]:
        """Gives the call its ticket, and its slot if an earlier attempt made it too."""
        place = call.within, call.identity
        with self.busy():
            with self.lock:
                self._check_distinct(call)
                call.slot = self.replay().take(*place)
                call.number = self._calls = self._calls + 1
                fresh = self.head.attempt << _TICKET_BITS | call.number
                call.ticket = call.slot.ticket if call.slot else fresh
                call.early = not self._has_resumed
                if call.early and call.parent is None:
                    self._early_tickets.add(call.ticket)
                self._in_flight.setdefault(place, []).append(call)
            try:
                yield
            finally:
                with self.lock:
                    self._in_flight[place].remove(call)
                    if not self._in_flight[place]:
                        del self._in_flight[place]

    def _check_distinct(self, call: Call) -> None:
        """Two different calls with one identity could get each other's results."""
        spec = call.spec
        if spec.derived_name and self._functions.setdefault(spec.name, spec.origin) != spec.origin:
            raise InvalidInput(f"two recorded functions are named {spec.name!r}; give one name=")
        if call.hidden and self._hidden.setdefault(call.identity, call.hidden) != call.hidden:
            raise ContractViolation(
                f"two calls of {spec.name!r} differ only in what the contract drops; encrypt that"
                " argument, open the store with a key, or list the argument in ignore="
            )

    def replay(self) -> Replay:
        if self._replay is None:
            ranges = [(1, self.head.last)] if self.head.last else []
            self._replay = Replay(self.engine, self.key, ranges)
        return self._replay

    def stranded_by(self, restartable: Call) -> list[Effect]:
        """Earlier attempts' open effects that it may repeat: all that no other call will reach."""
        stranded = self.ledger.stranded_in(restartable.spec.name)
        if not stranded:
            return []
        with self.lock:
            running = {call.ticket for calls in self._in_flight.values() for call in calls}
            others = {e.note["scope"][1] for e in stranded} - {restartable.ticket}
            others = (others & running) | (others & self.replay().awaited)
        return [effect for effect in stranded if effect.note["scope"][1] not in others]

    def remember_error(self, error: BaseException, call: Call) -> None:
        self.failures.add(error, call, self._calls)

    # Snapshots

    def resume(self) -> dict[str, Any] | None:
        with self.lock:
            if not self._activity.is_quiet():
                raise InvalidInput("resume cannot be called while recorded calls are running")
            reader = self.engine.reader(self.key)
            state, ranges = None, [(1, positions.END)]
            head = reader.read_head()
            self._latest_is_ahead = head.latest != head.boundary
            if boundary := head.boundary:
                manifest = reader.at(boundary)
                state = self.engine.guard.open(reader.head, manifest, reader.load(manifest))
                ranges = unapplied_ranges(boundary, manifest.note)
            self._replay = Replay(self.engine, self.key, ranges, self._early_tickets)
            self._has_resumed = True
            return state

    def prepare_snapshot(
        self, state: dict[str, Any], note: Note, merge: bool
    ) -> Callable[[], Written]:
        self.check_open("save")
        with self.lock:
            started, boundary = self._activity.started, self._boundary_note()
            if merge and self._latest_is_ahead and "open" in boundary:
                boundary = _UNSAFE
        draft = self.engine.guard.draft(state, note | boundary, is_step=True, merge=merge)
        if draft.safe and started != self._activity.started:  # another thread got in
            draft = self.engine.guard.draft(state, note | _UNSAFE, is_step=True, merge=merge)
        if self.replay_only:
            return self._pretend
        settles = self.ledger.take_outlived() if draft.safe else ()
        self._map_has_failed &= not draft.safe

        def commit() -> Written:
            written = self.write([draft], settles=settles)[0]
            if draft.safe or not merge:
                self._latest_is_ahead = False
            return written

        return commit

    def _boundary_note(self) -> Note:
        if not self._activity.is_quiet():
            return _UNSAFE
        # The error may be on its way out, and the state knows nothing of what that work did.
        if sys.exception() is not None and (self._map_has_failed or self.ledger.outlived):
            return _UNSAFE
        if self._replay is not None:
            bounds = self._replay.untaken_bounds()
        else:
            bounds = [1, self.head.last] if self.head.attempt > 1 and self.head.last else []
        if len(bounds) > _MAX_OPEN_BOUNDS:
            return _UNSAFE
        return {"since": self._last, "open": bounds} if bounds else {"since": self._last}

    def _pretend(self) -> Written:
        with self.lock:
            self._last = positions.of_step(positions.step_at(self._last) + 1)
            return Written(self._last, b"", now())


def take_hold(engine: Engine, key: bytes, name: str) -> Callable[[], None]:
    engine.require("write")
    release = engine.backend.hold(key)
    if release is None:
        raise RunLocked(f"run {name!r} is being recorded by another holder")
    return release
