"""The files of a restored folder, and their checkout."""

import logging
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from .._commands import command, store_hint
from .._errors import InvalidInput, MissingKey, NotFound
from .._format import heads, positions
from .._format.folders import DIRECTORY, LINK, StoredFolder, split_ids
from .._guard import Guard
from .._limits import MAX_NAME_LENGTH
from .._log.operations import Write
from .._reports import CheckoutReport
from .._secrets.file_rules import cursor_of
from .._values.folder import Folder, folder_of
from .._values.listing import Entry, check_names, read_entries
from .capture import Capture, folder_node
from .contents import read_contents
from .ignoring import IGNORE_FILE, IgnoreFile
from .plan import Plan, plan
from .scanning import Scan
from .writing import apply

if TYPE_CHECKING:
    from .store import Folders

_RESCUED = ".rescued"  # ends the name of the run that has what a run's checkouts would have lost

_logger = logging.getLogger("casstore")


class RestoredFiles:
    def __init__(self, folders: "Folders", guard: Guard, stored: StoredFolder) -> None:
        self._folders = folders
        self._engine = folders.engine
        self._guard = guard
        self._stored = stored

    @cached_property
    def entries(self) -> dict[bytes, Entry]:
        entries = read_entries(self._stored, self._guard.unseal)
        if any(entry.seal for entry in entries) and not self._guard.unseal:
            raise MissingKey("some of the folder's files are encrypted; open the store with key=")
        check_names(entries)
        return {entry.name: entry for entry in entries}

    def checkout(
        self, target: Path, *, dry_run: bool = False, only: Collection[bytes] | None = None
    ) -> CheckoutReport:
        folders, guard, wanted = self._folders, self._guard, self.entries
        cursor = cursor_of(self._stored.rules).permitted()
        scope = folders.scope(folder_of(self._stored), target, guard, cursor)
        scan = Scan(scope._replace(wanted=wanted, stored_ignores=self._ignore_files()), {})
        known = folders.last_read(scope, guard).entries or wanted
        present = {entry.name: entry for entry in Capture(scan, known, None, guard.sealer).entries}
        changes = plan(scan, present, wanted, only)
        unsaved = self._unsaved([*changes.removed, *changes.replaced])
        if dry_run:
            return _report(changes, unsaved, None)
        rescue = self._rescue(scan, known, unsaved) if unsaved else None
        contents = read_contents(self._engine.backend, guard.sealer, changes.written)
        apply(changes, scan, contents, folders.progress)
        return _report(changes, unsaved, rescue)

    def _ignore_files(self) -> dict[bytes, IgnoreFile]:
        found = [e for e in self.entries.values() if e.name.rpartition(b"/")[2] == IGNORE_FILE]
        files = read_contents(self._engine.backend, self._guard.sealer, found)
        named = ((e.name.removesuffix(IGNORE_FILE), b"".join(data)) for e, data in files if e.size)
        return {directory: IgnoreFile(directory, content) for directory, content in named}

    def _unsaved(self, lost: Iterable[Entry]) -> list[Entry]:
        """Those whose content is in none of the run's records."""
        lost = [entry for entry in lost if entry.kind != DIRECTORY]
        missing = {address for entry in lost for address in split_ids(entry.chunks)}
        view, stop = self._engine.log.view(heads.run_key(self._guard.run)), positions.END
        with suppress(NotFound):
            while missing and stop and (segment := view.segment(stop)) and segment.position <= stop:
                missing.difference_update(segment.table)
                stop = segment.previous
        unsaved = [entry for entry in lost if not missing.isdisjoint(split_ids(entry.chunks))]
        if links := [entry for entry in lost if entry.kind == LINK]:  # which have no chunks
            latest = self._folders.latest_folders(self._guard)
            targets = {e.extra for _, entries in latest for e in entries if e.kind == LINK}
            unsaved += [link for link in links if link.extra not in targets]
        return unsaved

    def _rescue(self, scan: Scan, known: dict[bytes, Entry], unsaved: list[Entry]) -> str:
        """Saves the whole target, and returns the command that brings it back."""
        engine, target = self._engine, scan.scope.root
        more = f" and {len(unsaved) - 1:,} more" if unsaved[1:] else ""
        problem = f"{str(target)!r} has unsaved content, in {os.fsdecode(unsaved[0].name)!r}{more}"
        if self._guard.is_read_only:
            raise InvalidInput(f"{problem}, and a replay stores nothing; give it another folder")
        name = self._guard.run.removesuffix(_RESCUED)[: MAX_NAME_LENGTH - len(_RESCUED)] + _RESCUED
        packed = {name: entry for name, entry in known.items() if entry.packed}
        capture = self._folders.read(scan, packed, self._guard)
        folder = Folder(target, ignore=folder_of(self._stored)._ignore)
        state = {"files": folder_node(folder, scan.scope.cursor, capture.entries)}
        draft = self._guard_for(name).draft(state, {"rescued": True}, is_step=True)
        write = Write(heads.run_key(name), [draft._replace(files=[capture])], heads.Head(name))
        step = positions.step_at(engine.log.append(write).written[0].position)
        way_back = command(engine, "checkout", [name, "DIR"], f"--step {step}") + store_hint(engine)
        _logger.warning("%s. It is saved now; to get it back, run %s", problem, way_back)
        return way_back

    def _guard_for(self, name: str) -> Guard:
        """The folder has passed its own rules, so any contract that the run accepts will do."""
        head = self._engine.log.view(heads.run_key(name)).find_head()
        return self._guard.under(head.contract) if head and head.contract else self._guard


def _report(changes: Plan, unsaved: list[Entry], rescue: str | None) -> CheckoutReport:
    written = {entry.name for entry in changes.written}
    removed = (entry for entry in changes.removed if entry.name not in written)
    return CheckoutReport(_names(changes.written), _names(removed), _names(unsaved), rescue)


def _names(entries: Iterable[Entry]) -> list[str]:
    return sorted(os.fsdecode(e.name) + ("/" if e.kind == DIRECTORY else "") for e in entries)
