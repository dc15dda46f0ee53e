"""Tells whether a file lock's holder is slow or stands still, and gives up on the latter."""

import math
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from time import monotonic, sleep
from typing import Literal, NamedTuple

from ._errors import InvalidInput, StorageError
from ._lock_holders import Holder, holders_of

LOOK_SECONDS = 0.25

_POLL_SECONDS = 0.05
_VARIABLE = "CASSTORE_STALL_SECONDS"
_STOPPED_SECONDS = 30
_IDLE_FACTOR = 1.5  # one that is not seen to be stopped may be waiting for a slow disk
_SLOWEST_BYTES_A_SECOND = 50 << 20  # or be out of sight, and checking the whole file
_INTERRUPTED_SECONDS = 3
_WARN_SECONDS, _WARN_AGAIN_SECONDS = 5, 60
_FORGET_SECONDS = 30
_LONGEST_STEP_SECONDS = 1  # after more, this process was suspended too, or was not waiting


class _Sign(NamedTuple):
    """It changes when the holder makes progress."""

    holder: Holder | None
    written: int = 0  # when the work file last was, for a holder whose CPU time is hidden


class Stall:
    """Outlasts a wait, so that callers who were queued behind it do not start counting afresh."""

    def __init__(self, what: str, lock: Path, work_file: Path, data_file: Path) -> None:
        self._what = what
        self._lock = lock
        self._work_file = work_file  # which the holder writes to
        self._data_file = data_file
        self._limit = _limit()
        self.end()

    def end(self) -> None:
        self._still: dict[_Sign, float] = {}  # for how many seconds each sign has been the same
        self._looked = self._failed = -math.inf
        self._waited = 0.0
        self._warn_at = min(_WARN_SECONDS, self._limit / 2)

    @property
    def has_just_failed(self) -> bool:
        return monotonic() - self._failed < _LONGEST_STEP_SECONDS

    def poll(self, try_lock: Callable[[], bool]) -> None:
        while not try_lock():
            sleep(_POLL_SECONDS)
            self.check()

    def check(self) -> Literal[True]:
        """Call this often during a wait. It warns, and in the end raises."""
        now = monotonic()
        if now - self._looked < LOOK_SECONDS and not self.has_just_failed:
            return True
        if now - self._looked > _FORGET_SECONDS:
            self.end()
        step, self._looked = min(now - self._looked, _LONGEST_STEP_SECONDS), now
        self._waited += step if self._still else LOOK_SECONDS
        self._still = {s: self._still.get(s, -step) + step for s in self._signs()}
        for sign, seconds in self._still.items():
            if seconds >= self._patience(sign.holder):
                self._failed = now
                raise StorageError(self._failure(sign.holder, seconds))
        if self._waited >= self._warn_at:
            self._warn_at += _WARN_AGAIN_SECONDS
            self._warn()
        return True

    def _signs(self) -> list[_Sign]:
        status = _status(self._work_file)
        written = status.st_mtime_ns if status else 0
        holders = holders_of(self._lock)
        signs = [_Sign(each, written if each.cpu_ticks is None else 0) for each in holders]
        return signs or [_Sign(None, written)]

    def _patience(self, holder: Holder | None) -> float:
        limit = min(self._limit, _INTERRUPTED_SECONDS) if _is_interrupted() else self._limit
        if holder and holder.is_stopped:
            return limit
        size = status.st_size if (status := _status(self._data_file)) else 0
        return limit * _IDLE_FACTOR + size / _SLOWEST_BYTES_A_SECOND

    def _warn(self) -> None:
        import logging  # which is slow to load

        holders = " and ".join(str(sign.holder or "another process") for sign in self._still)
        logging.getLogger("casstore.locks").warning(
            "casstore has been waiting %.0f s for %s, held by %s", self._waited, self._what, holders
        )

    def _failure(self, holder: Holder | None, seconds: float) -> str:
        if holder and holder.is_stopped:
            cure = f"Continue it with `kill -CONT {holder.pid}`, or end it"
        else:
            cure = "If it is suspended or in a debugger, continue it or end it"
        return (
            f"gave up waiting for {self._what}, held by {holder or 'another process'}: it has made"
            f" no progress for {seconds:.0f} s. Nothing stored is lost. {cure}, and try again;"
            f" to wait longer, set {_VARIABLE}"
        )


def _is_interrupted() -> bool:
    """Cleaning up after Ctrl-C uses the store too, from any thread, and must not wait in full."""
    handled: object = sys._current_exceptions().get(threading.main_thread().ident or 0)
    if isinstance(handled, tuple):  # before Python 3.12
        handled = handled[1]
    while isinstance(handled, Exception):
        handled = handled.__context__
    return isinstance(handled, KeyboardInterrupt)


def _status(path: Path) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _limit() -> float:
    text = os.environ.get(_VARIABLE)
    try:
        seconds = float(text) if text else _STOPPED_SECONDS
    except ValueError:
        seconds = 0
    if not seconds > 0:
        raise InvalidInput(f"{_VARIABLE} must be a number of seconds above 0, or inf, not {text!r}")
    return seconds
