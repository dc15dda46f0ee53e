"""Reads single entries of a run's log."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

from .._guard import Guard
from .._log.segment import Manifest
from .._log.view import Values, View


class LogReader:
    """Entries are mostly asked for in order, so the last segment that was read is kept."""

    def __init__(self, view: View, guard: Guard) -> None:
        self.guard = guard
        self._view = view
        self._lock = threading.RLock()
        self._cached: dict[int, Manifest] = {}

    def scan(self, low: int, high: int) -> Iterator[Manifest]:
        return self._view.scan(low, high)

    def values(self, position: int, names: Iterable[str]) -> Values:
        """Those of the fields that the entry has."""
        with self._lock:
            entry = self._entry(position)
            return self._view.load(entry, [name for name in names if name in entry.names])

    def record(self, position: int) -> Manifest:
        with self._lock:
            return self._entry(position)

    def decoded(self, position: int, names: Iterable[str]) -> dict[str, Any]:
        with self._lock:
            entry, values = self._entry(position), self.values(position, names)
        return self.guard.open(self._view.head, entry, values)

    def _entry(self, position: int) -> Manifest:
        if position not in self._cached:
            segment = self._view.segment(position)
            found = self._view.manifests(segment, 0, segment.last) if segment else ()
            self._cached = {entry.position: entry for entry in found}
        return self._cached.get(position) or self._view.at(position)
