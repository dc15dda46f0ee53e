"""The folders in a run's log, and where each of them is now."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path

from .._log.notes import Note
from .._values.folder import Folder, path_mark
from .entries import FOLDERS
from .folder_roles import Role, by_role
from .log_reader import LogReader
from .slots import Slot


class FolderLog:
    def __init__(self, log: LogReader, last: int) -> None:
        """`last` is the position of the earlier attempts' last record."""
        self._log = log
        self._last = last
        self._paths: dict[int, dict[Role, Path]] = {}  # by position
        self.moved: dict[Path, Path] = {}  # from where each was logged to where it is now
        self.live: dict[Path, Folder] = {}  # those that this attempt has come to

    def at(self, position: int) -> dict[Role, Folder]:
        """Those of a call's entry, if the position is not 0."""
        return by_role(self._log.decoded(position, [FOLDERS]).get(FOLDERS, {})) if position else {}

    def was_absent(self, logged: Folder, position: int) -> bool:
        return path_mark(logged) in self._log.record(position).note.get("absent", ())

    def path_now(self, logged: Path) -> Path:
        """A folder moves with any that it lies in."""
        top = next((path for path in (logged, *logged.parents) if path in self.moved), None)
        return self.moved[top] / logged.relative_to(top) if top else logged

    def entries_of(self, live: Folder) -> list[tuple[int, Note]]:
        """Oldest first. Marks are short, so a few may be another folder's."""
        moves = [move for move in list(self.moved.items()) if live.path.is_relative_to(move[1])]
        earlier = (Folder(old / live.path.relative_to(new)) for old, new in moves)
        marks = set(map(path_mark, (live, *earlier)))
        return sorted({at: n for mark in marks for at, n in self._marked.get(mark, ())}.items())

    def namesake(self, live: Folder) -> Path | None:
        """A folder of the last call that had any, if it has the same name and is not there."""
        last = max((entries[-1][0] for entries in self._marked.values()), default=0)
        paths = map(self.path_now, self._paths_at(last).values())
        return next((p for p in paths if p != live.path and _may_have_moved(p, live.path)), None)

    def choose(
        self, folders: dict[Role, Folder], twins: Iterable[Slot], *, is_sequential: bool
    ) -> Slot | None:
        """Of logged calls that differ only in their folders, the one that had these.

        Failing that, one whose folders have moved. Among threads or tasks, order is no sign of it.
        """
        likeliest, most = None, -1
        for slot in twins:
            logged = self._paths_at(slot.before)
            pairs = ((self.path_now(logged[r]), f.path) for r, f in folders.items() if r in logged)
            moves = [(old, new) for old, new in pairs if old != new]
            if not moves:
                return slot
            if any(old in self.live for old, _ in moves):
                continue
            if is_sequential or all(_may_have_moved(*move) for move in moves):
                shared = sum(_shared_names(*move) for move in moves)
                likeliest, most = (slot, shared) if shared > most else (likeliest, most)
        return likeliest

    def _paths_at(self, position: int) -> dict[Role, Path]:
        if position not in self._paths:
            self._paths[position] = {role: f.path for role, f in self.at(position).items()}
        return self._paths[position]

    @cached_property
    def _marked(self) -> dict[int, list[tuple[int, Note]]]:
        marked: dict[int, list[tuple[int, Note]]] = {}
        for record in self._log.scan(0, self._last):
            for mark in record.note.get(FOLDERS, ()):
                marked.setdefault(mark, []).append((record.position, record.note))
        return marked


def _may_have_moved(old: Path, new: Path) -> bool:
    return old.name == new.name and not os.path.lexists(old)


def _shared_names(old: Path, new: Path) -> int:
    """How many the two paths end with."""
    return len(list(takewhile(bool, map(eq, reversed(old.parts), reversed(new.parts)))))
