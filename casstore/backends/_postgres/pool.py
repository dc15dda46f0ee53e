"""One process's connections. They carry no session state, which PgBouncer would mix up."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import psycopg
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from ..._errors import StorageError
from .address import Address
from .failures import retrying
from .statements import ADAPTERS, Connection, Result, Statements

T = TypeVar("T")

_WAIT_SECONDS = 1  # asking again also makes a pool that has given up on the server try anew


def connect(address: Address) -> Connection:
    return psycopg.connect(
        address.conninfo,
        autocommit=True,
        prepare_threshold=None,
        cursor_factory=psycopg.RawCursor,
        context=ADAPTERS,
    )


class _Connector:
    """Connects for psycopg's pool, which would back off for long and keep the reason to itself."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self.is_closed = False
        self.failure = ""

    def connect(self, *_: object, **__: object) -> Connection:
        return retrying(self._address.retry_seconds, self._attempt)

    def _attempt(self) -> Connection:
        if self.is_closed:
            raise StorageError("the store is closed")
        try:
            connection = connect(self._address)
        except psycopg.Error as error:
            self.failure = str(error)
            raise
        self.failure = ""
        return connection


class _ProcessPool(ConnectionPool[Connection]):
    pid = 0

    def __del__(self) -> None:
        # This waits for the pool's threads, which are gone in a child and at exit.
        if self.pid == os.getpid() and not sys.is_finalizing():
            super().__del__()


class Pool:
    def __init__(self, address: Address, statements: Statements, size: int) -> None:
        self.address = address
        self.statements = statements
        self._connector = _Connector(address)
        self._pool = _ProcessPool(
            connection_class=cast(type[Connection], self._connector),
            min_size=0,
            max_size=size,
            open=False,
            name="casstore",
            reconnect_timeout=0,
            num_workers=1,
        )
        self._pool.pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Then the connections are the parent process's, and must be left alone."""
        return self._pool.pid != os.getpid()

    def query(self, name: str, *arguments: object) -> Result:
        """Run a statement that is safe to repeat, as a transaction of its own."""

        def attempt() -> Result:
            connection = self.take()
            try:
                return self.statements.run(connection, name, *arguments)
            finally:
                self.give_back(connection)

        return self.retrying(attempt)

    def retrying(self, work: Callable[[], T]) -> T:
        return retrying(self.address.retry_seconds, work)

    def take(self) -> Connection:
        """Waits for as long as other threads use every connection, or a new one is on its way."""
        while not self._connector.is_closed:
            with suppress(PoolClosed, PoolTimeout):
                if self._pool.closed:
                    self._pool.open()
                return self._pool.getconn(_WAIT_SECONDS)
            if failure := self._connector.failure:
                raise psycopg.OperationalError(failure)
        raise StorageError("the store is closed")

    def give_back(self, connection: Connection) -> None:
        status = connection.pgconn.transaction_status
        try:
            if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(psycopg.Error):
                    connection.rollback()
        finally:
            self._pool.putconn(connection)

    def close(self) -> None:
        self._connector.is_closed = True
        self._pool.close()
