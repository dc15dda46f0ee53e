"""Logs the folders among a call's arguments, and keeps them in step with a replay.

Until a call runs live in a folder, the folder is made to equal what the log holds. From then on the
disk is ahead of the log, so a replayed call makes only its own changes.
"""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .._folders.restored import RestoredFiles
from .._format.header import FOLDERS
from .._values.encode import folders_in
from .._values.folder import Folder, path_mark
from .call import Call, listed

if TYPE_CHECKING:
    from .session import Session

FIELD = "folders"


class SessionFolders:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._lock = threading.RLock()
        self._equals: dict[Path, _Span] = {}  # the record that each was last made to equal
        self._ahead: set[Path] = set()  # of the log
        self._moved: dict[Path, Path] = {}  # from where each was logged to where it is now

    def resumed(self, state: dict[str, Any], default: Any, position: int) -> None:
        """A folder goes where the default state has its counterpart."""
        with self._lock:
            self._match(state, default)
            self._equals, self._ahead = {}, set()
            self._restore(state, _Span(position, position))

    def replayed(self, call: Call, result: Any) -> None:
        """Leaves its folders as it did, and those that it returned."""
        if not (slot := call.slot) or not slot.outcome:
            return
        span = _Span(slot.before or slot.outcome, slot.outcome)
        with self._lock:
            for role, (live, after) in self._logged(call, slot.outcome).items():
                self._moved[after.path] = path = live.path
                if path in self._ahead or span.end < self._equals.get(path, span).start:
                    self._ahead.add(path)
                    if pair := self._logged(call, slot.before).get(role):
                        _files(after).checkout(path, only=_changed(_files(pair[1]), _files(after)))
                else:
                    self._check_out(after, live, span)
            self._restore(result, span)

    def prepare(self, call: Call) -> None:
        """It is about to run, and must find the files as they were at this point."""
        position = call.slot.before if call.slot else 0
        with self._lock:
            for live, before in self._logged(call, position).values():
                self._check_out(before, live, _Span(position, position))
            for folder in listed(call.folders.values()):
                if folder.path not in self._equals and folder.path not in self._ahead:
                    self._look_up(folder)
                self._ahead.add(folder.path)

    def _match(self, stored: Any, default: Any) -> None:
        if type(stored) is Folder and type(default) is Folder:
            self._moved[stored.path] = default.path
        elif type(stored) is dict and type(default) is dict:
            for key in stored.keys() & default.keys():
                self._match(stored[key], default[key])

    def _restore(self, value: Any, span: "_Span") -> None:
        for folder in folders_in(value):
            folder._path = self._moved.get(folder.path, folder.path)
            self._check_out(folder, folder, span)

    def _look_up(self, folder: Folder) -> None:
        """Neither the state nor a replayed call has had it, but earlier calls may have."""
        session = self._session
        is_lost = not (os.path.isdir(folder) and os.listdir(folder))
        if FOLDERS not in session.head.features or not (is_lost or session.is_behind_disk):
            return
        view, mark = session.engine.log.view(session.key), path_mark(folder)
        records = view.scan(0, session.head.last) if session.mode.from_start else view.scan_back()
        for at in (record.position for record in records if mark in record.note.get(FIELD, ())):
            for logged in listed(self._decoded(at).values()):
                if logged.path == folder.path:
                    self._check_out(logged, folder, _Span(at, at))
                    return

    def _check_out(self, logged: Folder, live: Folder, span: "_Span") -> None:
        """Calls that ran side by side may replay in another order, and the later state counts."""
        live._rules = live._rules | logged._rules
        if live.path not in self._ahead and span.end > self._equals.get(live.path, _Span(0, 0)).end:
            _files(logged).checkout(live.path)
            self._equals[live.path] = span

    def _logged(self, call: Call, position: int) -> dict[object, tuple[Folder, Folder]]:
        """By role, each of its folders with the one that the entry at `position` holds."""
        logged = self._decoded(position) if position and call.folders else {}
        return {
            (name, number): pair
            for name in call.folders.keys() & logged.keys()
            for number, pair in enumerate(
                zip(listed([call.folders[name]]), listed([logged[name]]), strict=False)
            )
        }

    def _decoded(self, position: int) -> dict[str, Any]:
        return self._session.log_reader.decoded(position, [FIELD]).get(FIELD) or {}


class _Span(NamedTuple):
    """The positions of a call's first and last entry, or twice that of a step."""

    start: int
    end: int


def _files(folder: Folder) -> RestoredFiles:
    assert isinstance(folder._files, RestoredFiles)
    return folder._files


def _changed(before: RestoredFiles, after: RestoredFiles) -> set[bytes]:
    old, new = ({entry[:5] for entry in side.entries.values()} for side in (before, after))
    return {name for name, *_ in old ^ new}
