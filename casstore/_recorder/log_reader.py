"""Reads single entries of a run's log."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

from .._chain.reader import Values
from .._chain.segment import Manifest
from .._engine import Engine


class LogReader:
    """Entries are mostly asked for in order, so the last segment that was read is kept."""

    def __init__(self, engine: Engine, key: bytes) -> None:
        self.guard = engine.guard
        self._reader = engine.reader(key)
        self._lock = threading.RLock()
        self._cached: dict[int, Manifest] = {}

    def scan(self, low: int, high: int) -> Iterator[Manifest]:
        return self._reader.scan(low, high)

    def values(self, position: int, names: Iterable[str]) -> Values:
        """Those of the fields that the entry has."""
        with self._lock:
            entry = self._entry(position)
            return self._reader.load(entry, [name for name in names if name in entry.names])

    def decoded(self, position: int, names: Iterable[str]) -> dict[str, Any]:
        with self._lock:
            entry, values = self._entry(position), self.values(position, names)
        return self.guard.open(self._reader.head, entry, values)

    def _entry(self, position: int) -> Manifest:
        if position not in self._cached:
            segment = self._reader.segment(position)
            found = self._reader.manifests(segment, 0, segment.last) if segment else ()
            self._cached = {entry.position: entry for entry in found}
        return self._cached.get(position) or self._reader.at(position)
