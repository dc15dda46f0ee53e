"""Decides which of psycopg's errors are worth another try, and names the cause of the others."""

import re
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import psycopg
from psycopg.errors import ConnectionTimeout

from ..._errors import Corrupt, DiskFull, Error, StorageError
from ..._limits import max_open_files

T = TypeVar("T")

# SQLSTATE prefixes: a lost connection, a deadlock or serialization failure, a shutdown, a
# transaction that idled or lasted for too long, and the server's lock_timeout.
_PASSING = ("08", "40", "57P", "25P03", "25P04", "55P03")
_READ_ONLY = "25006"
_NO_DESCRIPTORS = "Too many open files"
_NO_SLOTS = re.compile(r"too many clients|connection slots")
# A server that is read-only after a failover, or a process that is short of descriptors, may as
# well stay so, and its user should soon be told.
_BRIEF_SECONDS = 3
# A failure to connect has no SQLSTATE. A refusal in other words is retried, and reported later.
_REFUSAL = re.compile(r"authentication failed|no password|does not exist|pg_hba|invalid .*value")
_DAMAGE = ("XX001", "XX002", "23505")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.005, 0.25


def retrying(seconds: float, work: Callable[[], T], *, is_first_contact: bool = False) -> T:
    """Repeat `work` for up to `seconds` from its first passing failure."""
    deadlines: dict[float, float] = {}  # by the time that a kind of failure is given
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            return work()
        except psycopg.Error as error:
            given, failure = _time_to_pass(error, seconds), None
            if is_first_contact and (isinstance(error, ConnectionTimeout) or _lacks_files(error)):
                given = 0
            now = time.monotonic()
            if now >= deadlines.setdefault(given, now + given):
                failure = _translate(error)
        if failure:
            raise failure  # out here, since psycopg's error holds the connection and its password
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def unusable(reason: str) -> StorageError:
    if _NO_DESCRIPTORS in reason:
        reason += f"; the process has reached its limit of {_file_limit()}open files (ulimit -n)"
    elif _NO_SLOTS.search(reason):
        reason += "; the server has reached its limit of max_connections"
    return StorageError(f"cannot use the PostgreSQL store: {reason}")


def _file_limit() -> str:
    return f"{limit} " if (limit := max_open_files()) < sys.maxsize else ""


def _time_to_pass(error: psycopg.Error, seconds: float) -> float:
    if error.sqlstate == _READ_ONLY or _lacks_files(error):
        return min(seconds, _BRIEF_SECONDS)
    return seconds if _is_passing(error) else 0


def _lacks_files(error: psycopg.Error) -> bool:
    return error.sqlstate is None and _NO_DESCRIPTORS in str(error)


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
    return unusable(reason)
