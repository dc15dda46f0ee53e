"""A store's directory, and the lock that orders every process's use of its data file.

The lock is `flock` on the directory itself. LMDB's own lock file is left unused: it leaks reader
slots when a reader is killed, stops working when the same process copies it, and cannot cover
the moment when gc replaces the data file. Readers share the lock, and a turnstile keeps them from
starving a writer.
"""

import errno
import fcntl
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import lmdb

from ..._errors import NotFound, StorageError
from . import forking, syscalls, tables
from .failures import translate
from .inspection import check_before_mapping
from .mapping import MappedFile, Transaction, scratch_file
from .turnstile import Turnstile

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

DATA_FILE = "data.mdb"
SCRATCH_FILE = "data.new"
_HARMLESS_NAMES = {SCRATCH_FILE, "lost+found", ".DS_Store", ".gitignore", ".gitkeep"}

# LMDB forbids opening a file twice in one process.
_open_directories: "weakref.WeakValueDictionary[tuple[int, int], Directory]" = (
    weakref.WeakValueDictionary()
)


def open_directory(path: Path, create: bool) -> "Directory":
    """Each call is matched by one to `Directory.release`."""
    path = path.resolve()
    try:
        if create:
            for missing in [each for each in (path, *path.parents) if not each.exists()][::-1]:
                missing.mkdir(mode=0o700 if missing == path else 0o777, exist_ok=True)
                flush(missing.parent)
        if not path.exists():
            raise NotFound(f"there is no store at {str(path)!r}")
        if not path.is_dir():
            raise StorageError(f"{str(path)!r} is a file, not a casstore store")
        with forking.registry_mutex:
            identity = _identity(path.stat())
            directory = _open_directories.get(identity)
            if directory is None or (directory.path != path and not directory.path.exists()):
                directory = _open_directories[identity] = Directory(path, identity)
            directory.users += 1
    except OSError as error:
        raise translate(error, path) from error
    try:
        directory.locked(directory.prepare, create)
    except BaseException:
        directory.release()
        raise
    return directory


