"""Turns requests into one compare-and-set commit, and tries again if another process got in."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from time import monotonic

from .._errors import Corrupt, DiskFull, Error, NotFound, StorageError
from .._format import positions
from .._format.header import DOUBT_PAGES, FOLDERS
from .._format.heads import Head, decode_head, encode_head, name_in_key
from ..backends import Backend, Change, Conflict
from .chunk_io import ChunkSink, ChunkSource
from .head_updates import check_can_merge, head_after, under_contract_of
from .notes import encode_note
from .operations import Draft, Receipt, Write, Written, now
from .record_builder import RecordBuilder
from .run_cache import CachedRun, RunCache
from .store_header import StoreHeader
from .view import View

OPTIMISTIC_ATTEMPTS = 2
MAX_ATTEMPTS = 50
_STALL_SECONDS = 0.2  # a store that takes this long to fail has waited for something


class Request:
    """One caller's writes, which are committed together or not at all."""

    __slots__ = ("keys", "outcome", "unconfirmed", "writes")

    def __init__(self, writes: Sequence[Write]) -> None:
        self.writes = writes
        self.keys = {write.key for write in writes}
        self.outcome: Receipt | Exception | None = None
        # Commits that were interrupted, each by one of its changes, and so may have been applied.
        self.unconfirmed: list[tuple[Change, Receipt]] = []

    @property
    def size(self) -> int:
        drafts = (draft for write in self.writes for draft in write.drafts)
        return sum(len(v) for d in drafts for v in (*d.values.values(), *d.appended.values()))

    def result(self) -> Receipt:
        if isinstance(self.outcome, Receipt):
            return self.outcome
        raise self.outcome or StorageError("a signal handler interrupted this write")


