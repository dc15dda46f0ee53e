"""Values that a run wrote lately and may well write again under another name.

A call's result lands in the next state, a graph's write in the next checkpoint, and a field that
one step replaced comes back in a later one. A conversation is an argument of one call after
another. Each is stored once.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from .._format.records import Piece
from .matching import MIN_MATCH, Buffer, Match, extend, find_matches, gaps
from .pieces import Field, Layout, Located

_MAX_BYTES = 8 << 20
_MAX_ENTRY_BYTES = 48 << 20  # one larger value may stay if it is a call's, for the next to repeat
_MAX_VALUES = 8192
_MIN_SHARED = 256
_SEARCH_LARGER_FROM = 8 << 10  # below this, the compressor finds a repeat more cheaply
_ALIGN_FROM = 1 << 10  # bytes that an anchor's match leaves over, in both values
_ALIGNMENTS = 4  # for one search, since each takes as long as many anchors


class RecentValues:
    def __init__(self) -> None:
        self._fields: dict[Located, None] = {}  # oldest first
        self.size = 0
        self._oversized: Located | None = None

    def __iter__(self) -> Iterator[Located]:
        return iter(self._fields)

    def add(self, field: Located, *, is_entry: bool = False) -> None:
        field.hasher = None
        size = len(field.value or b"")
        if not 0 < size <= (_MAX_ENTRY_BYTES if is_entry else _MAX_BYTES):
            field.value = None
            return
        if size > _MAX_BYTES // 2 and is_entry:
            self._oversized = field
        self._fields[field] = None
        self.size += size
        while self.size > self._capacity() or len(self._fields) > _MAX_VALUES:
            self._remove(next(iter(self._fields)))

    def _capacity(self) -> int:
        return _MAX_BYTES + len((self._oversized and self._oversized.value) or b"")

    def _remove(self, field: Located) -> None:
        if field in self._fields:
            del self._fields[field]
            self.size -= len(field.value or b"")
            field.value = None

    def find(
        self, value: Buffer, start: int, end: int, current: Iterable[Field], base: Located | None
    ) -> list[tuple[Match, list[Piece]]]:
        """Parts of `value[start:end]` in the recent values, or in `current` fields but `base`."""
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
            if not search.ranges:
                break
            if matches := search.matches(field):
                layout, skip = Layout(field.resolve()), len(field.line[1])
                found += [(m, layout.slice(m.old - skip, m.length)) for m in matches]
                if _is_superseded(field, _length(matches), size):
                    self._remove(field)
        return sorted(found)


def _is_superseded(field: Located, shared: int, new_size: int) -> bool:
    """Two conversations share their prompt, and each still needs its own earlier turns."""
    size = len(field.value or b"")
    return size - shared < (size // 2 if new_size < _ALIGN_FROM else max(size // 16, _MIN_SHARED))


def _length(matches: list[Match]) -> int:
    return sum(match.length for match in matches)


class _Search:
    """The parts of a value that are still unaccounted for, and the time left to spend on them."""

    def __init__(self, value: Buffer, start: int, end: int) -> None:
        self._value = value
        self.ranges = [(start, end)]
        self._budget = min(16 * (end - start), 2 * (end - start) + (64 << 20)) + (1 << 20)
        self._search_larger_from = (
            _ALIGN_FROM if end - start >= _SEARCH_LARGER_FROM else _SEARCH_LARGER_FROM
        )
        self._alignments = _ALIGNMENTS

    def matches(self, field: Located) -> list[Match]:
        old, skip = field.value, len(field.line[1])
        if old is None:
            return []
        # The newest candidates come first, and they tend to sit at the value's end. But a large one
        # must not be spent on a short range that happens to repeat a bit of it.
        indexes = reversed(range(len(self.ranges)))
        fits = [end - start >= len(old) // 2 for start, end in self.ranges]
        for index in sorted(indexes, key=fits.__getitem__, reverse=True):
            start, end = self.ranges[index]
            match = self._within(old, skip, start, end)
            found = [match] if match else []
            if min(len(old), end - start) - _length(found) >= _ALIGN_FROM and (
                match or self._value.startswith(old[skip : skip + MIN_MATCH], start)
            ):
                found = max(found, self._aligned(old, skip, start, end), key=_length)
            if found := [match for match in found if match.length >= _MIN_SHARED]:
                rest = gaps(found, start, end)
                self.ranges[index : index + 1] = [r for r in rest if r[1] - r[0] >= _MIN_SHARED]
                return found
        return []

    def _aligned(self, old: Buffer, skip: int, start: int, end: int) -> list[Match]:
        """An anchor finds one stretch only, and among items that look alike, the wrong one."""
        self._alignments -= 1
        if self._alignments < 0:
            return []
        return find_matches(old, skip, memoryview(self._value)[:end], start)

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
        elif size >= self._search_larger_from:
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
