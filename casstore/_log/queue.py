"""Orders a process's writes. One waiting caller at a time commits for all, in one transaction."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING

from .._errors import StorageError
from .committer import Committer, Request
from .operations import Receipt

if TYPE_CHECKING:
    from concurrent.futures import Executor

_BATCH_BYTES = 8 << 20
_STALLED_SECONDS = 0.05  # after this, a huge or blocked commit no longer holds up other runs
_MAX_GATHER_SECONDS = 0.01
_GATHER_FROM_CALLERS = 3  # two may be taking turns, and then neither would come


@dataclass(eq=False)
class _Batch:
    thread: int = field(default_factory=threading.get_ident)
    began: float = field(default_factory=monotonic)
    requests: Sequence[Request] = ()
    # Held while its thread is at work on it. Ctrl-C can skip a `finally`, but not a lock's release.
    active: threading.Lock = field(default_factory=threading.Lock)


class Queue:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._start()

    def _start(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()  # reentrant, since a signal handler may save
        self._changed = threading.Condition(self._lock)
        self._pending: list[Request] = []
        self._batches: list[_Batch] = []  # those being committed
        self._callers = 0  # how many were writing during the last commit
        self._commit_seconds = 0.0
        self._wanted = 0  # the number of requests that a batch is waiting for
        vars(self).pop("_threads", None)

    @cached_property
    def _threads(self) -> "Executor":
        """The loop's own threads may all be taken by code that waits for these very writes."""
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(thread_name_prefix="casstore-commit")

    def _restart_if_forked(self) -> None:
        if self._pid != os.getpid():
            self._start()  # the parent's threads, and what they held, are not in this child

    def commit(self, request: Request, linger: float) -> Receipt:
        try:
            self._submit(request)
            return self._wait(request, linger)
        except BaseException:
            self._withdraw(request)
            raise

    async def acommit(self, request: Request) -> Receipt:
        import asyncio  # which is slow to load, and loaded by now

        loop = asyncio.get_running_loop()
        try:
            self._submit(request)
            try:
                waiting = loop.run_in_executor(self._threads, self._wait, request)
            except RuntimeError:  # the store is closed, or the interpreter is shutting down
                return self._wait(request)
        except BaseException:
            self._withdraw(request)
            raise
        try:
            return await asyncio.shield(waiting)
        except asyncio.CancelledError:
            with suppress(RuntimeError):  # `asyncio.run` waits for the loop's own threads alone
                loop.run_in_executor(None, self._until_done, request, 0)
            raise

    def close(self, *, wait: bool) -> None:
        self._restart_if_forked()
        if "_threads" in vars(self):
            # A signal handler that closes the store in mid-commit would wait for itself.
            self._threads.shutdown(wait and len(self._others()) == len(self._batches))

    def _submit(self, request: Request) -> None:
        self._restart_if_forked()
        with self._lock:
            self._pending.append(request)
            if len(self._pending) == self._wanted:
                self._changed.notify_all()

    def _wait(self, request: Request, linger: float = 0) -> Receipt:
        try:
            self._until_done(request, linger)
        except BaseException:
            self._withdraw(request)
            raise
        return request.result()

    def _withdraw(self, request: Request) -> None:
        """Or the next caller would commit it, however much later."""
        with self._lock:
            self._end_batches()
            if request in self._pending:
                self._pending.remove(request)
                self._changed.notify_all()

    def wait_for_queued(self, key: bytes) -> None:
        self._restart_if_forked()
        with self._lock:
            taken = (request for batch in self._others() for request in batch.requests)
            earlier = [request for request in (*taken, *self._pending) if key in request.keys]
        for request in earlier:
            self._until_done(request, 0)

    def _until_done(self, request: Request, linger: float) -> None:
        while request.outcome is None:
            batch = _Batch()
            try:
                with batch.active:
                    with self._lock:
                        while request.outcome is None and not self._may_commit(request):
                            self._sleep(_STALLED_SECONDS)
                        if request.outcome is not None or request not in self._pending:
                            return
                        self._batches.append(batch)
                        self._gather(linger)
                        batch.began, batch.requests = monotonic(), self._next_requests()
                        taken = set(batch.requests)
                        self._pending = [r for r in self._pending if r not in taken]
                    stall = self._committer.commit([r for r in batch.requests if r.outcome is None])
                    if stall:
                        self._fail_behind(batch, stall)
            finally:
                self._end_batches()

    def _sleep(self, seconds: float) -> None:
        """Until something changes. The caller holds the lock, and does again afterwards."""
        try:
            self._changed.wait(seconds)
        except BaseException:
            try:
                self._changed.notify_all()
            except RuntimeError:  # Ctrl-C came just after `wait` let go of the lock
                self._lock.acquire()
            raise

    def _fail_behind(self, batch: _Batch, stall: StorageError) -> None:
        """The callers that it held up have waited as long, and must not each do so again."""
        keys = {key for request in batch.requests for key in request.keys}
        with self._lock:
            for request in self._pending:
                if request.outcome is None and not keys.isdisjoint(request.keys):
                    request.outcome = stall
            self._pending = [request for request in self._pending if request.outcome is None]

    def _others(self) -> list[_Batch]:
        return [batch for batch in self._batches if batch.thread != threading.get_ident()]

    def _may_commit(self, request: Request) -> bool:
        self._end_batches()
        if not (self._batches and (others := self._others())):
            return True
        is_stalled = all(monotonic() - batch.began > _STALLED_SECONDS for batch in others)
        return is_stalled and request in self._unblocked()

    def _gather(self, linger: float) -> None:
        """The callers of the last commit tend to be back soon, and waiting saves them a flush."""
        wanted = 2 if linger else 0
        if self._callers >= _GATHER_FROM_CALLERS:
            wanted, linger = self._callers, min(self._commit_seconds, _MAX_GATHER_SECONDS)
        if len(self._pending) < wanted:
            self._wanted = wanted
            deadline = monotonic() + linger
            while len(self._pending) < wanted and (left := deadline - monotonic()) > 0:
                self._sleep(left)
            self._wanted = 0

    def _unblocked(self) -> Iterator[Request]:
        """The requests that no unfinished request for one of their runs comes before."""
        blocked = {key for batch in self._others() for r in batch.requests for key in r.keys}
        for request in self._pending:
            if blocked.isdisjoint(request.keys):
                yield request
            else:
                blocked |= request.keys

    def _next_requests(self) -> list[Request]:
        if len(self._pending) == len(self._batches) == 1:
            return self._pending.copy()
        requests: list[Request] = []
        size = 0
        for request in self._unblocked():
            size += _BATCH_BYTES + 1 if request.writes[0].deletes else request.size
            if requests and size > _BATCH_BYTES:
                break
            requests.append(request)
        return requests

    def _end_batches(self) -> None:
        if not self._batches:
            return
        with self._lock:
            for batch in [batch for batch in self._batches if not batch.active.locked()]:
                # If its thread was interrupted, the next caller takes over the other requests.
                left = [r for r in batch.requests if r.outcome is None and r not in self._pending]
                self._pending[:0] = left
                self._batches = [other for other in self._batches if other is not batch]
                self._callers = len(batch.requests) + len(self._pending)
                self._commit_seconds = monotonic() - batch.began
                self._changed.notify_all()
