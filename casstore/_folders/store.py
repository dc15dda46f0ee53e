"""An open store's folders: saves them, and remembers what it last read of each."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._engine import Engine
from .._errors import Error, NotFound
from .._format import heads
from .._format.folders import StoredFolder
from .._format.header import FOLDERS
from .._guard import Guard, StoredField
from .._log.head_updates import check_contract
from .._secrets.enforcing import Captured
from .._secrets.file_rules import listed_rules, stored_rules
from .._secrets.patterns import Cursor
from .._values.folder import Folder, folder_of
from .._values.listing import Entry, read_entries, with_packed
from .capture import Capture, check_allowed, cursor_for, folder_node
from .contents import Progress
from .holdings import stored_folders
from .ignoring import IgnoreFile
from .restored import RestoredFiles
from .scanning import Directory, Scan, Scope

_REMEMBERED_ENTRIES = 300_000


class LastRead(NamedTuple):
    entries: dict[bytes, Entry]
    directories: dict[bytes, Directory]


class Folders:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.progress: Progress | None = None
        self._lock = threading.Lock()
        self._last_read: dict[object, LastRead] = {}  # least recently saved first
        self._last_seen: tuple[object, dict[bytes, Entry]] = None, {}

    def restore(self, guard: Guard, field: StoredField | None, payload: Any) -> Folder:
        folder = folder_of(payload)
        folder._files = RestoredFiles(self, guard, StoredFolder.of(payload), field)
        return folder

    def capture(self, guard: Guard, folder: Folder, cursor: Cursor, *, is_step: bool) -> Captured:
        """A call may be the one that makes its folder, so only a step needs it to be there."""
        if is_step and not os.path.lexists(folder):
            raise NotFound(f"there is no folder at {str(folder)!r}; nothing was stored")
        scope = self.scope(folder, folder.path, guard, cursor_for(guard, folder, cursor))
        known = self.last_read(scope, guard)
        scan = Scan(scope, known.directories)
        if not scope.cursor.allowed:
            _check_allowed(scan)
        capture = self.read(scan, known.entries, guard)
        if not guard.is_read_only:
            entries = {entry.name: entry for entry in capture.entries}
            self._remember(_key(scope, guard), LastRead(entries, scan.directories))
        # A call's result that has lost something is never replayed, but these count as ignored.
        directories = scan.directories.values() if is_step else ()
        drops = {rule for directory in directories for rule in directory.drops}
        return Captured(folder_node(folder, scope.cursor, capture.entries), drops, capture)

    def read(self, scan: Scan, known: dict[bytes, Entry], guard: Guard) -> Capture:
        if guard.is_read_only:
            return Capture(scan, known, None, guard.sealer)
        # Chunks go ahead of the commit that would refuse them, and the run may hide their files.
        if head := self.engine.log.view(heads.run_key(guard.run)).find_head():
            check_contract(guard.contract._encoded, head)
        self.engine.log.header.add(FOLDERS)  # before any chunk, since a backend may go by it
        return Capture(scan, known, self.engine.backend, guard.sealer, self.progress)

    def present(self, scan: Scan, known: dict[bytes, Entry], guard: Guard) -> dict[bytes, Entry]:
        """What a checkout's target holds. A replay checks one target out call after call."""
        key, (last_key, seen) = _key(scan.scope, guard), self._last_seen
        capture = Capture(scan, known | seen if key == last_key else known, None, guard.sealer)
        self._last_seen = key, (entries := {entry.name: entry for entry in capture.entries})
        return entries

    def scope(self, folder: Folder, root: Path, guard: Guard, cursor: Cursor) -> Scope:
        key_file, excluded = guard.sealer.key_file if guard.sealer else None, set()
        for path in (path for path in (self.engine.directory, key_file) if path):
            with suppress(OSError):
                excluded.add(((status := os.stat(path)).st_dev, status.st_ino))
        return Scope(
            root, IgnoreFile(b"", os.fsencode("\n".join(folder._ignore))), cursor, excluded
        )

    def last_read(self, scope: Scope, guard: Guard) -> LastRead:
        """A process that has not read the folder yet goes by the run's latest step."""
        if known := self._last_read.get(_key(scope, guard)):
            return known
        place = os.fsencode(scope.root), listed_rules(scope.cursor)
        key_id = guard.sealer and guard.sealer.newest_key().id
        view = self.engine.log.view(heads.run_key(guard.run))
        with suppress(Error):  # then every file is read
            values = view.load_step(-1)[1] if FOLDERS in view.read_head().features else {}
            for stored in stored_folders(values.values(), guard.unseal):
                if (stored.path, stored.rules) == place:
                    entries = read_entries(stored, guard.unseal)
                    usable = (e for e in entries if not e.seal or e.seal[0] == key_id)
                    return LastRead({entry.name: with_packed(entry) for entry in usable}, {})
        return LastRead({}, {})

    def _remember(self, key: object, read: LastRead) -> None:
        with self._lock:
            self._last_read.pop(key, None)
            self._last_read[key] = read
            sizes = {key: len(read.entries) + 100 for key, read in self._last_read.items()}
            while sum(sizes.values()) > _REMEMBERED_ENTRIES:
                del sizes[oldest := next(iter(sizes))], self._last_read[oldest]


def _key(scope: Scope, guard: Guard) -> object:
    """All that an entry or a directory's list depends on, besides the files."""
    rules = frozenset(stored_rules(scope.cursor))
    return scope.root, scope.ignore, rules, guard.sealer and guard.sealer.newest_key().id


def _check_allowed(scan: Scan) -> None:
    for name, cursor in zip(scan.names, scan.cursors, strict=True):
        check_allowed(cursor, scan.root + name, is_directory=name + b"/" in scan.directories)
