"""Run locks: rows that expire by the server's clock unless their holder's process renews them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from uuid import UUID, uuid4

from blake3 import blake3

from ..._errors import Error
from .pool import Pool

_RENEWALS_PER_LEASE = 4


def lease_name(key: bytes) -> UUID:
    return UUID(bytes=blake3(key).digest(16))


class Leases:
    """Has a pool to itself, so that commits which wait cannot starve a renewal."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._length = timedelta(seconds=pool.address.lease_seconds)
        self._mutex = threading.Lock()
        self._held: dict[UUID, UUID] = {}  # from holder to run
        self._is_renewing = False
        self._closed = threading.Event()

    def hold(self, key: bytes) -> Callable[[], None] | None:
        run, holder = lease_name(key), uuid4()
        if not self._pool.query("hold", run, holder, self._length):
            return None
        with self._mutex:
            if not self._is_renewing:
                threading.Thread(target=self._renew, name="casstore-leases", daemon=True).start()
                self._is_renewing = True
            self._held[holder] = run
        return partial(self._release, holder)

    def close(self) -> None:
        self._closed.set()
        self._release(*self._held)
        self._pool.close()

    def _release(self, *holders: UUID) -> None:
        if self._pool.is_inherited:
            return
        with self._mutex:
            held = {holder: self._held.pop(holder) for holder in holders if holder in self._held}
        if held:
            with suppress(Error):  # the leases then run out by themselves
                self._pool.query("release", list(held.values()), list(held))

    def _renew(self) -> None:
        while not self._closed.wait(self._length.total_seconds() / _RENEWALS_PER_LEASE):
            with self._mutex:
                held = dict(self._held)
                if not held:
                    self._is_renewing = False
                    return
            with suppress(Error):  # a lease that has lapsed is renewed later, unless it is taken
                self._pool.query("renew", list(held.values()), list(held), self._length)
