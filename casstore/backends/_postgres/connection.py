"""A connection that does not wait for ever. A stopped server still answers TCP's keepalives."""

import os
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.pq import TransactionStatus

from ..._errors import StorageError
from .address import Address
from .patience import Patience, Verdict
from .statements import ADAPTERS, Result, Statements

T = TypeVar("T")

NO_ANSWER = "the server does not answer"
_CANCEL_SECONDS = 2


class _Timed(psycopg.Connection[tuple[Any, ...]]):
    seconds: float
    verdict: Verdict

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._patiently(gen), *args, **kwargs)

    def _patiently(self, gen: PQGen[T]) -> PQGen[T]:
        """psycopg resumes this when the socket is ready, and also ten times a second."""
        try:
            wanted = next(gen)
            while True:
                if not (ready := (yield wanted)):
                    patience = Patience(self.seconds, self.verdict)
                    while not (ready := (yield wanted)):
                        patience.tick()
                wanted = gen.send(ready)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def __del__(self, *_: object) -> None:
        """A store may be left open, so this is no cause for psycopg's warning."""


class Connection:
    """It exists before it is opened, so that its owner can close it whenever Ctrl-C comes."""

    def __init__(
        self,
        address: Address,
        statements: Statements,
        diagnose: Callable[[str], str | None] = lambda _: NO_ANSWER,
    ) -> None:
        """`diagnose` gives the verdict on a statement that has reached its deadline."""
        self._address = address
        self._statements = statements
        self._diagnose = diagnose
        self._raw: _Timed | None = None
        self.last_used = 0.0

    @property
    def has_connected(self) -> bool:
        return self._raw is not None

    @property
    def is_open(self) -> bool:
        return self._raw is not None and not self._raw.closed

    def open(self, **settings: Any) -> None:
        try:
            self._raw = _Timed.connect(
                self._address.conninfo,
                autocommit=True,
                prepare_threshold=None,
                cursor_factory=psycopg.RawCursor,
                context=ADAPTERS,
                **settings,
            )
            self._raw.seconds = self._address.timeout_seconds
        except OSError as error:  # psycopg's own waiting can need a descriptor too
            raise psycopg.OperationalError(f"connection failed: {error}") from None
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # they may hold a socket
            if isinstance(error, psycopg.OperationalError):
                _check_for_free_descriptor()
            raise

    def run(self, name: str, *arguments: object) -> Result:
        raw = self._for(name)
        try:
            cursor = raw.execute(self._statements.text(name), arguments, binary=True)
        except psycopg.errors.ReadOnlySqlTransaction:
            raw.close()  # after a failover, a new one may reach the primary
            raise
        return [] if cursor.rownumber is None else cursor.fetchall()

    def run_script(self, name: str) -> None:
        self._for(name).execute(self._statements.script(name).encode())

    def reset(self) -> None:
        """Make it ready for its next user, or close it."""
        self.last_used = time.monotonic()
        if (raw := self._raw) is None or raw.pgconn.transaction_status == TransactionStatus.IDLE:
            return
        try:
            with suppress(psycopg.Error, StorageError):
                if raw.pgconn.transaction_status == TransactionStatus.ACTIVE:
                    _cancel(raw)
                else:
                    self.run("rollback")
        finally:
            if raw.pgconn.transaction_status != TransactionStatus.IDLE:
                self.close()

    def close(self) -> None:
        if self._raw:
            self._raw.pgconn.finish()

    def _for(self, statement: str) -> _Timed:
        assert self._raw is not None
        self._raw.verdict = partial(self._diagnose, statement)
        return self._raw


def _check_for_free_descriptor() -> None:
    """libpq gives no reason when it cannot make a socket."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        raise psycopg.OperationalError(f"connection failed: {error.strerror}") from None


def _cancel(raw: _Timed) -> None:
    """Closing alone would let the statement take a lease or a lock after its caller moved on."""
    if not psycopg.capabilities.has_cancel_safe():
        return  # an old libpq's cancel has no deadline
    raw.cancel_safe(timeout=_CANCEL_SECONDS)
    deadline = time.monotonic() + _CANCEL_SECONDS
    while raw.pgconn.is_busy() and time.monotonic() < deadline:
        time.sleep(0.001)
        raw.pgconn.consume_input()
