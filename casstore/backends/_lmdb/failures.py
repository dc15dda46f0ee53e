"""Turns LMDB's and the operating system's errors into ones that name the cause."""

import errno
from pathlib import Path

import lmdb

from ..._errors import Corrupt, DiskFull, Error, StorageError
from ..._limits import strerror

_DAMAGE = (
    lmdb.BadTxnError,
    lmdb.BadValsizeError,
    lmdb.CorruptedError,
    lmdb.CursorFullError,
    lmdb.IncompatibleError,
    lmdb.InvalidError,
    lmdb.KeyExistsError,
    lmdb.NotFoundError,
    lmdb.PageFullError,
    lmdb.PageNotFoundError,
    lmdb.PanicError,
    lmdb.ProblemError,
    lmdb.VersionMismatchError,
)


def translate(error: lmdb.Error | OSError, directory: Path) -> Error:
    store = f"store {str(directory)!r}"
    if isinstance(error, _DAMAGE):
        return Corrupt(f"the data file of {store} is damaged: {error}")
    code = error.errno if isinstance(error, OSError) else getattr(error, "code", 0)
    if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DiskFull(f"cannot write to {store}: no space left, the disk or a quota is full")
    if code == errno.EIO:  # which is also how LMDB reports a short write
        return DiskFull(f"cannot use {store}: the disk is full or failing (I/O error)")
    if code == errno.EMFILE:
        return StorageError(f"cannot use {store}: {strerror(code)}")
    if code in (errno.EROFS, errno.EACCES, errno.EPERM):
        return StorageError(f"{store} is read-only or another user's: permission denied")
    return StorageError(f"cannot use {store}: {error}")
