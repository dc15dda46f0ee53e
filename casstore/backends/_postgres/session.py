"""One process's use of a store: its pools, its receipts and each thread's open transaction."""

import threading
import time
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from uuid import uuid4

from ..._interrupts import Finally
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
            receipt = self._next_receipt()
            [(applied,)] = self.pool.query("commit", *receipt, *first[0])
            self._spare_receipts.append(receipt)
            if not applied:
                raise Conflict(REFUSED)
        else:
            first.clear()
            transaction = Transaction(self.pool, self._next_receipt())
            with Finally(partial(self._finish, transaction)):
                transaction.commit(changes, chunks)

    def exclusive(self, key: bytes) -> Finally[None]:
        if outer := self._pinned.transaction:
            return Finally(lambda: None, begin=partial(outer.exclude, key))
        transaction = Transaction(self.pool, self._next_receipt())
        pin = partial(self._pin, transaction, key)
        return Finally(partial(self._finish, transaction), begin=pin)

    def close(self) -> None:
        try:
            self.leases.close()
        finally:
            self.pool.close()

    def _pin(self, transaction: Transaction, key: bytes) -> None:
        transaction.exclude(key)
        self._pinned.transaction = transaction

    def _finish(self, transaction: Transaction) -> None:
        """A commit that returned stands, whatever was raised later."""
        if self._pinned.transaction is transaction:
            self._pinned.transaction = None
        if transaction.finish():
            self._spare_receipts.append(transaction.receipt)

    def _next_receipt(self) -> Receipt:
        """One whose commit fails is not used again, which parts from a clone that is ahead."""
        try:
            writer, last = self._spare_receipts.pop()
        except IndexError:
            writer, last = uuid4(), 0
        # Clones of a process, as from a machine's snapshot, share a writer. Had they counted
        # alike, one's commit would pass for a copy of the other's, and never be applied.
        return Receipt(writer, max(last + 1, time.time_ns()))
