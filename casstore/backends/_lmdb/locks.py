"""Named locks that die with their process: `flock` on empty files.

A lock costs a descriptor. Once those are scarce, a new lock is a hard link to a file that this
process has locked already. To other processes, of any release, that is a locked file like any.
"""

import os
from contextlib import suppress
from pathlib import Path

from ..._errors import StorageError
from ..._lock_holders import is_surely_free
from . import descriptors, syscalls
from .descriptors import Descriptor
from .syscalls import EXCLUSIVE, SHARED

Held = dict["FileLock", None]  # a directory's locks that others may link to, oldest first


class FileLock:
    def __init__(self, path: Path, held: Held) -> None:
        self._path = str(path)
        self._held = held
        self._file = Descriptor()
        self._links: set[FileLock] = set()  # all the locks that have this file
        self._has_name = False

    def acquire(self, data_file: Path) -> bool:
        """The caller holds the store's lock, so no other process is at work on the file."""
        with descriptors.mutex:
            if is_locked(self._path):
                return False
            _remove(self._path)  # a dead holder's may be another user's, or have other names
            try:
                if not self._link():
                    self._create(data_file)
                self._held[self] = None
            except BaseException:
                self.release()
                raise
            return True

    def release(self) -> None:
        """The caller holds the store's lock, or a rival could lock the file that is unlinked."""
        with descriptors.mutex:
            self._unlink()
            self.close()

    def close(self) -> None:
        """Frees the lock without the store's lock. A file that is left behind is harmless."""
        with descriptors.mutex:
            self._held.pop(self, None)
            self._links.discard(self)
            if self._links:  # the file stays locked, so no rival can have it
                self._unlink()
            else:
                self._file.close()

    @property
    def is_held(self) -> bool:
        return self._has_name and self._file.fd is not None

    def _link(self) -> bool:
        other = next(reversed(self._held), None)
        if other is None or not other.is_held or not descriptors.are_scarce():
            return False
        self._file, self._links, self._has_name = other._file, other._links, True
        self._links.add(self)
        try:
            os.link(other._path, self._path)
        except OSError:  # the file system has no hard links, or the file has too many
            self._links.discard(self)
            self._file, self._links = Descriptor(), set()
            return False
        return True

    def _create(self, data_file: Path) -> None:
        self._has_name = True
        self._links.add(self)
        fd = self._file.open(self._path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW)
        if _has_other_users(data_file):  # they must be able to try the lock, whatever the umask
            with suppress(PermissionError):
                os.fchmod(fd, 0o644)
        if not syscalls.lock_if_free(fd, EXCLUSIVE):
            raise StorageError(f"another program has locked {self._path!r}; try again")

    def _unlink(self) -> None:
        if self.is_held:
            try:
                self._has_name = False  # nothing can come between this and the next line
                os.unlink(self._path)
            except OSError:
                pass


def is_locked(path: str) -> bool:
    """The caller holds the store's lock."""
    try:
        with open(path, "rb", buffering=0) as file:
            return not syscalls.lock_if_free(file.fileno(), SHARED)
    except FileNotFoundError:
        return False
    except PermissionError:  # its maker was killed before sharing it, or is an earlier release
        if is_surely_free(path, locked_by_us=os.path.dirname(path)):
            return False
        raise _Unreadable(
            f"the lock file {path!r} is another user's, and may be in use: permission denied."
            " If no other user is recording or running gc, remove it"
        ) from None


class _Unreadable(StorageError):
    pass


def remove_unheld(directory: Path) -> None:
    for name in os.listdir(directory):
        with suppress(_Unreadable):
            if name.endswith(".lock") and not is_locked(path := str(directory / name)):
                _remove(path)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError, PermissionError):  # a sticky directory keeps others' files
        os.unlink(path)


def _has_other_users(data_file: Path) -> bool:
    status = os.stat(data_file)
    return status.st_uid != os.geteuid() or bool(status.st_mode & 0o077)
