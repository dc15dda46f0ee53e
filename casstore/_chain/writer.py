"""Commits new records. Every step and log entry of every run passes through here."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from .._errors import ContractViolation, Corrupt, Error, NotFound, StorageError
from .._format import positions
from .._format.heads import Head, encode_head
from .._format.rows import Row
from ..backends import Backend, Change, Conflict
from .chunk_io import ChunkSink, ChunkSource
from .composer import Composer
from .matching import Buffer
from .reader import Reader
from .tail import FindShared

CACHE_BYTES = 128 << 20
OPTIMISTIC_ATTEMPTS = 2
MAX_ATTEMPTS = 50


class Draft(NamedTuple):
    """A record that has passed its contract and has no place in a run yet."""

    values: Mapping[str, Buffer]
    note: bytes
    contract: bytes
    is_step: bool
    merge: bool = False  # the latest step's other fields are kept
    safe: bool = True  # a recorded run may resume from this step
    complete: bool = True  # the contract dropped nothing
    time: int | None = None  # now, unless it is imported


class Append(NamedTuple):
    """What one commit adds to one run."""

    key: bytes
    # Given the run's head, or None if it is new, returns the head to store or refuses.
    edit: Callable[[Head | None], Head]
    drafts: Sequence[Draft] = ()
    cache: bool = True  # more writes to this run are likely
    pack: FindShared | None = None  # given if the run is likely to rest after this commit


class Written(NamedTuple):
    position: int
    id: bytes
    time: int
    parent: bytes = b""


@dataclass(slots=True)
class _Known:
    """What this process last knew of a run."""

    stored_head: bytes | None
    head: Head | None
    composer: Composer | None
    memory: int = 0
    turn: object = None  # keeps the run's lock from being made anew for each write


def now() -> int:
    return time.time_ns() // 1000


def change_to(key: bytes, expected: bytes | None, head: Head) -> Change:
    return Change(key, expected, encode_head(key, head), bookmark=head.latest)


class Writer:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._start()

    def _start(self) -> None:
        self._pid = os.getpid()
        # Reentrant, since a signal handler may save in the middle of a save.
        self._mutex = threading.RLock()
        self._turns: WeakValueDictionary[bytes, threading.RLock] = WeakValueDictionary()
        self._known: dict[bytes, _Known] = {}  # least recently written first
        self.memory = 0

    def write(self, *appends: Append) -> list[Written]:
        """Commit atomically, and return where the first append's drafts went."""
        # Threads take turns on a run, which spares them conflicts with one another.
        with self._turn_on(appends[0].key):
            with self._mutex:
                known = {append.key: run for append in appends if (run := self._take(append.key))}
            written = self._until_committed(appends, known)
            with self._mutex:
                for append in appends:
                    if append.cache:
                        self._remember(append.key, known[append.key])
        return written

    def forget(self, key: bytes | None = None) -> None:
        """Make the next write read the run again, so that it builds on no damaged bytes."""
        with self._own_mutex():
            for forgotten in list(self._known) if key is None else [key]:
                self._take(forgotten)

    def _until_committed(
        self, appends: Sequence[Append], known: dict[bytes, _Known]
    ) -> list[Written]:
        for attempt in range(MAX_ATTEMPTS):
            was_cached = bool(known)
            try:
                if attempt < OPTIMISTIC_ATTEMPTS:
                    return self._attempt(appends, known)
                with self._backend.exclusive(appends[0].key):
                    return self._attempt(appends, known)
            except Conflict:
                pass
            except Error as error:
                # A refusal may rest on a cached head that is no longer the run's.
                if isinstance(error, StorageError) or not was_cached:
                    raise
            known.clear()
        raise StorageError("a commit kept conflicting with other writers")

    def _attempt(self, appends: Sequence[Append], known: dict[bytes, _Known]) -> list[Written]:
        sink = ChunkSink(self._backend)
        changes, written = [], []
        for append in appends:
            run = known.get(append.key)
            if run is None or (append.drafts and run.composer is None):
                run = known[append.key] = self._read(append)
            head = append.edit(run.head)
            places = []
            for draft in append.drafts:
                head, place = self._compose(append.key, run, head, draft, sink)
                places.append(place)
            if not (run.composer and places):
                head, cut, rows = head._replace(updated=now()), None, list[Row]()
            elif append.pack:
                cut, rows = run.composer.take_packed_rows(append.pack, sink)
            else:
                cut, rows = run.composer.take_rows()
            run.head = head
            stored = encode_head(append.key, head)
            changes.append(Change(append.key, run.stored_head, stored, rows, cut, head.latest))
            run.stored_head = stored
            written.append(places)
        self._backend.commit(changes, sink.pending)
        return written[0]

    def _read(self, append: Append) -> _Known:
        reader = Reader(self._backend, append.key)
        try:
            if not append.drafts:
                head = reader.read_head()
                return _Known(reader.stored_head, head, None)
            try:
                segment = reader.segment(positions.END)
                if segment and not segment.damage and not segment.summary.closed:
                    return _Known(reader.stored_head, reader.head, Composer.continuing(segment))
            except Corrupt:
                reader.read_head()  # only a damaged head stops a run from going on
            return _Known(reader.stored_head, reader.head, Composer.after(reader.head))
        except NotFound:
            return _Known(None, None, Composer.after(Head("")))

    def _compose(
        self, key: bytes, run: _Known, head: Head, draft: Draft, sink: ChunkSink
    ) -> tuple[Head, Written]:
        composer = run.composer
        assert composer is not None
        if draft.contract != head.contract:
            head = _adopt_contract(head, draft)
        moment = now() if draft.time is None else draft.time
        source = ChunkSource(self._backend)
        if not draft.is_step:
            position = head.clock + 1
            entry_id = composer.add_entry(position, moment, draft.note, draft.values, sink, source)
            head = head._replace(
                updated=moment, clock=position, last=position, segment=composer.tail.position
            )
            return head, Written(position, entry_id, moment)

        position = positions.of_step(positions.step_at(head.clock) + 1)
        values, merge = draft.values, draft.merge
        if merge and composer.step_position != head.latest:
            # Should another writer get in before this read, the commit conflicts.
            values, merge = {**Reader(self._backend, key).load_step(-1)[1], **values}, False
        step_id = composer.add_step(
            position, moment, head.parent, draft.note, values, sink, source, merge=merge
        )
        written = Written(position, step_id, moment, head.parent)
        head = head._replace(
            updated=moment,
            clock=position,
            last=position,
            segment=composer.tail.position,
            latest=position,
            parent=step_id,
            steps=head.steps + 1,
            logical_bytes=head.logical_bytes + composer.step_size,
            boundary=position if draft.safe else head.boundary,
        )
        return head, written

    def _own_mutex(self) -> "threading.RLock":
        if self._pid != os.getpid():
            self._start()  # the parent's threads, and what they held, are not in this child
        return self._mutex

    def _turn_on(self, key: bytes) -> "threading.RLock":
        with self._own_mutex():
            return self._turns.get(key) or self._turns.setdefault(key, threading.RLock())

    def _take(self, key: bytes) -> _Known | None:
        run = self._known.pop(key, None)
        if run is not None:
            self.memory -= run.memory
        return run

    def _remember(self, key: bytes, run: _Known) -> None:
        self._take(key)  # a write that did not wait for this one may have left it
        if run.composer is None:
            return
        run.memory = run.composer.memory
        if run.memory > CACHE_BYTES:
            run.memory = run.composer.shed()
        self._known[key], run.turn = run, self._turns.get(key)
        self.memory += run.memory
        while self.memory > CACHE_BYTES and self._known:
            self._take(next(iter(self._known)))


def _adopt_contract(head: Head, draft: Draft) -> Head:
    if head.contract:
        problem = "another contract" if draft.contract else "a contract"
        raise ContractViolation(
            f"run {head.name!r} was written under {problem}; open the store with that one,"
            " or change it with `casstore copy --contract`"
        )
    if draft.merge and head.steps:
        raise ContractViolation(
            f"run {head.name!r} was written without a contract, so update would keep unchecked"
            " fields; save the whole state once"
        )
    return head._replace(contract=draft.contract, contract_since=head.clock)
