"""A store's runs. Records are added with `append`, and read through a `view`."""

from collections.abc import Callable

from .._errors import RunLocked
from .._format.header import Access
from ..backends import Backend
from ..backends._optional import about_holder
from .committer import Committer, Request
from .operations import Receipt, Write
from .queue import Queue
from .store_header import StoreHeader
from .view import View


class Log:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.header = StoreHeader(backend)
        self._committer = Committer(backend, self.header)
        self._queue = Queue(self._committer)
        self.require("read")

    def append(self, *writes: Write, linger: float = 0) -> Receipt:
        """Commit atomically and durably. For `linger` seconds, another write may join in."""
        return self._queue.commit(Request(writes), linger)

    async def aappend(self, *writes: Write) -> Receipt:
        """Writes keep the order in which they were first awaited, and survive a cancellation."""
        return await self._queue.acommit(Request(writes))

    def view(self, key: bytes) -> View:
        return View(self._backend, key)

    def wait_for_queued(self, key: bytes) -> None:
        self._queue.wait_for_queued(key)

    def require(self, access: Access) -> None:
        self.header.require(access)

    def hold(self, key: bytes, name: str) -> Callable[[], None]:
        """Take a run's lock, and return what releases it."""
        self.require("write")
        release = self._backend.hold(key)
        if release is None:
            about = about_holder(self._backend, key)
            raise RunLocked(f"run {name!r} is being recorded by another holder{about}")
        return release

    def forget(self, key: bytes | None = None) -> None:
        """Make the next write read the run again, so that it builds on no damaged bytes."""
        self._committer.cache.forget(key)

    def close(self, *, wait: bool = True) -> None:
        """With `wait`, the writes of cancelled tasks are finished first."""
        self._queue.close(wait=wait)
        self.forget()
