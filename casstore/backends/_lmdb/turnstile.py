"""Makes processes take turns at the directory's lock.

`flock` grants a shared lock even while a writer waits, so overlapping readers could starve it.
Whoever asks for the directory's lock therefore holds the turnstile until it is granted, and those
who come later wait there. The turnstile is an exclusive `flock` on the data file, since a read-only
store can create no other. It protects no data: a process that skips it is unfair, but safe. So one
whose holder does not move on is skipped.
"""

import os
import time
from pathlib import Path

from ..._lock_holders import holders_of
from ..._stalls import LOOK_SECONDS, Stall
from . import syscalls
from .descriptors import Descriptor
from .syscalls import EXCLUSIVE, SHARED, UNLOCK
from .waiting import is_given_up, wait_for_lock

_TURN_SECONDS = 0.5
_GAP_SECONDS = 0.02


class Turnstile:
    """The caller holds the directory's mutex, and unlocks the directory whatever happens."""

    def __init__(self, directory: Path, data_file: Path) -> None:
        self._path = os.fsencode(data_file)
        self._file = Descriptor()
        self._inode = 0
        what = f"the lock of store {str(directory)!r}"
        self._stall = Stall(what, directory, work_file=data_file, data_file=data_file)

    def lock(self, directory: Descriptor, mode: int) -> None:
        """Wait for a turn, and then for the directory's lock."""
        assert directory.fd is not None
        while (fd := self._descriptor()) is not None:
            try:
                has_turn = syscalls.try_lock(fd, EXCLUSIVE)
                if has_turn and syscalls.try_lock(directory.fd, mode):
                    return
                # One that waited at a file that gc has replaced would hold nobody back.
                if self._is_current():
                    if not (has_turn or self._wait_for_turn()) and mode == SHARED:
                        self._leave_a_gap(directory.fd)
                    self._wait_for_directory(directory, mode)
                    return
            finally:
                if self._file.fd is not None:
                    syscalls.flock(self._file.fd, UNLOCK)
            self.close()
        self._wait_for_directory(directory, mode)

    def close(self) -> None:
        """The next use opens whichever file is then the data file."""
        self._file.close()

    def _is_current(self) -> bool:
        try:
            return syscalls.inode_and_size(self._path)[0] == self._inode
        except FileNotFoundError:
            return False

    def _wait_for_turn(self) -> bool:
        """False if the turnstile does not change hands between two looks."""
        looks: list[list[int]] = []

        def has_changed_hands() -> bool:
            looks.append([holder.pid for holder in holders_of(self._path)])
            return len(looks) == 1 or looks[-1] != looks[-2]

        if is_given_up(self._file) or self._stall.has_just_failed:
            return False
        return wait_for_lock(self._file, EXCLUSIVE, _TURN_SECONDS, has_changed_hands)

    def _leave_a_gap(self, directory_fd: int) -> None:
        """The turnstile's holder may be a healthy writer, which readers must not starve."""
        if not (syscalls.try_lock(directory_fd, EXCLUSIVE) or self._stall.has_just_failed):
            time.sleep(_GAP_SECONDS)

    def _wait_for_directory(self, directory: Descriptor, mode: int) -> None:
        assert directory.fd is not None
        if not syscalls.try_lock(directory.fd, mode):
            if self._stall.has_just_failed:
                self._stall.check()
            wait_for_lock(directory, mode, LOOK_SECONDS, self._stall.check)
            self._stall.end()

    def _descriptor(self) -> int | None:
        """None while the store has no data file."""
        if self._file.fd is None:
            try:
                self._inode = os.fstat(self._file.open(self._path)).st_ino
            except FileNotFoundError:
                return None
        return self._file.fd
