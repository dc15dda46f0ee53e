"""Brief system calls that keep the GIL.

`os` and `fcntl` release it around every call, and a busy thread that takes it keeps it for 5 ms.
A call that may wait for the disk or for another process must still release it, so none is here.
"""

import fcntl
import os
import struct
from collections.abc import Callable

try:
    import ctypes

    _libc: object = ctypes.PyDLL(None)
except (ImportError, OSError):  # Python was built without ctypes, or linked statically
    _libc = None

_AT_FDCWD = -100
_STATX_INO_AND_SIZE = 0x300
_STATX = struct.Struct("=I28xQQ208x")  # mask, inode and size, laid out alike on all of Linux
_statx = getattr(_libc, "statx", None)

# Only for LOCK_UN and LOCK_NB. Not wrapped, since an interrupt on entering a Python function
# would skip an unlock.
flock: Callable[[int, int], int | None] = getattr(_libc, "flock", fcntl.flock)


def try_lock(fd: int, mode: int) -> bool:
    """False on any failure; the blocking `fcntl.flock` that follows reports a real error."""
    try:
        return not flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False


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
