"""One process's connections. They carry no session state, which PgBouncer would mix up.

psycopg's own pool loses a connection, or its lock, to a Ctrl-C at the wrong moment. Here a loan
exists before it is granted, and giving it back is right after any part of taking it.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import TypeVar

from ..._errors import StorageError
from ..._interrupts import Finally
from .address import Address
from .connection import Connection
from .failures import retrying
from .patience import Patience
from .stalls import diagnose
from .statements import Result, Statements

T = TypeVar("T")

_WAIT_SECONDS = 0.25
_UNUSED_SECONDS = 600  # after this, a connection that a burst of threads left behind is closed


class Loan:
    def __init__(self) -> None:
        self.connection: Connection | None = None
        self.wakeups: SimpleQueue[None] = SimpleQueue()


class Pool:
    def __init__(self, address: Address, statements: Statements, size: int) -> None:
        self.address = address
        self.diagnose = partial(diagnose, address, statements)
        self._statements = statements
        self._size = size
        self._pid = os.getpid()
        self._mutex = threading.RLock()
        self._line: list[Loan] = []  # the first `size` may have a connection
        self._idle: list[Connection] = []  # the one used last is at the end
        self._is_closed = False

    @property
    def is_inherited(self) -> bool:
        """Then the connections are the parent process's, and must be left alone."""
        return self._pid != os.getpid()

    def query(self, name: str, *arguments: object) -> Result:
        """Run a statement that is safe to repeat, as a transaction of its own."""
        return self.retrying(lambda: self.lend(lambda connection: connection.run(name, *arguments)))

    def retrying(self, work: Callable[[], T]) -> T:
        return retrying(self.address.retry_seconds, work)

    def lend(self, work: Callable[[Connection], T]) -> T:
        loan = Loan()
        with Finally(partial(self.give_back, loan)):
            return work(self.take(loan))

    def take(self, loan: Loan) -> Connection:
        """The caller must give the loan back, even if this fails."""
        with self._mutex:
            self._line.append(loan)
        if len(self._line) > self._size:
            self._wait_for_turn(loan)
        with self._mutex:
            if self._is_closed:
                raise StorageError("the store is closed")
            if self._idle:
                connection = loan.connection = self._idle[-1]
                del self._idle[-1]  # Ctrl-C could come between a `pop` and keeping its result
                return connection
        connection = loan.connection = Connection(self.address, self._statements, self.diagnose)
        connection.open()
        return connection

    def give_back(self, loan: Loan) -> None:
        """This is safe to repeat."""
        if self.is_inherited:
            return
        connection = loan.connection
        if connection and connection.is_open:
            connection.reset()
        with self._mutex:
            if connection and connection.is_open and not self._is_closed:
                # Ctrl-C could come between an `append` and the line after it.
                self._idle += [connection]
                loan.connection = None
                self._close_idle(connection.last_used - _UNUSED_SECONDS)
            elif connection:
                connection.close()
                if connection.has_connected:  # the others lead to the same server
                    self._close_idle(monotonic())
                loan.connection = None
            if loan in self._line:
                self._line.remove(loan)
            if len(self._line) >= self._size:
                self._line[self._size - 1].wakeups.put(None)

    def close(self) -> None:
        """A connection that is in use is closed when it is given back."""
        with self._mutex:
            self._is_closed = True
            self._close_idle(monotonic())

    def _wait_for_turn(self, loan: Loan) -> None:
        reason = f"all of this process's connections for such calls ({self._size}) are waiting"
        patience = Patience(self.address.timeout_seconds, lambda: reason)
        while loan not in self._line[: self._size] and not self._is_closed:
            patience.tick()
            with suppress(Empty):
                loan.wakeups.get(timeout=_WAIT_SECONDS)

    def _close_idle(self, unused_since: float) -> None:
        while self._idle and self._idle[0].last_used <= unused_since:
            self._idle[0].close()
            del self._idle[0]
