"""Where a new data file is built, and how it comes to have the old one's owner, group and mode."""

import errno
import os
import stat
import tempfile
from pathlib import Path

from ..._errors import StorageError
from .mapping import MappedFile

SCRATCH_FILE = "data.new"
_ACL = "system.posix_acl_access"


def scratch_path(data_file: Path) -> Path:
    """Beside the real file, since a rename cannot cross file systems."""
    if not data_file.is_symlink():
        return data_file.with_name(SCRATCH_FILE)
    return Path(f"{os.path.realpath(data_file)}.new")


def discard(scratch: MappedFile) -> None:
    """Does nothing once it has become the data file."""
    scratch.close()
    scratch.path.unlink(missing_ok=True)


def check_replaceable(data_file: Path) -> None:
    """Tries it on a file without a name, since the rules differ between systems."""
    folder = scratch_path(data_file).parent
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            copy_access(data_file, trial.fileno())
    except PermissionError:
        raise StorageError(
            f"gc must build a new data file in {str(folder)!r}, which is read-only or another"
            " user's: permission denied. Nothing was changed"
        ) from None


def copy_access(data_file: Path, new: Path | int) -> None:
    """Whoever could use the old file must be able to use the new one, and nobody else."""
    old, made = os.stat(data_file), os.stat(new)
    if (old.st_uid, old.st_gid) != (made.st_uid, made.st_gid):
        try:
            os.chown(new, old.st_uid, old.st_gid)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EINVAL):  # the latter in a user namespace
                raise
            if old.st_uid != made.st_uid or _group_matters(old.st_mode):
                raise StorageError(
                    f"gc replaces {str(data_file)!r}, and this user cannot give the new file its"
                    f" owner and group ({old.st_uid}:{old.st_gid}). Run it as root, or as that"
                    " owner in that group"
                ) from None
    if hasattr(os, "listxattr"):
        _copy_acl(data_file, new)
    os.chmod(new, stat.S_IMODE(old.st_mode))


def _group_matters(mode: int) -> bool:
    return mode >> 3 & 0o7 != mode & 0o7


def _copy_acl(data_file: Path, new: Path | int) -> None:
    try:
        if _ACL in os.listxattr(data_file):
            os.setxattr(new, _ACL, os.getxattr(data_file, _ACL))
        elif _ACL in os.listxattr(new):  # from the directory's default
            os.removexattr(new, _ACL)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
