"""The files of a restored folder, and their checkout."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from .._commands import command, store_hint
from .._errors import InvalidInput, MissingKey
from .._format import heads, positions
from .._format.contracts import is_as_strict
from .._format.folders import DIRECTORY, StoredFolder
from .._guard import Guard, StoredField
from .._limits import MAX_NAME_LENGTH
from .._log.operations import Write
from .._reports import CheckoutReport
from .._secrets.file_rules import cursor_of, stored_rules, with_cursors
from .._secrets.patterns import Cursor
from .._values.folder import Folder, folder_of
from .._values.listing import Entry, check_names, read_entries
from . import holdings, origin
from .capture import folder_node
from .contents import read_contents
from .ignoring import IGNORE_FILE, IgnoreFile, is_ignore_file
from .plan import Plan, plan
from .scanning import Scan
from .writing import apply

if TYPE_CHECKING:
    from .store import Folders

_RESCUED = ".rescued"  # ends the name of the run that has what a run's checkouts would have lost

_logger = logging.getLogger("casstore")


class RestoredFiles:
    def __init__(
        self, folders: "Folders", guard: Guard, stored: StoredFolder, field: StoredField | None
    ) -> None:
        self._folders = folders
        self._engine = folders.engine
        self._guard = guard
        self._stored = stored
        self._field = field
        stem = guard.run.removesuffix(_RESCUED)[: MAX_NAME_LENGTH - len(_RESCUED)]
        self._rescue_run = stem + _RESCUED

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
        contracts = self._contracts()
        cursor = self._cursor(contracts)
        if cursor.may_drop and stored_rules(cursor) != folder_of(self._stored)._rules:
            placed = with_cursors(cursor, wanted.values())
            wanted = {entry.name: entry for entry, own in placed if not own.dropped_by}
        scope = folders.scope(folder_of(self._stored), target, guard, cursor)
        scan = Scan(scope._replace(wanted=wanted, stored_ignores=self._ignore_files()), {})
        known = folders.last_read(scope, guard).entries or wanted
        present = folders.present(scan, known, guard)
        changes = plan(scan, present, wanted, only)
        view = self._engine.log.view(heads.run_key(guard.run))
        unsaved = holdings.unsaved(view, guard.unseal, [*changes.removed, *changes.replaced])
        if dry_run:
            return _report(changes, unsaved, None)
        rescue = self._rescue(scan, known, unsaved, contracts) if unsaved else None
        contents = read_contents(self._engine.backend, guard.sealer, changes.written)
        apply(changes, scan, contents, folders.progress)
        return _report(changes, unsaved, rescue)

    def _contracts(self) -> list[bytes]:
        """The store's, the run's and, last, its rescue run's. Each may be empty."""
        keys = map(heads.run_key, (self._guard.run, self._rescue_run))
        found = (self._engine.log.view(key).find_head() for key in keys)
        return [self._guard.contract._encoded, *(head.contract if head else b"" for head in found)]

    def _cursor(self, contracts: list[bytes]) -> Cursor:
        """The rules that it was saved under, and those that have come since."""
        rules = folder_of(self._stored)._rules
        for guard in map(self._guard.under, set(filter(None, contracts))):
            if self._field:
                rules |= stored_rules(origin.cursor_at(guard, self._field, self._stored))
        return cursor_of(rules).permitted()

    def _ignore_files(self) -> dict[bytes, IgnoreFile]:
        found = [e for e in self.entries.values() if e.size and is_ignore_file(e.name)]
        files = read_contents(self._engine.backend, self._guard.sealer, found)
        named = ((e.name.removesuffix(IGNORE_FILE), b"".join(data)) for e, data in files)
        return {directory: IgnoreFile(directory, content) for directory, content in named}

    def _rescue(
        self, scan: Scan, known: Mapping[bytes, Entry], unsaved: list[Entry], contracts: list[bytes]
    ) -> str:
        """Saves the whole target, and returns the command that brings it back."""
        engine, target, run = self._engine, scan.scope.root, self._rescue_run
        more = f" and {len(unsaved) - 1:,} more" if unsaved[1:] else ""
        problem = f"{str(target)!r} has unsaved content, in {os.fsdecode(unsaved[0].name)!r}{more}"
        if self._guard.is_read_only:
            raise InvalidInput(f"{problem}, and a replay stores nothing; give it another folder")
        accepted = (each for each in contracts if each and is_as_strict(each, contracts[-1]))
        guard = self._guard.under(next(accepted, b"")).in_run(run)
        stale = {entry.name for entry in unsaved}  # their stored chunks may be damaged
        usable = {name: e for name, e in known.items() if e.packed and name not in stale}
        capture = self._folders.read(scan, usable, guard)
        folder = Folder(target, ignore=folder_of(self._stored)._ignore)
        state = {"files": folder_node(folder, scan.scope.cursor, capture.entries)}
        keys = origin.clear_keys(guard, self._field, self._stored) if self._field else [None]
        draft = guard.draft(state, {"rescued": keys}, is_step=True)
        write = Write(heads.run_key(run), [draft._replace(files=[capture])], heads.Head(run))
        step = positions.step_at(engine.log.append(write).written[0].position)
        way_back = command(engine, "checkout", [run, "DIR"], f"--step {step}")
        hint = store_hint(engine)
        _logger.warning("%s. It is saved now; to get it back, run %s%s", problem, way_back, hint)
        return way_back[1:-1]  # without its backticks


def _report(changes: Plan, unsaved: list[Entry], rescue: str | None) -> CheckoutReport:
    written = {entry.name for entry in changes.written}
    removed = (entry for entry in changes.removed if entry.name not in written)
    return CheckoutReport(_names(changes.written), _names(removed), _names(unsaved), rescue)


def _names(entries: Iterable[Entry]) -> list[str]:
    return sorted(os.fsdecode(e.name) + ("/" if e.kind == DIRECTORY else "") for e in entries)
