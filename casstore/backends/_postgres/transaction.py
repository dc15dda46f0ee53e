"""A transaction of several statements, which starts over if its connection is lost.

Starting over lets other writers in for a moment. Heads are compared again, so the worst outcome
is a `Conflict`.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar
from uuid import UUID

from .._protocol import Change, Conflict
from .batches import batches, gate_of
from .connection import Connection
from .pool import Loan, Pool
from .statements import Result

T = TypeVar("T")

REFUSED = "a run changed, or a chunk was swept, during the commit"


class Receipt(NamedTuple):
    """Names a commit. A writer has one in flight at a time, and numbers them upwards."""

    writer: UUID
    number: int


class Transaction:
    """Used by one thread."""

    def __init__(self, pool: Pool, receipt: Receipt) -> None:
        self._pool = pool
        self.receipt = receipt
        self._loan = Loan()
        self._is_intact = False  # it has begun, and no work has been cut short since
        self._has_finished = False
        self._gates: list[int] = []
        self._commits: list[tuple[Iterable[Change], Mapping[bytes, bytes]]] = []

    def query(self, name: str, *arguments: object) -> Result:
        return self._retrying(lambda connection: connection.run(name, *arguments))

    def exclude(self, key: bytes) -> None:
        self.query("exclude", gate_of(key))
        self._gates.append(gate_of(key))

    def commit(self, changes: Iterable[Change], chunks: Mapping[bytes, bytes]) -> None:
        if not self._retrying(lambda connection: _apply(connection, changes, chunks)):
            raise Conflict(REFUSED)
        self._commits.append((changes, chunks))

    def finish(self) -> bool:
        """Whether this call committed anything. A later call only lets go of the connection."""
        commits = bool(self._commits) and not (self._has_finished or self._pool.is_inherited)
        self._has_finished = True
        try:
            if commits:
                self.query("end")
        finally:
            self._pool.give_back(self._loan)
        return commits

    def _retrying(self, work: Callable[[Connection], T]) -> T:
        def attempt() -> T:
            try:
                connection = self._loan.connection if self._is_intact else None
                self._is_intact = False
                result = work(connection or self._begin())
                self._is_intact = True
                return result
            except BaseException:
                self._pool.give_back(self._loan)
                raise

        return self._pool.retrying(attempt)

    def _begin(self) -> Connection:
        self._pool.give_back(self._loan)
        connection = self._pool.take(self._loan)
        connection.run("begin")
        # The server ends the transaction of a client that was paused or cut off.
        connection.run("limit_idling", round(self._pool.address.idle_seconds * 1000))
        [(was_applied,)] = connection.run("claim", *self.receipt)
        if not was_applied:  # else only the reply to COMMIT was lost
            for gate in self._gates:
                connection.run("exclude", gate)
            if not all(_apply(connection, *commit) for commit in self._commits):
                raise Conflict(REFUSED)
        return connection


def _apply(
    connection: Connection, changes: Iterable[Change], chunks: Mapping[bytes, bytes]
) -> bool:
    """All of the batches, or none."""
    connection.run("savepoint")
    is_applied = all(connection.run("apply", *batch)[0][0] for batch in batches(changes, chunks))
    if not is_applied:
        connection.run("undo_savepoint")
    connection.run("keep_savepoint")
    return is_applied
