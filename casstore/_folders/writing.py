"""Carries out a checkout's plan. It follows no link, and every file appears whole or not at all."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from .._errors import Corrupt, StorageError
from .._format.folders import DIRECTORY, EXECUTABLE, LINK
from .._values.listing import Entry
from .contents import ByteCounter, Progress
from .plan import Plan
from .scanning import Scan, naming_path, signature

_AGAIN = "; nothing is lost, and the checkout can be run again"


def apply(
    plan: Plan,
    scan: Scan,
    contents: Iterable[tuple[Entry, Iterator[bytes]]],
    progress: Progress | None,
) -> None:
    """`contents` are those of the plan's written entries."""
    root, seen = scan.root, dict(zip(scan.names, scan.statuses, strict=True))
    with naming_path("write", root, _AGAIN):
        os.makedirs(root, exist_ok=True)
        for name in plan.leftovers:
            os.unlink(root + name)
    for name in (entry.name for entry in plan.removed if entry.name not in plan.removed_last):
        _remove(root + name, seen.pop(name))
    counter = ByteCounter(progress, sum(e.size for e in plan.written)) if progress else None
    unfinished = b".casstore-%s.tmp" % os.urandom(16).hex().encode()
    for entry, blocks in contents:
        blocks = counter.counted(blocks) if counter else blocks
        with naming_path("write", path := root + entry.name, _AGAIN):
            if entry.kind == DIRECTORY:
                os.mkdir(path)
            else:
                new = path[: path.rindex(b"/") + 1] + unfinished
                _replace(path, new, entry, blocks, seen.get(entry.name))
    for name in plan.removed_last:
        _remove(root + name, seen[name])


def _remove(path: bytes, seen: os.stat_result) -> None:
    with naming_path("remove", path, _AGAIN):
        if stat.S_ISDIR(seen.st_mode):
            os.rmdir(path)
        else:
            _check_unchanged(path, seen)
            os.unlink(path)


def _replace(
    path: bytes, new: bytes, entry: Entry, blocks: Iterator[bytes], old: os.stat_result | None
) -> None:
    try:
        if entry.kind == LINK:
            os.symlink(entry.extra, new)
        else:
            _write(new, entry, blocks, old)
        _check_unchanged(path, old)
        os.rename(new, path)  # unlike writing in place, this cannot reach through a hard link
    except BaseException as error:
        with suppress(OSError):
            os.unlink(new)
        if isinstance(error, Corrupt):
            raise Corrupt(
                f"cannot write {os.fsdecode(path)!r}: {error}. Either gc has dropped the step since"
                " it was restored, or `casstore verify` will find damage"
            ) from None
        raise


def _write(path: bytes, entry: Entry, blocks: Iterator[bytes], old: os.stat_result | None) -> None:
    is_executable, allowed = entry.kind == EXECUTABLE, 0o700 if entry.seal else 0o777
    mode = (0o777 if is_executable else 0o666) & allowed
    kept = old.st_mode & 0o666 if old and stat.S_ISREG(old.st_mode) else None
    if kept is not None:  # a private file stays private
        mode = (kept | ((kept >> 2 & 0o111 | 0o100) if is_executable else 0)) & allowed
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if kept is not None:  # whatever the umask is
            os.chmod(file.fileno() if os.chmod in os.supports_fd else path, mode)
        file.writelines(blocks)


def _check_unchanged(path: bytes, seen: os.stat_result | None) -> None:
    """What has changed since the scan has not been saved."""
    try:
        now = os.lstat(path)
    except FileNotFoundError:
        return
    # Removing one name of a file changes the status of its others.
    is_linked = seen and seen.st_nlink > 1 and now.st_mtime_ns == seen.st_mtime_ns
    if seen is None or not (is_linked or signature(now) == signature(seen)):
        raise StorageError(f"{os.fsdecode(path)!r} changed during the checkout{_AGAIN}")
