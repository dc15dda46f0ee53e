"""Makes processes take turns at the directory's lock.

`flock` grants a shared lock even while a writer waits, so overlapping readers could starve it.
Whoever asks for the directory's lock therefore holds the turnstile until it is granted, and those
who come later wait there. The turnstile is an exclusive `flock` on the data file, since a read-only
store can create no other. It protects no data: a process that skips it is unfair, but safe.
"""

import fcntl
import os
import weakref
from collections.abc import Callable

from . import syscalls


class Turnstile:
    """The caller holds the directory's mutex."""

    def __init__(self, data_path: bytes) -> None:
        self._path = data_path
        self._fd: int | None = None
        self._close_fd: Callable[[], object] = lambda: None
        self._inode = 0

    def lock(self, directory_fd: int, mode: int) -> None:
        """Wait for a turn, and then for the directory's lock."""
        while (fd := self._descriptor()) is not None:
            try:
                if not syscalls.try_lock(fd, fcntl.LOCK_EX):
                    fcntl.flock(fd, fcntl.LOCK_EX)
                if syscalls.try_lock(directory_fd, mode):
                    return
                # A writer that waited at a file that gc has replaced would hold no reader back.
                if mode == fcntl.LOCK_SH or syscalls.inode_and_size(self._path)[0] == self._inode:
                    fcntl.flock(directory_fd, mode)
                    return
            finally:
                syscalls.flock(fd, fcntl.LOCK_UN)
            self.close()
        fcntl.flock(directory_fd, mode)

    def close(self) -> None:
        """The next use opens whichever file is then the data file."""
        self._fd = None
        self._close_fd()

    def _descriptor(self) -> int | None:
        """None while the store has no data file."""
        if self._fd is None:
            try:
                fd = os.open(self._path, os.O_RDONLY)
            except FileNotFoundError:
                return None
            closer = self._close_fd = weakref.finalize(self, os.close, fd)
            closer.atexit = False  # a daemon thread or an exit handler may still save
            self._inode = os.fstat(fd).st_ino
            self._fd = fd
        return self._fd
