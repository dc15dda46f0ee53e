"""What this process last knew of the runs that it writes, so that a write need not read first."""

import os
import threading
from dataclasses import dataclass

from .._errors import Corrupt, NotFound
from .._format import positions
from .._format.heads import Head
from ..backends import Backend, Change
from .doubt_pages import spilled
from .record_builder import RecordBuilder
from .view import View

CACHE_BYTES = 128 << 20


@dataclass(slots=True)
class CachedRun:
    stored_head: bytes | None  # None if the run does not exist
    head: Head | None
    builder: RecordBuilder | None
    memory: int = 0

    @classmethod
    def read(cls, view: View, *, with_builder: bool) -> "CachedRun":
        try:
            if not with_builder:
                head = view.read_head()
                return cls(view.stored_head, head, None)
            try:
                segment = view.segment(positions.END)
                if segment and not segment.damage and not segment.summary.closed:
                    return cls(view.stored_head, view.head, RecordBuilder.continuing(segment))
            except Corrupt:
                view.read_head()  # only a damaged head stops a run from going on
            return cls(view.stored_head, view.head, RecordBuilder.after(view.head))
        except NotFound:
            return cls(None, None, RecordBuilder.after(Head("")))

    def spill_doubts(self, backend: Backend) -> list[Change]:
        """Shortens a head that lists many. Returns the page to commit with it, if there is one."""
        assert self.head is not None
        self.head, pages = spilled(backend, self.head)
        return pages


class RunCache:
    """A writer takes a run out, and puts it back only if its commit succeeds."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._pid = os.getpid()
        self._mutex = threading.RLock()
        self._runs: dict[bytes, CachedRun] = {}  # least recently written first
        self.memory = 0

    def take(self, key: bytes) -> CachedRun | None:
        if self._pid != os.getpid():
            self._start()  # a thread of the parent may have held the mutex
        with self._mutex:
            run = self._runs.pop(key, None)
            self.memory -= run.memory if run else 0
            return run

    def put(self, key: bytes, run: CachedRun) -> None:
        if run.builder is None:
            return
        if run.builder.memory > CACHE_BYTES:
            run.builder.drop_cached_values()
        run.memory = run.builder.memory
        with self._mutex:
            self.take(key)  # a signal handler's write may have left it
            self._runs[key] = run
            self.memory += run.memory
            while self.memory > CACHE_BYTES and self._runs:
                self.take(next(iter(self._runs)))

    def forget(self, key: bytes | None) -> None:
        for forgotten in list(self._runs) if key is None else [key]:
            self.take(forgotten)
