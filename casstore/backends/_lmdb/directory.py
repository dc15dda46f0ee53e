"""A store's directory, and the lock that orders every process's use of its data file.

The lock is `flock` on the directory itself. LMDB's own lock file is left unused: it leaks reader
slots when a reader is killed, stops working when the same process copies it, and cannot cover
the moment when gc replaces the data file. Readers share the lock, and a turnstile keeps them from
starving a writer.
"""

import errno
import os
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import lmdb

from ..._disk import flush, flush_parents
from ..._errors import NotFound, StorageError
from ..._interrupts import Finally
from . import forking, syscalls, tables
from .descriptors import Descriptor
from .failures import translate
from .inspection import check_before_mapping
from .locks import Held
from .mapping import MappedFile, Transaction, scratch_file
from .replacing import SCRATCH_FILE, discard
from .syscalls import EXCLUSIVE, SHARED, UNLOCK
from .turnstile import Turnstile

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
_Block = list[bool]  # has an item while its `exclusive` block holds the mutex

DATA_FILE = "data.mdb"
_HARMLESS_NAMES = {SCRATCH_FILE, "lost+found", ".DS_Store", ".gitignore", ".gitkeep"}

# LMDB forbids opening a file twice in one process.
_open_directories: "weakref.WeakValueDictionary[tuple[int, int], Directory]" = (
    weakref.WeakValueDictionary()
)


def open_directory(path: Path, create: bool, user: object) -> "Directory":
    """It stays open until each user has called `Directory.release`."""
    if not syscalls.HAS_FLOCK:
        raise StorageError(
            "a directory store needs POSIX file locks (the fcntl module), which this system lacks."
            " Use a postgresql:// URL or, on Windows, run under WSL"
        )
    path = path.resolve()
    directory: Directory | None = None
    try:
        if create:
            for missing in [each for each in (path, *path.parents) if not each.exists()][::-1]:
                missing.mkdir(mode=0o700 if missing == path else 0o777, exist_ok=True)
        if not path.exists():
            raise NotFound(f"there is no store at {str(path)!r}")
        if not path.is_dir():
            raise StorageError(f"{str(path)!r} is a file, not a casstore store")
        with forking.registry_mutex:
            identity = _identity(path.stat())
            directory = _open_directories.get(identity)
            if directory is None or (directory.path != path and not directory.path.exists()):
                directory = _open_directories[identity] = Directory(path, identity)
            directory.users.add(user)
        directory.locked(directory.prepare, create)
    except BaseException as error:
        if directory is not None:
            directory.release(user)
        if isinstance(error, OSError):
            raise translate(error, path) from error
        raise
    return directory


class Directory:
    def __init__(self, path: Path, identity: tuple[int, int]) -> None:
        self.path = path
        self.users: set[object] = set()
        self.held: Held = {}
        self._identity = identity
        self._data_path = os.fsencode(path / DATA_FILE)
        self._writable = not os.path.exists(self._data_path) or os.access(self._data_path, os.W_OK)
        self.file = MappedFile(path / DATA_FILE, writable=self._writable)
        self.mutex = self.file.mutex
        self._turnstile = Turnstile(path, self.file.path)
        self._lock_file = Descriptor()
        self._keeper: _Block | None = None  # the outermost `exclusive` block
        self._is_in_use = self._name_is_flushed = False
        self._inode = self._size = self._extent = 0  # of the data file, when it was last used
        forking.watch(self)
        # A store may be dropped unclosed. At exit, a daemon thread or a handler may still save.
        for close in (self._lock_file.close, self._turnstile.close):
            weakref.finalize(self, close).atexit = False

    def prepare(self, create: bool) -> None:
        if not self.file.path.exists():
            self._create_data_file(create)
        self._inode = 0  # check the file afresh for each new user
        self._follow_data_file()

    def release(self, user: object) -> None:
        """Doing so twice is harmless."""
        with forking.registry_mutex, self.mutex:
            self.users.discard(user)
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
            flush(self._real_file().parent)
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
                if self._keeper is None and self._lock_file.fd is not None:
                    syscalls.flock(self._lock_file.fd, UNLOCK)
                if not self.users:  # a signal handler closed the store meanwhile
                    self._close()

    def exclusive(self) -> AbstractContextManager[None]:
        """Keep the lock from one use to the next."""
        block: _Block = []
        return Finally(partial(self._leave, block), begin=partial(self._enter, block))

    def _enter(self, block: _Block) -> None:
        block.extend(map(self.mutex.acquire, [True]))  # no signal can come between the two
        self._keeper = self._keeper or block
        self.locked(lambda: None)

    def _leave(self, block: _Block) -> None:
        if block:
            if self._keeper is block:
                self._keeper = None
            if self._keeper is None and not self._is_in_use and self._lock_file.fd is not None:
                syscalls.flock(self._lock_file.fd, UNLOCK)
            del block[:]
            self.mutex.release()

    def install(self, scratch: MappedFile) -> None:
        """Make `scratch` the data file. The rename is the commit point."""
        scratch.close()
        flush(scratch.path)
        self.file.close()
        scratch.path.replace(real := self._real_file())
        flush(real.parent)

    def before_fork(self) -> None:
        self.file.close()

    def _real_file(self) -> Path:
        return Path(os.path.realpath(self.file.path))

    def _close(self) -> None:
        self.file.close()
        self._lock_file.close()
        self._turnstile.close()

    def _lock(self, shared: bool) -> None:
        if (fd := self._lock_file.fd) is None:
            if not self.users:
                raise StorageError("the store is closed")
            fd = self._lock_file.open(str(self.path), os.O_RDONLY | os.O_DIRECTORY)
        if self._keeper is None:
            self._turnstile.lock(self._lock_file, SHARED if shared else EXCLUSIVE)
        # The lock's holder must skip the turnstile, where another process may be waiting for it.
        elif not syscalls.try_lock(fd, EXCLUSIVE):
            self._turnstile.lock(self._lock_file, EXCLUSIVE)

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
        if self.file.path.is_symlink():
            raise StorageError(
                f"{str(self.file.path)!r} is a link to {str(self._real_file())!r}, which is missing"
            )
        if set(os.listdir(self.path)) - _HARMLESS_NAMES:
            raise StorageError(
                f"{str(self.path)!r} is not a casstore store: it holds other files"
                f" and no {DATA_FILE}"
            )
        if not create:
            raise NotFound(f"there is no store at {str(self.path)!r}")
        flush_parents(self.path)  # first, so that a data file shows that it was done
        scratch = scratch_file(self.path / SCRATCH_FILE)
        with Finally(partial(discard, scratch)):
            scratch.transact(lambda txn: tables.write_stamp(txn, 0, 0), write=True)
            self.install(scratch)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
