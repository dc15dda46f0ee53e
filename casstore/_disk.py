"""Makes files and their names survive a power cut."""

import errno
import os
import sys
from pathlib import Path

# Not ours to read, or on a file system that has nothing to flush.
_CANNOT_FLUSH = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.EROFS)


def flush(path: Path) -> None:
    """A file's content, or a directory's list of names."""
    is_windows = os.name == "nt"  # which flushes only files, and only through a writer
    if is_windows and path.is_dir():
        return
    fds: list[int] = []
    try:
        # Filled without running Python code, so that Ctrl-C cannot lose the descriptor.
        fds.extend(map(os.open, [path], [os.O_RDWR if is_windows else os.O_RDONLY]))
        if sys.platform == "darwin":  # its fsync leaves the data in the drive's cache
            import fcntl

            fcntl.fcntl(fds[0], fcntl.F_FULLFSYNC)
        else:
            os.fsync(fds[0])
    finally:
        if fds:
            os.close(fds[0])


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
        if os.path.ismount(parent):
            break
