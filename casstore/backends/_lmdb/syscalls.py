"""`flock`, which not every system has, and brief system calls that keep the GIL.

`os` and `fcntl` release it around every call, and a busy thread that takes it keeps it for 5 ms.
A call that may wait for the disk or for another process must still release it.
"""

import os
import struct
from collections.abc import Callable

try:
    import fcntl
except ImportError:
    HAS_FLOCK = False
else:
    HAS_FLOCK = True

try:
    import ctypes

    _libc: object = ctypes.PyDLL(None) if HAS_FLOCK else None
except (ImportError, OSError):  # Python was built without ctypes, or linked statically
    _libc = None

SHARED, EXCLUSIVE, _NO_WAIT, UNLOCK = 1, 2, 4, 8  # the same wherever there is an `flock`

_AT_FDCWD = -100
_STATX_INO_AND_SIZE = 0x300
_STATX = struct.Struct("=I28xQQ208x")  # mask, inode and size, laid out alike on all of Linux
_statx = getattr(_libc, "statx", None)

if HAS_FLOCK:
    # Only for calls that do not wait. Not wrapped, since an interrupt on entering a Python
    # function would skip an unlock.
    flock: Callable[[int, int], int | None] = getattr(_libc, "flock", fcntl.flock)


def try_lock(fd: int, mode: int) -> bool:
    """False on any failure; the wait that follows reports a real error."""
    try:
        return not flock(fd, mode | _NO_WAIT)
    except BlockingIOError:
        return False


def lock_if_free(fd: int, mode: int) -> bool:
    """Like `try_lock`, but it raises a real error, and releases the GIL."""
    try:
        fcntl.flock(fd, mode | _NO_WAIT)
    except BlockingIOError:
        return False
    return True


def lock(fd: int, mode: int) -> None:
    fcntl.flock(fd, mode)


def inode_and_size(path: bytes) -> tuple[int, int]:
    """For a file that is open, so that the kernel answers from memory."""
    if _statx is not None:
        result = ctypes.create_string_buffer(_STATX.size)
        if not _statx(_AT_FDCWD, path, 0, _STATX_INO_AND_SIZE, result):
            mask, inode, size = _STATX.unpack(result.raw)
            if mask & _STATX_INO_AND_SIZE == _STATX_INO_AND_SIZE:
                return inode, size
    status = os.stat(os.fsdecode(path))  # raises the error, unless only statx was refused
    return status.st_ino, status.st_size
