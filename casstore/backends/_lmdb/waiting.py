"""A wait for an `flock` that can be given up.

The call has no timeout, and polling would lose the place in the kernel's queue. So another thread
makes it. A caller that gives up leaves its descriptor to that thread, which closes it once the call
returns, and that frees the lock.
"""

import _thread
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from ..._interrupts import Finally
from . import descriptors, syscalls
from .descriptors import Descriptor

_POLL_SECONDS = 0.002
_IDLE_SECONDS = 1  # starting a thread for each wait would double the cost of a contended save

# Both are guarded by `descriptors.mutex`.
_idle: list[SimpleQueue["_Wait"]] = []  # the inbox of each thread that has no work
_given_up: set[Descriptor] = set()


def wait_for_lock(file: Descriptor, mode: int, seconds: float, go_on: Callable[[], bool]) -> bool:
    """Asks `go_on` every so many seconds. Unless this returns True, `file` may have been closed."""
    wait = _Wait(file, mode)
    with Finally(wait.leave):
        if not is_given_up(file) and wait.start():
            while not wait.ended.acquire(timeout=seconds):
                if not go_on():
                    return False
            if wait.is_granted:
                return True
    return _poll(file, mode, seconds, go_on)


def is_given_up(file: Descriptor) -> bool:
    """Whether a thread is still left waiting for this file. A second one would be of no use."""
    if not _given_up or file.fd is None:
        return False
    with descriptors.mutex:
        fds = [each.fd for each in _given_up if each.fd is not None]
        return any(os.path.sameopenfile(file.fd, fd) for fd in fds)


def forget_threads() -> None:
    """In a forked child, which has none of them."""
    _idle.clear()
    _given_up.clear()


def _poll(file: Descriptor, mode: int, seconds: float, go_on: Callable[[], bool]) -> bool:
    assert file.fd is not None
    ask_at = time.monotonic() + seconds
    while not syscalls.lock_if_free(file.fd, mode):
        time.sleep(_POLL_SECONDS)
        if time.monotonic() >= ask_at:
            if not go_on():
                return False
            ask_at = time.monotonic() + seconds
    return True


class _Wait:
    def __init__(self, file: Descriptor, mode: int) -> None:
        self.ended = threading.Lock()
        self.ended.acquire()
        self.is_granted = False
        self._file = file
        self._mode = mode
        self._left_behind = Descriptor()
        self._is_wanted, self._is_in_kernel = True, False

    def start(self) -> bool:
        if sys.is_finalizing():  # no other thread runs any more
            return False
        with descriptors.mutex:
            if _idle:
                inbox = _idle[-1]
                del _idle[-1]  # unlike after `pop`, no signal can come before the next line
                inbox.put(self)
                return True
        try:
            _thread.start_new_thread(_serve, (self,))  # `Thread.start` would wait for it
        except RuntimeError:
            return False
        return True

    def leave(self) -> None:
        with descriptors.mutex:
            self._is_wanted = False
            if self._is_in_kernel and self._left_behind.fd is None:
                _given_up.add(self._left_behind)
                self._file.move_to(self._left_behind)

    def run(self) -> None:
        with descriptors.mutex:
            if not self._is_wanted or (fd := self._file.fd) is None:
                return
            self._is_in_kernel = True
        with suppress(OSError):  # then the caller polls, which reports the error
            syscalls.lock(fd, self._mode)
            self.is_granted = True
        with descriptors.mutex:
            self._is_in_kernel = False
            if not self._is_wanted:
                _given_up.discard(self._left_behind)
                self._left_behind.close()


def _serve(wait: _Wait) -> None:
    inbox: SimpleQueue[_Wait] = SimpleQueue()
    while True:
        wait.run()
        with descriptors.mutex:
            _idle.append(inbox)
        wait.ended.release()
        try:
            wait = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with descriptors.mutex:
                if inbox in _idle:
                    _idle.remove(inbox)
                    return
            wait = inbox.get()
