"""A transaction of several statements, which starts over if its connection is lost.

Starting over lets other writers in for a moment. Heads are compared again, so the worst outcome
is a `Conflict`.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar
from uuid import UUID

from psycopg.pq import TransactionStatus

from .._protocol import Change, Conflict
from .batches import batches, gate_of
from .pool import Pool
from .statements import Connection, Result

T = TypeVar("T")

REFUSED = "a run changed, or a chunk was swept, during the commit"
_LEAST_IDLE_SECONDS = 10  # a healthy client computes between statements


class Receipt(NamedTuple):
    """Names a commit. A writer has one in flight at a time, and numbers them upwards."""

    writer: UUID
    number: int


class Transaction:
    """Used by one thread."""

    def __init__(self, pool: Pool, receipt: Receipt) -> None:
        self._pool = pool
        self._run = pool.statements.run
        self._receipt = receipt
        self._connection: Connection | None = None
        self._gates: list[int] = []
        self._commits: list[tuple[Iterable[Change], Mapping[bytes, bytes]]] = []

    def query(self, name: str, *arguments: object) -> Result:
        return self._retrying(lambda connection: self._run(connection, name, *arguments))

    def exclude(self, key: bytes) -> None:
        self.query("exclude", gate_of(key))
        self._gates.append(gate_of(key))

    def commit(self, changes: Iterable[Change], chunks: Mapping[bytes, bytes]) -> None:
        self._retrying(lambda connection: self._apply(connection, changes, chunks))
        self._commits.append((changes, chunks))

    def finish(self) -> None:
        if self._pool.is_inherited:
            return
        try:
            if self._commits:
                self._retrying(Connection.commit)
        finally:
            self._let_go()

    def _retrying(self, work: Callable[[Connection], T]) -> T:
        def attempt() -> T:
            try:
                return work(self._connection or self._begin())
            finally:
                connection = self._connection
                if connection and connection.info.transaction_status != TransactionStatus.INTRANS:
                    self._let_go()

        return self._pool.retrying(attempt)

    def _begin(self) -> Connection:
        connection = self._connection = self._pool.take()
        try:
            self._run(connection, "begin")
            # The server ends the transaction of a client that was paused or cut off.
            idle = max(self._pool.address.lease_seconds, _LEAST_IDLE_SECONDS)
            self._run(connection, "limit_idling", round(idle * 1000))
            [(was_applied,)] = self._run(connection, "claim", *self._receipt)
            if not was_applied:  # else only the reply to COMMIT was lost
                for gate in self._gates:
                    self._run(connection, "exclude", gate)
                for changes, chunks in self._commits:
                    self._apply(connection, changes, chunks)
        except BaseException:
            self._let_go()
            raise
        return connection

    def _apply(
        self, connection: Connection, changes: Iterable[Change], chunks: Mapping[bytes, bytes]
    ) -> None:
        with connection.transaction():  # a savepoint, which takes back the earlier batches
            for arguments in batches(changes, chunks):
                if not self._run(connection, "apply", *arguments)[0][0]:
                    raise Conflict(REFUSED)

    def _let_go(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            self._pool.give_back(connection)
