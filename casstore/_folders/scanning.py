"""Lists what a folder holds, without reading its files."""

import os
import re
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from .._errors import InvalidInput, StorageError
from .._limits import MAX_FOLDER_BYTES, MAX_FOLDER_ENTRIES
from .._secrets.file_rules import below
from .._secrets.patterns import Cursor
from .ignoring import IGNORE_FILE, IgnoreFile, is_ignored

UNFINISHED = re.compile(rb"\.casstore-[0-9a-f]{32}\.tmp")  # what a killed checkout leaves

# No program can set the time of a change of status, so an edit that keeps size and mtime shows.
_STATUS = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def signature(status: os.stat_result) -> int:
    return hash(_STATUS(status))


def stamp(status: os.stat_result, looked_at: int) -> int:
    """0 if it changed so lately that a further change could be given the same time."""
    changed = status.st_ctime_ns
    tick = _TICK_NS if changed % 1_000_000_000 else _COARSE_TICK_NS
    return signature(status) if changed + tick < looked_at else 0


@contextmanager
def naming_path(verb: str, path: bytes, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = os.fsdecode(path if error.filename is None or verb != "read" else error.filename)
        raise StorageError(f"cannot {verb} {where!r}: {error.strerror}{advice}") from None


def reading(path: bytes) -> AbstractContextManager[None]:
    return naming_path("read", path, "; nothing was changed. Mend it, or list it in ignore=")


class Scope(NamedTuple):
    """Which of a folder's files count."""

    root: Path
    ignore: IgnoreFile
    cursor: Cursor
    excluded: Collection[tuple[int, int]]  # the store and its key file, by device and inode
    # A checkout also looks at the names that it is to write, and spares what was ignored then.
    wanted: Collection[bytes] = ()
    stored_ignores: Mapping[bytes, IgnoreFile] | None = None


class Directory(NamedTuple):
    """What a directory holds that counts. It stays so for as long as `state` does."""

    state: tuple[object, ...]
    names: list[bytes]  # below the folder, as are the others
    paths: list[bytes]
    cursors: list[Cursor]
    subdirectories: list[int]  # indexes
    skipped: list[bytes]
    drops: set[str]  # the contract's rules that left something out


class Scan:
    """Its three lists are in step. A directory comes before what it holds."""

    def __init__(self, scope: Scope, earlier: Mapping[bytes, Directory]) -> None:
        self.scope = scope
        self.root = os.fsencode(scope.root).rstrip(b"/") + b"/"
        self.names: list[bytes] = []
        self.statuses: list[os.stat_result] = []
        self.cursors: list[Cursor] = []
        self.directories: dict[bytes, Directory] = {}  # by name, with a slash at its end
        self._earlier = earlier
        self._began = time.time_ns()
        with reading(self.root):
            if os.path.lexists(self.root[:-1] or self.root):
                self._walk()
        if sum([status.st_size for status in self.statuses]) > MAX_FOLDER_BYTES:
            raise self._too_large(f"{MAX_FOLDER_BYTES >> 30} GiB")

    @property
    def signatures(self) -> list[int]:
        return list(map(hash, map(_STATUS, self.statuses)))

    def _walk(self) -> None:
        top = os.stat(self.root)
        if (top.st_dev, top.st_ino) in self.scope.excluded:
            raise InvalidInput(f"{str(self.scope.root)!r} is the store's own directory")
        if os.path.basename(os.path.realpath(self.root)) == b".git":
            raise InvalidInput(
                f"{str(self.scope.root)!r} is a .git, which is never read or changed"
            )
        pending = [(b"", top, self.scope.cursor, _Ignores((), ()))]
        while pending:
            name, status, cursor, ignores = pending.pop()
            try:
                directory, statuses, ignores = self._visit(name, status, cursor, ignores)
            except (FileNotFoundError, NotADirectoryError):  # it has just gone
                continue
            self.directories[name] = directory
            self.names += directory.names
            self.cursors += directory.cursors
            self.statuses += statuses
            if len(self.names) > MAX_FOLDER_ENTRIES:
                raise self._too_large(f"{MAX_FOLDER_ENTRIES:,} files and directories")
            for at in reversed(directory.subdirectories):
                inner = directory.names[at]
                # A checkout enters an ignored directory only for the names that it is to write.
                is_spared = inner in self.scope.wanted and self._is_ignored(inner, ignores, True)
                passed = ignores._replace(covers_all=True) if is_spared else ignores
                pending.append((inner + b"/", statuses[at], directory.cursors[at], passed))

    def _visit(
        self, name: bytes, status: os.stat_result, cursor: Cursor, outer: "_Ignores"
    ) -> tuple[Directory, list[os.stat_result], "_Ignores"]:
        own, earlier = stamp(status, self._began), self._earlier.get(name)
        is_same = earlier is not None and own != 0 and earlier.state[0] == own
        has_none = is_same and earlier is not None and earlier.state[1] == outer
        ignores = outer if has_none else self._ignores_in(name, outer)
        state = own, ignores, cursor
        if is_same and earlier is not None and earlier.state == state:
            try:
                return earlier, list(map(os.lstat, earlier.paths)), ignores
            except FileNotFoundError:
                pass
        return *self._list(name, state, cursor, ignores), ignores

    def _ignores_in(self, name: bytes, outer: "_Ignores") -> "_Ignores":
        present, stored, covers_all = outer
        path = self.root + name + IGNORE_FILE
        if os.path.isfile(path) and not os.path.islink(path):
            with open(path, "rb") as file:
                present = (IgnoreFile(name, file.read()), *present)
        if found := (self.scope.stored_ignores or {}).get(name):
            stored = (found, *stored)
        return _Ignores(present, stored, covers_all)

    def _list(
        self, parent: bytes, state: tuple[object, ...], cursor: Cursor, ignores: "_Ignores"
    ) -> tuple[Directory, list[os.stat_result]]:
        directory = Directory(state, [], [], [], [], [], set())
        statuses: list[os.stat_result] = []
        for own in sorted(os.listdir(self.root + parent)):
            name, inner = parent + own, below(cursor, own)
            is_private = own == b".git" or UNFINISHED.fullmatch(own)
            try:
                status = None if is_private else os.lstat(self.root + name)
            except FileNotFoundError:
                continue
            if status is None or not self._counts(name, status, ignores):
                directory.skipped.append(name)
            elif inner.dropped_by:
                directory.skipped.append(name)
                directory.drops.update(inner.dropped_by)
            else:
                if stat.S_ISDIR(status.st_mode):
                    directory.subdirectories.append(len(statuses))
                directory.names.append(name)
                directory.paths.append(self.root + name)
                directory.cursors.append(inner)
                statuses.append(status)
        return directory, statuses

    def _counts(self, name: bytes, status: os.stat_result, ignores: "_Ignores") -> bool:
        scope, kind = self.scope, stat.S_IFMT(status.st_mode)
        is_special = kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        if is_special or (status.st_dev, status.st_ino) in scope.excluded:
            return False
        return name in scope.wanted or not self._is_ignored(name, ignores, kind == stat.S_IFDIR)

    def _is_ignored(self, name: bytes, ignores: "_Ignores", is_directory: bool) -> bool:
        own = [self.scope.ignore] if self.scope.ignore.content else ()
        return ignores.covers_all or any(
            is_ignored(files, name, is_directory=is_directory)
            for files in filter(None, (own, ignores.present, ignores.stored))
        )

    def _too_large(self, limit: str) -> InvalidInput:
        return InvalidInput(
            f"the folder {str(self.scope.root)!r} holds more than the limit of {limit}; list what"
            " need not be kept in ignore="
        )


class _Ignores(NamedTuple):
    """The innermost come first."""

    present: tuple[IgnoreFile, ...]
    stored: tuple[IgnoreFile, ...]
    covers_all: bool = False