class Directory:
    def __init__(self, path: Path, identity: tuple[int, int]) -> None:
        self.path = path
        self.users = 0
        self._identity = identity
        self._data_path = os.fsencode(path / DATA_FILE)
        self._writable = not os.path.exists(self._data_path) or os.access(self._data_path, os.W_OK)
        self.file = MappedFile(path / DATA_FILE, writable=self._writable)
        self.mutex = self.file.mutex
        self._turnstile = Turnstile(self._data_path)
        self._fd: int | None = None
        self._close_fd: Callable[[], object] = lambda: None
        self._is_in_use = self._keeps_lock = self._name_is_flushed = False
        self._inode = self._size = self._extent = 0  # of the data file, when it was last used
        forking.watch(self)

    def prepare(self, create: bool) -> None:
        if not self.file.path.exists():
            self._create_data_file(create)
        self._inode = 0  # check the file afresh for each new user
        self._follow_data_file()

    def release(self) -> None:
        with forking.registry_mutex, self.mutex:
            self.users -= 1
            if not self.users and not self._is_in_use:
                self._close()
                if _open_directories.get(self._identity) is self:
                    del _open_directories[self._identity]

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self.locked(self.read_under_lock, work, shared=True)

    def read_under_lock(self, work: Callable[[Transaction], T]) -> T:
        self._follow_data_file()
        return self.file.transact(work)

    def write_under_lock(self, work: Callable[[Transaction], None]) -> None:
        self.check_writable()
        self._follow_data_file()
        if not self._name_is_flushed:  # whoever renamed the file may have died before flushing
            flush(self.path)
            self._name_is_flushed = True
        self.file.transact(work, write=True)
        self._cover_free_pages()

    def check_writable(self) -> None:
        if not self._writable:
            raise translate(OSError(errno.EROFS, "read-only"), self.path)

    def locked(
        self, work: Callable[[*Arguments], T], *arguments: *Arguments, shared: bool = False
    ) -> T:
        """Not a context manager, since an interrupt can keep one from ever unlocking."""
        with self.mutex:
            if self._is_in_use:
                raise StorageError(
                    f"a signal handler or finalizer used store {str(self.path)!r} in the middle"
                    " of another use; let it set a flag or raise instead"
                )
            try:
                self._is_in_use = True
                self._lock(shared)
                return work(*arguments)
            except (lmdb.Error, OSError) as error:
                raise translate(error, self.path) from error
            finally:
                self._is_in_use = False
                if not self._keeps_lock and self._fd is not None:
                    syscalls.flock(self._fd, fcntl.LOCK_UN)
                if not self.users:  # a signal handler closed the store meanwhile
                    self._close()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep the lock from one use to the next."""
        with self.mutex:
            kept_before = self._keeps_lock
            try:
                self._keeps_lock = True
                self.locked(lambda: None)
                yield
            finally:
                self._keeps_lock = kept_before
                if not (kept_before or self._is_in_use) and self._fd is not None:
                    syscalls.flock(self._fd, fcntl.LOCK_UN)

    def install(self, scratch: MappedFile) -> None:
        """Make `scratch` the data file. The rename is the commit point."""
        scratch.close()
        flush(scratch.path)
        self.file.close()
        scratch.path.replace(self.file.path)
        flush(self.path)

    def before_fork(self) -> None:
        self.file.close()

    def in_child(self) -> None:
        self._close_fd()
        self._fd = None
        self._turnstile.close()

    def _close(self) -> None:
        self.file.close()
        self.in_child()

    def _lock(self, shared: bool) -> None:
        fd = self._descriptor()
        if not self._keeps_lock:
            self._turnstile.lock(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        # The lock's holder must skip the turnstile, where another process may be waiting for it.
        elif not syscalls.try_lock(fd, fcntl.LOCK_EX):
            self._turnstile.lock(fd, fcntl.LOCK_EX)

    def _descriptor(self) -> int:
        if self._fd is None:
            if not self.users:
                raise StorageError("the store is closed")
            self._fd = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            closer = self._close_fd = weakref.finalize(self, os.close, self._fd)
            closer.atexit = False  # a daemon thread or an exit handler may still save
        return self._fd

    def _follow_data_file(self) -> None:
        """Notice a file that gc has replaced, or that has shrunk and would fault when read."""
        inode, size = syscalls.inode_and_size(self._data_path)
        if inode != self._inode or not self.file.is_open or self._is_cut(size):
            self.file.close()
            self._turnstile.close()
            self._name_is_flushed = False
            if _identity(self.path.stat()) != self._identity:
                raise StorageError(f"store {str(self.path)!r} was replaced; open it again")
            check_before_mapping(self.file.path)
            try:
                self.file.transact(tables.check_stamp)
            except BaseException:
                self.file.close()
                raise
            self._extent = self.file.extent()
        self._inode, self._size = inode, size

    def _is_cut(self, size: int) -> bool:
        """One that grew and was then truncated can still be larger than when last seen."""
        return size < self._size or size < self.file.extent() != self._extent

    def _cover_free_pages(self) -> None:
        """LMDB can leave its last pages unwritten, and a short file takes long to prove whole."""
        extent = self.file.extent()
        if extent > self._size:
            with suppress(OSError):  # the commit stands
                if syscalls.inode_and_size(self._data_path)[1] < extent:
                    os.truncate(self._data_path, extent)

    def _create_data_file(self, create: bool) -> None:
        if set(os.listdir(self.path)) - _HARMLESS_NAMES:
            raise StorageError(
                f"{str(self.path)!r} is not a casstore store: it holds other files"
                f" and no {DATA_FILE}"
            )
        if not create:
            raise NotFound(f"there is no store at {str(self.path)!r}")
        scratch = scratch_file(self.path / SCRATCH_FILE)
        scratch.transact(lambda txn: tables.write_stamp(txn, 0, 0), write=True)
        self.install(scratch)


def flush(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin":  # its fsync leaves the data in the drive's cache
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
        else:
            os.fsync(fd)
    finally:
        os.close(fd)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
