"""One holder's time with a run: the lock, the replay, and every write that it makes."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from .._call_drafts import call_draft
from .._engine import Engine
from .._errors import Error, InvalidInput, RunLocked
from .._format import heads, positions
from .._format.header import FOLDERS
from .._format.heads import Head
from .._interrupts import Finally
from .._log.head_updates import check_contract, check_kind, check_latest_kept
from .._log.notes import Note, unapplied_ranges
from .._log.operations import Draft, Expect, Receipt, Write, Written, now
from .._log.view import View
from . import entries
from .call import Call
from .driving import Driver
from .dropped_calls import check_calls_kept
from .effect_locks import EffectLocks
from .endings import failure_drafts, restart_note, status_after, unused_drafts
from .failures import Failures
from .folders import SessionFolders
from .in_flight import InFlight
from .ledger import Effect, Ledger
from .log_reader import LogReader
from .misses import Misses
from .mode import Mode
from .open_streams import OpenStreams
from .pending_calls import PendingCalls
from .safe_point import Activity, current_task
from .slots import TICKET_BITS
from .strict import StrictReplay

_MAX_OPEN_BOUNDS = 20_000  # past this, listing the calls still to replay would bloat each step
_UNSAFE = {"unsafe": True}


class Boundary(NamedTuple):
    started: int  # how many calls and maps had begun
    note: Note  # how the snapshot relates to the log


class Session:
    is_task = False  # a framework's task began it, and not `Store.record`
    is_one_conversation = False  # so a model may call an effect in doubt again under a new id

    def __init__(self, engine: Engine, name: str, mode: Mode) -> None:
        self.engine = engine
        self.guard = engine.guard.in_run(name).with_(is_read_only=mode.replay_only)
        self.name = name
        self.key = heads.run_key(name)
        self.mode = mode
        self.is_unfinished = False  # the last attempt did not end cleanly, or the run is a fork
        self.marks: Note = {}  # for the note of each call's entries
        self.replay_only = mode.replay_only
        self.pid = os.getpid()
        self.is_open = False
        self.lock = threading.RLock()
        self.head = Head(name)  # as it was when the session began
        self._release: Callable[[], None] | None = None
        self._opening = threading.RLock()  # an async caller may give up while a thread opens it
        self._is_released = False
        self._last = 0  # the position of the last record
        self._activity = Activity()
        self._latest_is_ahead = False  # it may reflect calls that are still to be replayed
        self._in_flight = InFlight()
        self._verdicts: dict[int, Note] = {}  # by ticket, until they are committed
        self._opener = threading.get_ident(), current_task()
        self.is_sequential = True  # all calls have come from the block's own thread and task
        self._outer_error = sys.exception()  # being handled around the whole block
        self._map_has_failed = False  # since the last safe snapshot
        self._restart: Note = {}  # for the note of this attempt's first record
        self.effect_locks = EffectLocks()
        self.failures = Failures()
        self.streams = OpenStreams()
        self.strict: StrictReplay | None = None

    def open(self) -> None:
        """If this fails, the caller must `release`."""
        with self._opening:
            if self._is_released:
                return
            if not self.replay_only:
                self._release = self.engine.log.hold(self.key, self.name)
            self._begin_attempt()
            self._last, self.is_open = 0 if self.strict else self.head.last, True

    def release(self) -> None:
        """Let go of the run, and write nothing. This is safe to repeat."""
        if self.pid != os.getpid():
            return
        with self._opening:
            self.is_open, self._is_released = False, True
            if self._release:
                self._release()
                self._release = None

    def _begin_attempt(self) -> None:
        view, mode = self.engine.log.view(self.key), self.mode
        head = view.read_head() if self.replay_only else view.find_head()
        self.head = head = head or Head(self.name)
        check_kind(head, heads.SNAPSHOTS)
        self.is_unfinished = head.status != heads.FINISHED
        if mode.from_start:
            check_calls_kept(view, head.last, is_resuming=False)
        if not self.replay_only:
            self._restart = restart_note(view)
            self._claim(head)
        elif mode.is_strict and not self.guard.contract._encoded:
            self.guard = self.guard.under(head.contract)  # or what it dropped would differ
        self._read_log(view, has_failed=head.status == heads.FAILED)
        if mode.is_strict:
            self.strict = StrictReplay(self.log_reader, head, checks_states=mode.checks_states)

    def _read_log(self, view: View, *, has_failed: bool = False) -> None:
        self.ledger = Ledger(self.engine, self.key, self.head, self.marks)
        self.log_reader = log = LogReader(view, self.guard)
        self.misses = Misses(log)
        self.folders = SessionFolders(weakref.proxy(self))  # so that no cycle delays its end
        self.pending = PendingCalls(log, self.head, self.mode, has_failed=has_failed)

    def _claim(self, head: Head) -> None:
        check_contract(self.guard.contract._encoded, head)
        claim = Write(self.key, new=Head(self.name), claims=True, status=heads.RUNNING)
        self.head = head = self.engine.log.append(claim).head
        self._is_holder = Expect(
            {"family": head.family, "attempt": head.attempt, "status": heads.RUNNING},
            RunLocked,
            f"this holder has lost run {self.name!r}, and may not write to it",
        )

    def close(self, error: BaseException | None) -> None:
        with self.lock:
            was_open, self.is_open = self.is_open, False
        if self.replay_only or self.pid != os.getpid():
            return
        try:
            if not was_open:
                return
            self.engine.run_threads.wait(self.key)  # for the steps of cancelled tasks
            if error is None or (status := status_after(error)) == heads.FINISHED:
                self._finish(error)
            else:
                with suppress(Error):  # the error that ended the run says more
                    self._stop(error, status)
        finally:
            self.failures.forget_errors()
            self.release()

    def _finish(self, clean_exit: BaseException | None) -> None:
        with self.lock:
            verdicts = self._with_pending(self.failures.built_on_by_all())
            # A block that replayed nothing may not have been the job at all.
            was_the_job = self.mode.from_start or self.pending.has_replayed
            unused = self.pending.bounds() if was_the_job else []
        cut = self.streams.cut_by(clean_exit) if clean_exit else []
        drafts = [*(call.draft(entries.RETRY) for call in cut), *unused_drafts(self.guard, unused)]
        settles = self.ledger.outlived_now()
        self.write(drafts, verdicts=verdicts, status=heads.FINISHED, settles=settles)

    def _stop(self, error: BaseException, status: str) -> None:
        with self.lock:
            fatal = self.failures.ending_the_run(error) + self.streams.cut_by(error)
        drafts = [call.draft(entries.RETRY) for call in fatal]
        drafts += failure_drafts(self.guard, error) if status == heads.FAILED else []
        reopened = self.ledger.reopen(call.ticket for call in fatal)
        self.write(drafts, *reopened, status=status, doubts=[write.key for write in reopened])

    def check_open(self, name: str) -> None:
        if self.pid != os.getpid():
            raise InvalidInput(
                f"{name!r} was called in a child of the process that records run {self.name!r};"
                " use run.map, or record another run in the child"
            )
        if not self.is_open:
            raise InvalidInput(f"{name!r} was called after the recording of {self.name!r} ended")

    def write(self, drafts: Sequence[Draft], *others: Write, **changes: Any) -> Receipt:
        writes = self._writes(drafts, *others, **changes)
        receipt = self.engine.log.append(*writes)
        self.committed(writes[0], receipt)
        return receipt

    def _writes(
        self,
        drafts: Sequence[Draft],
        *others: Write,
        verdicts: Sequence[Note] = (),
        status: str | None = None,
        doubts: Collection[bytes] = (),
        settles: Collection[bytes] = (),
    ) -> list[Write]:
        """`doubts` and `settles` add effects to the run's open ones, and remove them."""
        records = [*(call_draft(self.guard, note, {}) for note in verdicts), *drafts]
        if records and self._restart:
            with self.lock:
                restart, self._restart = self._restart, {}
            records[0] = records[0]._replace(note=records[0].note | restart)
        own = Write(
            self.key,
            records,
            expect=[self._is_holder],
            is_holder=True,
            status=status,
            doubts=doubts,
            settles=settles,
        )
        touched = {write.key for write in others}
        return [own, *others, *(self.ledger.release(key) for key in settles if key not in touched)]

    def committed(self, write: Write, receipt: Receipt) -> None:
        self.ledger.settled(write.settles)
        with self.lock:
            self._last = max([self._last, *(record.position for record in receipt.written)])
            for draft in write.drafts:
                if "built_on" in draft.note:
                    self._verdicts.pop(draft.note["ticket"], None)
                elif draft.is_step and not (draft.merge and "unsafe" in draft.note):
                    self._latest_is_ahead = False

    def log(
        self,
        call: Call,
        draft: Draft,
        *others: Write,
        is_progress: bool = False,
        doubts: Sequence[bytes] = (),
        settles: Collection[bytes] = (),
    ) -> None:
        """Its unfinished ancestors and earlier twins are logged too, to keep their places."""
        with self.lock:
            self.check_open(call.spec.name)
            earlier = self._in_flight.unlogged_before(call)
            verdicts = self._with_pending(self.failures.built_on_by(call)) if is_progress else []
        begun = [twin.draft(entries.BEGUN, {"placeholder": True}) for twin in earlier]
        receipt = self.write(
            [*begun, draft], *others, verdicts=verdicts, doubts=doubts, settles=settles
        )
        owners = [*[call] * len(verdicts), *earlier, call]
        for owner, record in zip(owners, receipt.written, strict=True):
            owner.is_logged = True
            owner.outermost.positions.append(record.position)

    def _with_pending(self, verdicts: list[Note]) -> list[Note]:
        """Another thread's write may hold a verdict that this one needs, and commit after it."""
        self._verdicts |= {verdict["ticket"]: verdict for verdict in verdicts}
        return list(self._verdicts.values())

    # Calls

    def busy(self) -> Finally[None]:
        work = object()
        return Finally(partial(self._end_work, work), begin=partial(self._begin_work, work))

    def _begin_work(self, work: object) -> None:
        with self.lock:
            self._activity.begin(work)

    def _end_work(self, work: object) -> None:
        with self.lock:
            self._activity.end(work)

    @contextmanager
    def mapping(self, caller: Call | None) -> Iterator[None]:
        within, work = caller.ticket if caller else None, object()
        with self.busy():
            try:
                with self.lock:
                    self.failures.begin_map(within, work)
                yield
            except BaseException:
                self._map_has_failed = True
                raise
            finally:
                with self.lock:
                    self.failures.leave(within, work)

    async def prepare(self, call: Call, driver: Driver) -> None:
        """A recording has been ready since it was opened."""

    def begin(self, call: Call) -> None:
        """Gives the call its ticket, and its slot if an earlier attempt made it too."""
        with self.lock:
            self._in_flight.check_distinct(call)
            self.is_sequential &= self._opener == (threading.get_ident(), current_task())
            if call.folders:
                call.choose = self.folders.choose
            earlier_try = self._in_flight.take_abandoned(call)
            call.slot = earlier_try.slot if earlier_try else self.pending.take(call)
            self.failures.begin(call)
            if earlier_try:
                call.ticket, call.is_logged = earlier_try.ticket, earlier_try.is_logged
                call.positions = earlier_try.positions
            elif call.slot and not call.slot.is_void:
                call.ticket = call.slot.ticket
            else:
                call.ticket = self._new_ticket(call)
            self.pending.begin(call)
            self._in_flight.add(call)
            self._activity.begin(call)

    def _new_ticket(self, call: Call) -> int:
        return self.head.attempt << TICKET_BITS | call.number

    def hold_effect(self, key: bytes) -> Callable[[], None] | None:
        """Gives what releases it, or None if another process has it. The run's lock is enough."""
        return lambda: None

    def end(self, call: Call) -> None:
        """This is safe to repeat, and after any part of `begin`."""
        with self.lock:
            if self._in_flight.remove(call):
                self.pending.end(call)
            self.failures.end(call)
            self._activity.end(call)

    def abandon(self, call: Call) -> None:
        """It does not count as an occurrence, so its next try takes its place."""
        with self.lock:
            self._in_flight.abandon(call)

    def is_alone(self, call: Call) -> bool:
        """Whether nothing but the calls around it is under way."""
        with self.lock:
            return len(self._activity.running) <= len(call.ancestors()) + 1

    def stranded_by(self, restartable: Call) -> list[Effect]:
        """Earlier attempts' open effects that it may repeat: all that no other call will reach."""
        stranded = self.ledger.stranded_in(restartable.spec.name)
        if not stranded:
            return []
        with self.lock:
            running = {call.ticket for call in self._in_flight.calls()}
            others = {e.note["scope"][1] for e in stranded} - {restartable.ticket}
            others = (others & running) | (others & self.pending.replay.awaited)
        return [effect for effect in stranded if effect.note["scope"][1] not in others]

    def remember_error(self, error: BaseException, call: Call, *, is_tentative: bool) -> None:
        with self.lock:
            self.failures.add(error, call, is_tentative=is_tentative)

    # Snapshots

    def resume(self, default: object) -> dict[str, Any] | None:
        with self.lock:
            if not self._activity.is_quiet():
                raise InvalidInput("resume cannot be called while recorded calls are running")
            view = self.engine.log.view(self.key)
            if self.mode.from_start:
                check_calls_kept(view, self.head.last, is_resuming=True)
                self.pending.resume(None)
                self._resume_folders(self.head, None, default)
                return None
            state, ranges = None, [(1, positions.END)]
            head = view.read_head()
            check_latest_kept(head)
            self._latest_is_ahead = head.latest != head.boundary
            if boundary := head.boundary:
                manifest = view.at(boundary)
                state = self.guard.open(view.head, manifest, view.load(manifest))
                ranges = unapplied_ranges(boundary, manifest.note)
            self.pending.resume(ranges)
            self.misses.forget()
            self._resume_folders(head, state, default)
            return state

    def _resume_folders(self, head: Head, state: dict[str, Any] | None, default: object) -> None:
        if FOLDERS in head.features or self.guard.contract._encoded:
            self.folders.resumed(state, default, head)

    def boundary(self, *, merge: bool) -> Boundary:
        """For a state that is about to be captured."""
        self.check_open("save")
        with self.lock:
            note = self._boundary_note()
            is_ahead = merge and self._latest_is_ahead and "open" in note
            return Boundary(self._activity.started, _UNSAFE if is_ahead else note)

    def snapshot_writes(self, draft: Draft, boundary: Boundary) -> list[Write]:
        """Empty if nothing is to be written. The step is the last draft of the first."""
        with self.lock:
            # Another thread may have begun a call while the state was being captured.
            is_safe = boundary.note is not _UNSAFE and boundary.started == self._activity.started
            if self.strict:
                self.strict.check_state(draft, is_safe=is_safe, is_sequential=self.is_sequential)
            if self.replay_only:
                return []
            self._map_has_failed &= not is_safe
            failures = self.failures
            seen = failures.built_on_by_all() if is_safe else failures.built_on_by_snapshot()
            verdicts = self._with_pending(seen)
        draft = draft._replace(note=draft.note | (boundary.note if is_safe else _UNSAFE))
        if (error := sys.exception()) is not None and error is not self._outer_error:
            draft = draft._replace(note=draft.note | {"handling": True})
        if self.mode.from_start:
            start = {"start": self.head.attempt}
            draft = draft._replace(note=draft.note | start, after=self.head.latest)
        settles = self.ledger.outlived_now() if is_safe else ()
        return self._writes([draft], verdicts=verdicts, settles=settles)

    def _boundary_note(self) -> Note:
        if not self._activity.is_quiet():
            return _UNSAFE
        # The error may be on its way out, and the state knows nothing of what that work did.
        if sys.exception() is not None and (self._map_has_failed or self.ledger.outlived):
            return _UNSAFE
        bounds = [] if self.strict else self.pending.bounds()
        if len(bounds) > _MAX_OPEN_BOUNDS:
            return _UNSAFE
        return {"since": self._last, "open": bounds} if bounds else {"since": self._last}

    def pretend_step(self) -> Written:
        with self.lock:
            self._last = positions.of_step(positions.step_at(self._last) + 1)
            return Written(self._last, b"", now())
