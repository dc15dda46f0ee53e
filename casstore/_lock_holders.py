"""Who holds an `flock`, as far as Linux's /proc tells. Elsewhere nobody is ever found."""

import os
from pathlib import Path
from typing import NamedTuple

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel fixes this number
_STATE, _USER_TIME, _SYSTEM_TIME = 0, 11, 12  # fields of a process's `stat`, after its name


class Holder(NamedTuple):
    """Two that are equal show a process that has done nothing in between."""

    pid: int
    is_stopped: bool = False
    cpu_ticks: int | None = None  # None if the process is hidden from this user

    def __str__(self) -> str:
        return f"process {self.pid}" + (", which is stopped" if self.is_stopped else "")


def holders_of(path: str | bytes | Path) -> list[Holder]:
    try:
        return [_holder(pid) for pid in _pids(path)]
    except OSError:
        return []


def is_surely_free(path: str, locked_by_us: str) -> bool:
    """A container sees only its own locks, and some file systems list theirs by other numbers."""
    try:
        sees_all = os.readlink("/proc/self/ns/pid") == _HOST_PID_NAMESPACE
        # The table is read in pieces, so one reading can miss a line while others come and go.
        return sees_all and os.getpid() in _pids(locked_by_us) and not (_pids(path) or _pids(path))
    except OSError:
        return False


def _pids(path: str | bytes | Path) -> list[int]:
    status = os.stat(path)
    with open("/proc/locks", "rb", buffering=0) as table:
        lines = [line.split() for line in table.read().decode().splitlines()]
    file = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    # Such as "1: FLOCK ADVISORY WRITE 4711 fe:00:131 0 EOF". A waiter's line has "->" second.
    pids = {int(words[4]) for words in lines if words[1] == "FLOCK" and words[5] == file}
    return sorted(pid for pid in pids if pid > 0)


def _holder(pid: int) -> Holder:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
        ticks = int(fields[_USER_TIME]) + int(fields[_SYSTEM_TIME])
    except (OSError, IndexError):
        return Holder(pid)
    return Holder(pid, fields[_STATE] in (b"T", b"t"), ticks)
