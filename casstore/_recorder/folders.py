"""Keeps the folders of a job's state and calls in step with its replay.

Until a call runs live in a folder, the folder is made to equal what the log holds. From then on the
disk is ahead of the log, so a replayed call makes only its own changes.
"""

import os
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from .._format import positions
from .._format.header import FOLDERS
from .._format.heads import Head
from .._secrets.file_rules import stored_rules
from .._values.folder import Folder
from .call import Call
from .folder_log import FolderLog
from .folder_roles import Role, by_role
from .misses import warn
from .slots import Slot

if TYPE_CHECKING:
    from .._folders.restored import RestoredFiles
    from .session import Session


class _Span(NamedTuple):
    """The positions of a call's first and last entry, or twice that of a step."""

    start: int
    end: int


_BEFORE_ALL = _Span(0, 0)
_TICK_SECONDS = 0.02  # a file's time may lag behind the clock by this much


class SessionFolders:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._log = FolderLog(session.log_reader, session.head.last)
        self._lock = threading.RLock()
        self._equals: dict[Path, _Span] = {}  # the record that each was last made to equal
        self._ahead: set[Path] = set()  # of the log
        # How far the job has come in the log, and further for folders that only inner calls had.
        self._point = 0 if session.mode.from_start else positions.END
        self._points: dict[Path, int] = {}
        self._resumed_at = time.time_ns()

    def choose(self, call: Call, twins: Iterable[Slot]) -> Slot | None:
        return self._log.choose(call.folders, twins, is_sequential=self._session.is_sequential)

    def resumed(self, state: dict[str, Any] | None, default: object, head: Head) -> None:
        """A state's folder goes where `default` has its counterpart."""
        session, log = self._session, self._log
        defaults = by_role(default) if isinstance(default, Mapping) else {}
        for role, folder in defaults.items():  # a call may get it before any step does
            folder._rules = folder._rules | stored_rules(session.guard.contract._root.at(*role))
        if FOLDERS not in head.features:
            return
        with self._lock:
            if state is not None:
                early, self._point = list(log.live.values()), head.boundary
                self._equals, self._ahead, self._points = {}, set(), {}
                self._resumed_at = time.time_ns()
                time.sleep(_TICK_SECONDS)  # so that whatever the job writes next is newer
                stored = self._matched(state, defaults).values()
                self._restore(stored, _Span(head.boundary, head.boundary))
                for folder in early:  # calls before `resume` have taken it back to the start
                    self._look_up(folder, is_stale=True)
            elif session.mode.from_start:
                self._rewind(defaults)
            elif session.is_unfinished:
                self._point = 0
            for folder in defaults.values():
                self._look_up(folder)

    def replayed(self, call: Call, result: Any) -> None:
        """Leaves its folders as it did, with those of the calls inside it, and its result's."""
        if not (slot := call.slot):
            return
        with self._lock:
            own = self._paired(call, slot.before)
            own_paths = {live.path for live, _ in own}
            for inner in sorted(slot.inner_with_folders, key=lambda inner: inner.outcome):
                self._replay_inner(inner, own_paths)
            after = self._log.at(slot.outcome) if own else {}
            for role, live in call.folders.items():
                if role in after:
                    self._replay(slot, role, after[role], live)
            for live, before in () if after else own:  # as when a person settled an effect
                self._check_out(before, live, _Span(slot.before, slot.before))
            if slot.outcome:
                span = _Span(slot.before or slot.outcome, slot.outcome)
                self._restore(by_role({"result": result}).values(), span)

    def prepare(self, call: Call) -> None:
        """It is about to run, and must find the files as they were at this point."""
        position = call.slot.before if call.slot else 0
        with self._lock:
            for live, before in self._paired(call, position):
                self._check_out(before, live, _Span(position, position))
            for folder in call.folders.values():
                self._look_up(folder)
                self._warn_if_moved(folder)
            self._run_ahead(call.folders.values())

    def returned(self, result: Any) -> None:
        """A live call has made these folders what they are."""
        with self._lock:
            self._run_ahead(by_role({"result": result}).values())

    def _run_ahead(self, folders: Iterable[Folder]) -> None:
        for folder in folders:
            self._ahead.add(folder.path)
            self._log.live[folder.path] = folder

    def _paired(self, call: Call, position: int) -> list[tuple[Folder, Folder]]:
        """Each of its folders with the one that the entry at `position` has in that role."""
        logged = self._log.at(position)
        pairs = [(live, logged[role]) for role, live in call.folders.items() if role in logged]
        self._log.moved |= {old.path: live.path for live, old in pairs}
        return pairs

    def _matched(self, state: dict[str, Any], defaults: dict[Role, Folder]) -> dict[Role, Folder]:
        stored = by_role(state)
        self._log.moved |= {stored[r].path: f.path for r, f in defaults.items() if r in stored}
        return stored

    def _rewind(self, defaults: dict[Role, Folder]) -> None:
        """The run's first step says where they were, and may be older than their first calls."""
        session = self._session
        if not defaults or not session.head.steps:
            return
        step = next(r for r in session.log_reader.scan(0, session.head.last) if r.is_step)
        stored = self._matched(session.log_reader.decoded(step.position, step.names), defaults)
        for role, live in defaults.items():
            entries = self._log.entries_of(live)
            if role in stored and entries and step.position < entries[0][0]:
                self._check_out(stored[role], live, _Span(step.position, step.position))

    def _restore(self, folders: Iterable[Folder], span: _Span) -> None:
        for folder in folders:
            folder._path = self._log.path_now(folder.path)
            self._check_out(folder, folder, span)

    def _replay_inner(self, slot: Slot, covered: Collection[Path]) -> None:
        """One that the job has not come to may have been temporary, so it waits for a call."""
        for role, after in self._log.at(slot.outcome).items():
            path = self._log.path_now(after.path)
            if path not in self._log.live:
                self._points[path] = max(slot.outcome, self._points.get(path, 0))
            elif path not in covered:
                self._replay(slot, role, after, self._log.live[path])

    def _replay(self, slot: Slot, role: Role, after: Folder, live: Folder) -> None:
        span = _Span(slot.before, slot.outcome)
        # A call that ran again after `forget` or a new version has its entries after this one's.
        if span.end < self._equals.get(live.path, span).start:
            self._ahead.add(live.path)
        self._check_out(after, live, span)
        if _lies_in(live, self._ahead) and (before := self._log.at(slot.before).get(role)):
            _files(after).checkout(live.path, only=_changed(before, after))

    def _check_out(
        self, logged: Folder, live: Folder, span: _Span, only: Collection[bytes] | None = None
    ) -> None:
        """Calls that ran side by side may replay in another order, and the later state counts."""
        live._rules = live._rules | logged._rules
        self._log.live[live.path] = live
        if _lies_in(live, self._ahead) or span.end < self._equals.get(live.path, span).end:
            return
        _files(logged).checkout(live.path, only=only)
        self._equals[live.path] = span
        if not _files(logged).entries and self._log.was_absent(logged, span.end):
            with suppress(OSError):  # it holds ignored files
                live.path.rmdir()

    def _look_up(self, live: Folder, *, is_stale: bool = False) -> None:
        """If neither the state nor a replayed call has had it, other logged calls may have."""
        session, log = self._session, self._log
        is_stale |= session.is_unfinished or session.mode.from_start
        if not (self._is_unknown(live) and (is_stale or _is_empty(live))):
            return
        point, entries = self._points.get(live.path, self._point), log.entries_of(live)
        # The next call found it as it was at this point. Else the last one left it so.
        has_resumed = session.pending.has_resumed
        later = [at for at, note in entries if at > point and not (has_resumed and "early" in note)]
        for at in [*later, *(at for at, _ in reversed(entries) if at <= point)]:
            for logged in log.at(at).values():
                if log.path_now(logged.path) == live.path:
                    only = None if at > point else self._outdated(logged, live)
                    self._check_out(logged, live, _Span(at, at), only)
                    self._equals[live.path] = _BEFORE_ALL  # calls that are asked for count more
                    return

    def _is_unknown(self, live: Folder) -> bool:
        """Whether the log may hold it, and nothing has brought it in step."""
        is_known = _lies_in(live, self._equals) or _lies_in(live, self._ahead)
        return FOLDERS in self._session.head.features and not is_known

    def _warn_if_moved(self, live: Folder) -> None:
        if self._is_unknown(live) and _is_empty(live) and (old := self._log.namesake(live)):
            warn(
                f"{str(live)!r} is empty, and run {self._session.name!r} knows only {str(old)!r}."
                " If the folder has moved, keep it in the state, so that `resume` can follow it"
            )

    def _outdated(self, logged: Folder, live: Folder) -> set[bytes]:
        """The names that differ, but for those that the job has just written for its next call."""
        report = _files(logged).checkout(live.path, dry_run=True)
        times = {name: os.lstat(live.path / name).st_mtime_ns for name in report.unsaved}
        edited = (name for name, written in times.items() if written > self._resumed_at)
        names = {*report.written, *report.removed}.difference(edited)
        return {os.fsencode(name.removesuffix("/")) for name in names}


def _files(folder: Folder) -> "RestoredFiles":
    return cast("RestoredFiles", folder._files)


def _is_empty(folder: Folder) -> bool:
    return not (os.path.isdir(folder) and os.listdir(folder))


def _lies_in(folder: Folder, paths: Collection[Path]) -> bool:
    return any(path in paths for path in (folder.path, *folder.path.parents))


def _changed(before: Folder, after: Folder) -> set[bytes]:
    old, new = ({entry[:5] for entry in _files(side).entries.values()} for side in (before, after))
    return {name for name, *_ in old ^ new}
