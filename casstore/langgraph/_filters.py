"""Rules out threads and checkpoints by their metadata, without loading them.

Nothing is stored for this. A thread's metadata seldom changes, so it has few distinct values.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from .. import Error
from .._adapter import Head, Index, Ranked, Runs
from ._records import metadata_field

_CACHE_BYTES = 32 << 20
_OVERHEAD_BYTES = 100
_MAX_VERDICTS = 10_000
_SCALARS = (str, int, float, bool, type(None))


class _Seen(NamedTuple):
    head: Head
    values: frozenset[bytes]


class StoredMetadata:
    """The values that each thread has stored in a metadata field, still sealed if they were."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._seen: dict[tuple[str, str], _Seen] = {}
        self._bytes = 0

    def values(self, head: Head, field: str) -> frozenset[bytes]:
        seen = self._seen.get((head.name, field))
        if seen and seen.head == head:
            return seen.values
        if seen is None or seen.head.epoch != head.epoch:  # gc may have dropped some
            seen = _Seen(Head(head.name), frozenset())
        values = seen.values | self._runs.field_values(head, field, seen.head.segment)
        growth = sum(len(value) + _OVERHEAD_BYTES for value in values - seen.values)
        # When it is full it starts afresh, which costs only time.
        if self._bytes > _CACHE_BYTES:
            self._seen, self._bytes = {}, 0
        self._seen[head.name, field] = _Seen(head, values)
        self._bytes += growth + _OVERHEAD_BYTES
        return values


class Filter:
    """What it lets through may still differ. What it rules out does not match."""

    def __init__(self, runs: Runs, stored: StoredMetadata, wanted: Mapping[str, Any]) -> None:
        self._runs, self._stored = runs, stored
        self._by_field: dict[str, dict[str, Any]] = {}
        for key, value in wanted.items():
            if value is not None:  # which also matches a field that is absent
                self._by_field.setdefault(metadata_field(key), {})[key] = value
        self._verdicts: dict[tuple[str, bytes], bool] = {}

    def may_match_thread(self, head: Head) -> bool:
        return all(
            any(self._may_match(field, value) for value in self._stored.values(head, field))
            for field in self._by_field
        )

    def candidates(self, index: Index) -> set[Ranked]:
        return index.matching({field: partial(self._may_match, field) for field in self._by_field})

    def _may_match(self, field: str, stored: bytes) -> bool:
        if (verdict := self._verdicts.get((field, stored))) is None:
            verdict = self._judge(field, stored)
            if len(self._verdicts) < _MAX_VERDICTS:
                self._verdicts[field, stored] = verdict
        return verdict

    def _judge(self, field: str, stored: bytes) -> bool:
        try:
            metadata = self._runs.tree(stored)
        except Error:  # loading the checkpoint raises it, if it is real
            return True
        return type(metadata) is not dict or all(
            type(found := metadata.get(key)) not in _SCALARS or found == value
            for key, value in self._by_field[field].items()
        )
