"""One LMDB file, opened on demand, with a map that grows as needed."""

import errno
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias, TypeVar

import lmdb

T = TypeVar("T")
Transaction: TypeAlias = "lmdb.Transaction[bytes]"

MAPPED_BYTES_A_KEY = 4096  # the kernel also maps the pages around each one that is read
_MAP_HEADROOM = 64 << 20  # small, so that many stores fit under `ulimit -v`
_NEARBY_FDS = 8
_REMAP_AFTER_BYTES = 8 << 20  # pages once read count as resident until they are unmapped
_BYTES_A_TRANSACTION = 16 << 10  # the pages from the root down to a head and a row
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)  # EIO is LMDB's short write


class MappedFile:
    """The caller excludes other processes; LMDB's own lock file is not used."""

    def __init__(self, path: Path, *, durable: bool = True, writable: bool = True) -> None:
        self.path = path
        self.mutex = threading.RLock()
        self._durable = durable
        self._writable = writable
        self._env: lmdb.Environment | None = None
        self._headroom = _MAP_HEADROOM
        self._bytes_touched = self._page_size = 0

    @property
    def is_open(self) -> bool:
        return self._env is not None

    def transact(self, work: Callable[[Transaction], T], *, write: bool = False) -> T:
        """Run `work` in one transaction. It runs again if the map proves too small."""
        with self.mutex:
            if self._bytes_touched > _REMAP_AFTER_BYTES:
                self.close()
            self._bytes_touched += _BYTES_A_TRANSACTION
            while True:
                try:
                    return self._attempt(work, write)
                except lmdb.MapResizedError:
                    self.close()
                except lmdb.MapFullError:
                    self.close()
                    self._headroom *= 4
                except lmdb.Error as error:
                    self.close()  # a failed write can leave the environment unusable
                    if write and getattr(error, "code", 0) in _OUT_OF_ROOM:
                        self._cut_uncommitted()
                    raise

    def extent(self) -> int:
        """How far into the file the latest commit may point; 0 while it is not mapped."""
        return 0 if self._env is None else (self._env.info()["last_pgno"] + 1) * self._page_size

    def touched(self, size: int) -> None:
        self._bytes_touched += size

    def close(self) -> None:
        with self.mutex:
            env, self._env, self._bytes_touched = self._env, None, 0
            if env is not None:
                env.close()

    before_fork = close

    def _attempt(self, work: Callable[[Transaction], T], write: bool) -> T:
        txn = (self._env or self._open()).begin(write=write)
        try:
            result = work(txn)
            if write:
                txn.commit()  # unlike leaving a `with` block, this raises if it cannot commit
            return result
        finally:
            txn.abort()

    def _cut_uncommitted(self) -> None:
        """A commit that ran out of room would otherwise keep all that the disk had left."""
        with suppress(lmdb.Error, OSError):
            try:
                self._open()
                if self.extent() < self.path.stat().st_size:
                    os.truncate(self.path, self.extent())
            finally:
                self.close()

    def _open(self) -> lmdb.Environment:
        with self.path.open("rb", buffering=0) as file:
            first_free_fd, status = file.fileno(), os.fstat(file.fileno())
        size = status.st_size
        # Kept at once: one that an interrupt left in a traceback would bar opening the file again.
        env = self._env = lmdb.open(
            os.fsencode(self.path),  # a str must be valid UTF-8
            map_size=(size + size // 4 + self._headroom) >> 20 << 20,
            subdir=False,
            readonly=not self._writable,
            sync=self._durable,
            metasync=self._durable,
            mode=0o600,
            lock=False,
            lib_version=0,  # the default file format depends on an environment variable
        )
        self._page_size = env.stat()["psize"]
        # LMDB leaves its descriptor open across exec, and does not say which one it is.
        for fd in range(first_free_fd, first_free_fd + _NEARBY_FDS):
            with suppress(OSError):
                if os.path.samestat(os.fstat(fd), status):
                    os.set_inheritable(fd, False)
        return env


def scratch_file(path: Path) -> MappedFile:
    """A new, private file that nothing reads until it is flushed and renamed."""
    path.unlink(missing_ok=True)
    path.touch(mode=0o600, exist_ok=False)
    return MappedFile(path, durable=False)
