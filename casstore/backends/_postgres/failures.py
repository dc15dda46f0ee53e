"""Decides which of psycopg's errors are worth another try, and names the cause of the others."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

import psycopg

from ..._errors import Corrupt, DiskFull, Error, StorageError

T = TypeVar("T")

# SQLSTATE prefixes: a lost connection, a deadlock or serialization failure, a shutdown, a
# transaction that idled for too long, and the server's lock_timeout.
_PASSING = ("08", "40", "57P", "25P03", "55P03")
# A failure to connect has no SQLSTATE. A refusal in other words is retried, and reported later.
_REFUSAL = re.compile(r"authentication failed|no password|does not exist|pg_hba|invalid .*value")
_DAMAGE = ("XX001", "XX002", "23505")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.005, 0.25


def retrying(seconds: float, work: Callable[[], T]) -> T:
    """Repeat `work` for up to `seconds` from its first passing failure."""
    deadline, pause = None, _FIRST_PAUSE_SECONDS
    while True:
        try:
            return work()
        except psycopg.Error as error:
            deadline = deadline or time.monotonic() + seconds
            failure = None
            if not _is_passing(error) or time.monotonic() >= deadline:
                failure = _translate(error)
        if failure:
            raise failure  # out here, since psycopg's error holds the connection and its password
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _is_passing(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError) and not _REFUSAL.search(str(error))
    return error.sqlstate.startswith(_PASSING)


def _translate(error: psycopg.Error) -> Error:
    reason = " ".join((error.diag.message_primary or str(error)).split())
    if error.sqlstate in _DAMAGE:
        return Corrupt(f"the PostgreSQL store is damaged: {reason}")
    if error.sqlstate == "53100":
        return DiskFull(f"the PostgreSQL server's disk is full: {reason}")
    return StorageError(f"cannot use the PostgreSQL store: {reason}")
