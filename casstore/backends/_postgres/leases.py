"""Run locks: rows that expire by the server's clock unless their holder's process renews them."""

import _thread
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from queue import Empty, SimpleQueue
from uuid import UUID, uuid4

from blake3 import blake3

from ..._errors import Error
from .connection import Connection
from .failures import retrying
from .pool import Pool

_RENEWALS_PER_LEASE = 4
_RELEASE_SECONDS = 2  # a lease runs out by itself, so an outage need not hold up its holder's exit
_CLOSE_SECONDS = 1


def lease_name(key: bytes) -> UUID:
    return UUID(bytes=blake3(key).digest(16))


class Leases:
    """Has a pool to itself, so that commits which wait cannot starve a renewal."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._length = timedelta(seconds=pool.address.lease_seconds)
        self._mutex = threading.RLock()
        self._asked: dict[UUID, UUID] = {}  # from holder to run, for all that the server may have
        self._renewed: dict[UUID, UUID] = {}  # those of them that are still wanted
        self._renewing = threading.Lock()  # held by the thread that renews
        self._closings: SimpleQueue[None] = SimpleQueue()

    def hold(self, key: bytes) -> Callable[[], None] | None:
        run, holder = lease_name(key), uuid4()
        ask = partial(self._ask, run, holder)
        try:
            if not self._pool.retrying(partial(self._pool.lend, ask)):
                del self._asked[holder]
                return None
            with self._mutex:
                self._renewed[holder] = run
                if not self._renewing.locked():
                    # Ctrl-C in `Thread.start` can leave its thread waiting for ever.
                    _thread.start_new_thread(self._renew, ())
            return partial(self._release, holder)
        except Error:
            self._asked.pop(holder, None)  # a server that failed to grant it would fail again
            raise
        except BaseException:
            self._release(holder)
            raise

    def close(self) -> None:
        self._closings.put(None)
        try:
            self._release(*self._asked)
        finally:
            self._pool.close()
        if self._renewing.acquire(timeout=_CLOSE_SECONDS):
            self._renewing.release()

    def _ask(self, run: UUID, holder: UUID, connection: Connection) -> bool:
        self._asked[holder] = run
        return bool(connection.run("hold", run, holder, self._length))

    def _release(self, *holders: UUID) -> None:
        """Called again after an interrupt, it finishes the job."""
        if self._pool.is_inherited:
            return
        with self._mutex:
            for holder in holders:
                self._renewed.pop(holder, None)
        held = {holder: run for holder in holders if (run := self._asked.get(holder))}
        if not held:
            return
        arguments = list(held.values()), list(held)
        seconds = min(self._pool.address.retry_seconds, _RELEASE_SECONDS)
        with suppress(Error):
            retrying(seconds, lambda: self._pool.lend(lambda c: c.run("release", *arguments)))
        for holder in held:
            self._asked.pop(holder, None)

    def _renew(self) -> None:
        if not self._renewing.acquire(blocking=False):
            return  # another thread was started first
        while held := self._next_renewal():
            with suppress(Error):  # a lease that has lapsed is renewed later, unless it is taken
                self._pool.query("renew", list(held.values()), list(held), self._length)

    def _next_renewal(self) -> dict[UUID, UUID]:
        """Waits until it is due. If there is none, the next `hold` starts another thread."""
        is_closed = True
        try:
            self._closings.get(timeout=self._length.total_seconds() / _RENEWALS_PER_LEASE)
            self._closings.put(None)  # for a thread that has yet to start
        except Empty:
            is_closed = False
        with self._mutex:
            held = {} if is_closed else dict(self._renewed)
            if not held:
                self._renewing.release()
            return held
