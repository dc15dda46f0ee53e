"""Makes files and their names survive a power cut."""

import errno
import os
import sys
from pathlib import Path

# Not ours to read, or on a file system that has nothing to flush.
_CANNOT_FLUSH = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.EROFS)


def flush(path: Path) -> None:
    """A file's content, or a directory's list of names."""
    fd = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin":  # its fsync leaves the data in the drive's cache
            import fcntl

            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
        else:
            os.fsync(fd)
    finally:
        os.close(fd)


def flush_if_possible(path: Path) -> None:
    try:
        flush(path)
    except OSError as error:
        if error.errno not in _CANNOT_FLUSH:
            raise


def flush_parents(path: Path) -> None:
    """Every directory above `path` on its file system, since whoever made them may not have."""
    for parent in path.parent.resolve().joinpath(path.name).parents:
        flush_if_possible(parent)
        if parent.is_mount():
            break
