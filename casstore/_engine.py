"""What an open store consists of. The public objects, the recorder and the adapters share one."""

import asyncio
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ._chain.notes import Note
from ._chain.reader import Reader
from ._chain.writer import Writer, Written
from ._errors import Corrupt, InvalidInput, RunLocked, StorageError
from ._format.header import HEADER_KEY, Access, check_header, encode_header
from ._format.heads import RUNNING, Head, new_head
from ._secrets.guard import Guard
from .backends import Backend, Change, Conflict

T = TypeVar("T")
# Encodes a state, a note and whether to merge, and returns what commits them.
Prepare = Callable[[dict[str, Any], Note, bool], Callable[[], Written]]


class Engine:
    def __init__(self, backend: Backend, guard: Guard) -> None:
        self.backend = backend
        self.guard = guard
        self._writer = Writer(backend)
        self.directory: str | None = None  # for the commands that errors suggest
        # For each run that is being recorded through this store, how its snapshots are saved.
        self.recorded: dict[bytes, Prepare] = {}
        self._may_write = False
        # By process, since a forked child has none of the threads that were using them.
        self._queue_locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
        self._last_queued: dict[tuple[int, bytes], Future[None]] = {}
        self.require("read")

    def require(self, access: Access) -> None:
        header, _ = self.backend.read(HEADER_KEY, None, 0)
        if header is None:
            if self.backend.heads(b"", HEADER_KEY, 1) and not self.backend.heads(
                HEADER_KEY, b"", 1
            ):
                raise Corrupt("the store has runs but no header")
            if access == "read":
                return
            try:
                self.backend.commit([Change(HEADER_KEY, None, encode_header())], {})
            except Conflict:
                self.require(access)  # another process wrote it first
        else:
            check_header(header, access)

    @property
    def writer(self) -> Writer:
        if not self._may_write:
            self.require("write")
            self._may_write = True
        return self._writer

    def reader(self, key: bytes) -> Reader:
        return Reader(self.backend, key)

    def forget(self, key: bytes | None = None) -> None:
        self._writer.forget(key)

    def editor(self, key: bytes, name: str, kind: str) -> Callable[[Head | None], Head]:
        """For a write from outside any recording: it creates the run, or checks that it may add."""

        def edit(head: Head | None) -> Head:
            if head is None:
                return new_head(name, kind)
            check_kind(head, kind)
            self.check_not_held(key, head)
            return head

        return edit

    def is_held(self, key: bytes, head: Head) -> bool:
        # A new holder changes the head, so a commit that rests on this answer cannot race it.
        return head.status == RUNNING and self.backend.held(key)

    def check_not_held(self, key: bytes, head: Head) -> None:
        if self.is_held(key, head):
            raise RunLocked(f"run {head.name!r} is being recorded by another holder")

    async def in_order(self, key: bytes, work: Callable[[], T]) -> T:
        """Run `work` off the event loop, after whatever was queued for this run before it."""
        done: Future[None] = Future()
        queue, lock = (os.getpid(), key), self._queue_locks[os.getpid()]
        with lock:
            before, self._last_queued[queue] = self._last_queued.get(queue), done

        def run() -> T:
            try:
                if before is not None:
                    before.result()
                return work()
            finally:
                finish()

        def finish() -> None:
            done.set_result(None)
            with lock:
                if self._last_queued.get(queue) is done:
                    del self._last_queued[queue]

        try:
            started: asyncio.Future[Any] = asyncio.get_running_loop().run_in_executor(None, run)
        except RuntimeError as error:
            finish()
            raise StorageError(f"cannot start the write: {error}") from error
        # Shielded, since a write that never ran would hold up those behind it.
        result: T = await asyncio.shield(started)
        return result

    def close(self) -> None:
        self.backend.close()
        self.forget()


def check_kind(head: Head, kind: str) -> None:
    if head.kind != kind:
        owner = f"the {head.kind} adapter" if head.kind else "plain snapshots"
        raise InvalidInput(f"run {head.name!r} is in use for {owner}; choose another name")
