"""One process's use of a store: its pools, its receipts and each thread's open transaction."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from uuid import uuid4

from ..._errors import StorageError
from .._protocol import Change, Conflict
from .address import Address
from .batches import batches
from .leases import Leases
from .pool import Pool
from .statements import Result, Statements
from .transaction import REFUSED, Receipt, Transaction

_MAX_CONNECTIONS = 8  # opened only as threads need them


class _Pinned(threading.local):
    transaction: Transaction | None = None


class Session:
    def __init__(self, address: Address, statements: Statements) -> None:
        self.pool = Pool(address, statements, _MAX_CONNECTIONS)
        self.leases = Leases(Pool(address, statements, 1))
        self._pinned = _Pinned()
        self._spare_receipts: list[Receipt] = []

    def query(self, name: str, *arguments: object) -> Result:
        return (self._pinned.transaction or self.pool).query(name, *arguments)

    def commit(self, changes: Iterable[Change], chunks: Mapping[bytes, bytes]) -> None:
        if self._pinned.transaction:
            self._pinned.transaction.commit(changes, chunks)
        elif len(first := list(islice(batches(changes, chunks), 2))) == 1:
            with self._receipt() as receipt:
                [(applied,)] = self.pool.query("commit", *receipt, *first[0])
            if not applied:
                raise Conflict(REFUSED)
        else:
            first.clear()
            with self._transaction() as transaction:
                transaction.commit(changes, chunks)

    @contextmanager
    def exclusive(self, key: bytes) -> Iterator[None]:
        if self._pinned.transaction:
            self._pinned.transaction.exclude(key)
            yield
            return
        with self._transaction() as transaction:
            transaction.exclude(key)
            self._pinned.transaction = transaction
            try:
                yield
            finally:
                self._pinned.transaction = None

    def close(self) -> None:
        self.leases.close()
        self.pool.close()

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        with self._receipt() as receipt:
            transaction = Transaction(self.pool, receipt)
            try:
                yield transaction
            finally:
                transaction.finish()  # a commit that returned stands, whatever was raised later

    @contextmanager
    def _receipt(self) -> Iterator[Receipt]:
        try:
            writer, last = self._spare_receipts.pop()
        except IndexError:
            writer, last = uuid4(), 0
        # Clones of a process, as from a machine's snapshot, share a writer. Had they counted
        # alike, one's commit would pass for a copy of the other's, and never be applied.
        number = max(last + 1, time.time_ns())
        try:
            yield Receipt(writer, number)
        except StorageError:
            writer = uuid4()  # parts from a clone that is ahead
            raise
        finally:
            self._spare_receipts.append(Receipt(writer, number))