class Committer:
    def __init__(self, backend: Backend, header: StoreHeader) -> None:
        self._backend = backend
        self._header = header
        self._may_write = False
        self.cache = RunCache()

    def commit(self, requests: Sequence[Request]) -> StorageError | None:
        """Gives each request its outcome. One's refusal or conflict does not fail the others.

        An error that ends a stall does, and is returned.
        """
        began = monotonic()
        try:
            if not self._may_write:
                self._header.require("write")
                self._may_write = True
            if len(requests) > 1:
                for request, outcome in self._apply(requests, {}).items():
                    request.outcome = outcome
        except Error as error:
            if isinstance(error, StorageError) or not self._may_write:
                for request in requests:
                    request.outcome = error
                return _stall(error, began)
        stall = None
        for request in requests:
            began = monotonic()
            try:
                request.outcome = request.outcome or stall
                if request.outcome is None:
                    self._commit_alone(request)
            except Error as error:
                request.outcome, stall = error, _stall(error, began)
        return stall

    def _commit_alone(self, request: Request) -> None:
        first = request.writes[0]
        for attempt in range(MAX_ATTEMPTS):
            is_contended = attempt >= OPTIMISTIC_ATTEMPTS
            runs = {key: run for key in request.keys if (run := self.cache.take(key))}
            was_cached = bool(runs)
            try:
                with self._backend.exclusive(first.key) if is_contended else nullcontext():
                    if first.deletes:
                        outcome: Receipt | Exception = self._delete(first)
                    else:
                        outcome = self._apply([request], runs, resends=is_contended)[request]
                request.outcome = outcome  # it may be durable only now that `exclusive` has ended
                return
            except Conflict:
                continue
            except Error as error:
                # The error may rest on a step that is no longer the latest, or that gc has taken.
                if isinstance(error, StorageError) or not (was_cached or self._is_stale(runs)):
                    raise
        raise StorageError("a commit kept conflicting with other writers")

    def _is_stale(self, runs: dict[bytes, CachedRun]) -> bool:
        return any(self._backend.read(k, None, 0)[0] != run.stored_head for k, run in runs.items())

    def _apply(
        self, requests: Sequence[Request], runs: dict[bytes, CachedRun], *, resends: bool = False
    ) -> dict[Request, Receipt | Exception]:
        """`resends` looks for the chunks of folders that a sweep has taken."""
        sink = ChunkSink(self._backend)
        outcomes: dict[Request, Receipt | Exception] = {}
        accepted: dict[Request, Receipt] = {}
        written: dict[bytes, list[Write]] = {}
        features: set[str] = set()  # that a run did not have before
        for request in requests:
            try:
                if request.unconfirmed and (receipt := self._confirmed(request)):
                    outcomes[request] = receipt
                    continue
                heads = [self._checked(write, runs) for write in request.writes]
            except Conflict:
                raise
            except Error as refusal:
                outcomes[request] = refusal
                continue
            for files in (f for w in request.writes for draft in w.drafts for f in draft.files):
                files.send(sink)
                if resends:
                    files.resend(sink)
            for write, head in zip(request.writes, heads, strict=True):
                receipt = self._add(write, runs[write.key], head, sink)
                features.update(set(receipt.head.features) - set(head.features))
                accepted.setdefault(request, receipt)
                written.setdefault(write.key, []).append(write)

        changes: dict[bytes, Change] = {}
        for key, writes in written.items():
            pages = runs[key].spill_doubts(self._backend)
            features.update([DOUBT_PAGES] if pages else [])
            changes |= {c.key: c for c in (_change(key, runs[key], writes, sink), *pages)}
        if changes:
            self._send(changes, accepted, features, sink)
        for key, run in runs.items():
            run.stored_head = changes[key].head if key in changes else run.stored_head
            if all(write.cache for write in written.get(key, ())):
                self.cache.put(key, run)
        return outcomes | accepted

    def _send(
        self,
        changes: dict[bytes, Change],
        accepted: dict[Request, Receipt],
        features: set[str],
        sink: ChunkSink,
    ) -> None:
        header = self._header.changes_for(features)
        for request, receipt in accepted.items():
            request.unconfirmed.append((changes[request.writes[0].key], receipt))
        try:
            self._backend.commit([*changes.values(), *header], sink.pending)
        except Error:
            for request in accepted:
                request.unconfirmed.pop()
            raise

    def _confirmed(self, request: Request) -> Receipt | None:
        """None if no interrupted commit has applied the request."""
        stored, _ = self._backend.read(request.writes[0].key, None, 0)
        for change, receipt in request.unconfirmed:
            if stored == change.head:
                return receipt
        if any(stored != change.expected for change, _ in request.unconfirmed):
            raise StorageError("another thread was interrupted, so this write may not be stored")
        return None

    def _checked(self, write: Write, runs: dict[bytes, CachedRun]) -> Head:
        key = write.key
        run = runs.get(key) or self.cache.take(key)
        if run is None or (write.drafts and run.builder is None):
            read = CachedRun.read(View(self._backend, key), with_builder=bool(write.drafts))
            if run is not None and run.stored_head != read.stored_head:
                raise Conflict("the run changed between two reads")
            read.head = run.head if run else read.head  # an earlier request may have changed it
            run = read
        runs[key] = run
        try:
            return head_after(write, run.head, self._backend)
        except Error:
            if self._backend.read(key, None, 0)[0] != run.stored_head:
                raise Conflict("the refusal rests on a head that is no longer the run's") from None
            raise

    def _add(self, write: Write, run: CachedRun, head: Head, sink: ChunkSink) -> Receipt:
        written = []
        for draft in write.drafts:
            assert run.builder is not None
            head, record = self._add_record(write.key, run.builder, head, draft, sink)
            written.append(record)
        run.head = head if written else head._replace(updated=now())
        return Receipt(run.head, written)

    def _add_record(
        self, key: bytes, builder: RecordBuilder, head: Head, draft: Draft, sink: ChunkSink
    ) -> tuple[Head, Written]:
        if draft.contract != head.contract:
            head = under_contract_of(draft, head)
        if draft.merge and 0 < head.latest <= draft.after:
            values = {**draft.values, **draft.appended}
            draft = draft._replace(values=values, merge=False, appended={}, removed=())
        if draft.merge:
            check_can_merge(head)
        if not draft.features.issubset(head.features):
            head = head._replace(features=tuple(sorted(draft.features.union(head.features))))
        builder.has_folders = FOLDERS in head.features
        time = now() if draft.time is None else draft.time
        note, source = encode_note(draft.note), ChunkSource(self._backend, sink)
        if not draft.is_step:
            position = head.clock + 1
            entry_id = builder.add_entry(position, time, note, draft.values, sink, source)
            segment = builder.segment.position
            head = head._replace(updated=time, clock=position, last=position, segment=segment)
            return head, Written(position, entry_id, time)

        position = positions.of_step(positions.step_at(head.clock) + 1)
        if draft.merge and builder.step_position != head.latest:
            # Should another writer get in before this read, the commit conflicts.
            latest = View(self._backend, key).load_step(-1)[1]
            kept = {name: value for name, value in latest.items() if name not in draft.removed}
            draft = draft._replace(values={**kept, **draft.values}, merge=False)
        step_id = builder.add_step(position, time, head.parent, note, draft, sink, source)
        written = Written(position, step_id, time, head.parent)
        head = head._replace(
            updated=time,
            clock=position,
            last=position,
            segment=builder.segment.position,
            latest=position,
            parent=step_id,
            steps=head.steps + 1,
            logical_bytes=head.logical_bytes + builder.step_size,
            boundary=head.boundary if draft.note.get("unsafe") else position,
        )
        return head, written

    def _delete(self, write: Write) -> Receipt:
        stored, _ = self._backend.read(write.key, None, 0)
        if stored is None:
            raise NotFound(f"there is no run named {name_in_key(write.key)!r}")
        with suppress(Corrupt):  # deleting is how a damaged run is cleared away
            head_after(write, decode_head(write.key, stored), self._backend)
        self._backend.commit([Change(write.key, stored, None)], {})
        return Receipt(Head(""), [])


def _stall(error: Error, began: float) -> StorageError | None:
    """The error, if it ended a long wait. A full disk may still take a smaller write."""
    if isinstance(error, StorageError) and not isinstance(error, DiskFull):
        return error if monotonic() - began > _STALL_SECONDS else None
    return None


def _change(key: bytes, run: CachedRun, writes: list[Write], sink: ChunkSink) -> Change:
    assert run.head is not None
    change = Change(key, run.stored_head, encode_head(key, run.head), bookmark=run.head.latest)
    if run.builder is None or not any(write.drafts for write in writes):
        return change
    if shared_text := next(filter(None, (write.shared_text for write in writes)), None):
        cut, rows = run.builder.take_packed_rows(shared_text, sink)
    else:
        cut, rows = run.builder.take_rows()
    return change._replace(rows=rows, cut=cut)
