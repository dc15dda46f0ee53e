"""Values that a run wrote lately and may well write again under another name.

A call's result lands in the next state, a graph's write in the next checkpoint, and a field that
one step replaced comes back in a later one. Each is stored once.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from .._format.records import Piece
from .matching import MIN_MATCH, Buffer, Match, extend
from .pieces import Field, Layout, Located

_MAX_BYTES = 8 << 20
_MAX_VALUES = 8192
_MIN_SHARED = 256
_SEARCH_LARGER_FROM = 8 << 10  # below this, the compressor finds a repeat more cheaply


class Shelf:
    def __init__(self) -> None:
        self._fields: dict[Located, None] = {}  # oldest first
        self.size = 0

    def __iter__(self) -> Iterator[Located]:
        return iter(self._fields)

    def add(self, field: Located) -> None:
        field.hasher = None
        if field.value is None or len(field.value) > _MAX_BYTES:
            field.value = None
            return
        self._fields[field] = None
        self.size += len(field.value)
        while self.size > _MAX_BYTES or len(self._fields) > _MAX_VALUES:
            self._remove(next(iter(self._fields)))

    def _remove(self, field: Located) -> None:
        if field in self._fields:
            del self._fields[field]
            self.size -= len(field.value or b"")
            field.value = None

    def find(
        self, value: Buffer, start: int, end: int, current: Iterable[Field], base: Located | None
    ) -> list[tuple[Match, list[Piece]]]:
        """Parts of `value[start:end]` that are on the shelf or in `current` fields but `base`."""
        size = end - start
        if size < _MIN_SHARED or not (self._fields or size >= _SEARCH_LARGER_FROM):
            return []
        candidates: Iterable[Located] = islice(reversed(self._fields), 4 + size // _MIN_SHARED)
        if size >= _SEARCH_LARGER_FROM:
            others = (field for field in current if type(field) is Located and field is not base)
            candidates = chain(candidates, islice(others, 64))
        search = _Search(value, start, end)
        found = []
        for field in list(candidates):
            if match := search.match(field):
                offset = match.old - len(field.line[1])
                found.append((match, Layout(field.resolve()).slice(offset, match.length)))
                if match.length * 2 > len(field.value or b""):
                    self._remove(field)
        return sorted(found)


class _Search:
    """The parts of a value that are still unaccounted for, and the time left to spend on them."""

    def __init__(self, value: Buffer, start: int, end: int) -> None:
        self._value = value
        self._ranges = [(start, end)]
        self._budget = min(16 * (end - start), 2 * (end - start) + (64 << 20)) + (1 << 20)

    def match(self, field: Located) -> Match | None:
        if field.value is None:
            return None
        # The newest candidates come first, and they tend to sit at the value's end.
        for index in reversed(range(len(self._ranges))):
            start, end = self._ranges[index]
            match = self._within(field.value, len(field.line[1]), start, end)
            if match and match.length >= _MIN_SHARED:
                rest = (start, match.new), (match.new + match.length, end)
                self._ranges[index : index + 1] = [r for r in rest if r[1] - r[0] >= _MIN_SHARED]
                return match
        return None

    def _within(self, old: Buffer, skip: int, start: int, end: int) -> Match | None:
        """Look for the middle of the shorter one in the longer one."""
        value, size = self._value, end - start
        if self._budget <= 0:
            return None
        if len(old) - skip <= 2 * size:
            old_at = (skip + len(old)) // 2
            lowest = max(start, end - self._budget)
            at = value.rfind(old[old_at : old_at + 2 * MIN_MATCH], lowest, end)
            self._budget -= end - max(at, lowest) + _MIN_SHARED
        elif size >= _SEARCH_LARGER_FROM:
            at = (start + end) // 2
            lowest = max(skip, len(old) - 4 * size - (64 << 10))
            old_at = old.rfind(value[at : at + 2 * MIN_MATCH], lowest)
            self._budget -= len(old) - max(old_at, lowest)
        else:
            self._budget -= _MIN_SHARED
            return None
        if min(at, old_at) < 0:
            return None
        return extend(old, old_at, skip, memoryview(value), at, start, end)
