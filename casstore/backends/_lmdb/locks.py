"""Named locks that die with their process: `flock` on empty files."""

import fcntl
import os
import threading
from pathlib import Path

from . import forking


class FileLock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.mutex = threading.RLock()
        self._fd: int | None = None
        forking.watch(self)

    def acquire(self) -> bool:
        """The caller holds the store's lock, so the file is not unlinked under it."""
        with self.mutex:
            self._fd = os.open(self.path, os.O_RDONLY | os.O_CREAT, 0o600)
            if _try_lock(self._fd, fcntl.LOCK_EX):
                return True
            self.close()
            return False

    def release(self) -> None:
        with self.mutex:
            if self._fd is not None:
                try:
                    self.path.unlink(missing_ok=True)
                finally:
                    self.close()

    def before_fork(self) -> None:
        pass

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)

    in_child = close


def is_locked(path: Path) -> bool:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return False
    with file:
        return not _try_lock(file.fileno(), fcntl.LOCK_SH)


def remove_unheld(directory: Path) -> None:
    for path in directory.glob("*.lock"):
        if not is_locked(path):
            path.unlink()


def _try_lock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
