"""Finds steps by their outside ids, reading only the segments whose summaries may hold them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from .._format.framing import utf8
from .._format.positions import is_step
from .._format.rows import Summary
from .notes import key_term, lane_term, rank_of, read_note
from .reader import Reader
from .segment import Manifest, Segment

T = TypeVar("T")

_CACHED_SEGMENTS = 8


class Found(NamedTuple):
    step: Manifest | None  # the last one written with the key
    entries: list[Manifest]  # attached to the key, oldest first


class _Rewritten(Exception):
    """gc replaced the segments that the outline describes."""


class KeyedReader:
    """A view of a run as of its creation. Raises `NotFound` if there is no such run."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._refresh()

    def _refresh(self) -> None:
        self._outline = self.reader.outline()
        self._epoch = self.reader.head.epoch
        self._segments: dict[int, Segment] = {}

    def find(self, lane: str, key: str) -> Found:
        return self._consistently(lambda: self._find(lane, key))

    def latest_key(self, lane: str) -> str | None:
        """The key of the lane's step with the highest rank."""
        return self._consistently(lambda: self._latest_key(lane))

    def _find(self, lane: str, key: str) -> Found:
        step, entries, spelled = None, [], utf8(key)
        for segment in self._each(self._outline, lambda summary: summary.may_hold(key_term(key))):
            wanted = [
                record.position
                for record in segment.records
                if spelled in record.note and _names(record.note) == (lane, key)
            ]
            for position in wanted:
                manifest = next(self.reader.manifests(segment, position, position))
                if manifest.is_step:
                    step = manifest
                else:
                    entries.append(manifest)
        return Found(step, entries)

    def _latest_key(self, lane: str) -> str | None:
        best, best_rank = None, b""

        def may_beat(summary: Summary) -> bool:
            is_outranked = summary.closed and best is not None and summary.top_rank <= best_rank
            return not is_outranked and summary.may_hold(lane_term(lane))

        for segment in self._each(self._outline[::-1], may_beat):
            for record in segment.records:
                note = read_note(record.note) if is_step(record.position) else {}
                is_in_lane = "key" in note and note.get("lane", "") == lane
                if is_in_lane and (best is None or rank_of(note) > best_rank):
                    best, best_rank = note["key"], rank_of(note)
        return best

    def _each(
        self, outline: list[tuple[int, Summary]], wanted: Callable[[Summary], bool]
    ) -> Iterator[Segment]:
        for position, summary in outline:
            if not wanted(summary):
                continue
            segment = self._segments.pop(position, None) or self.reader.segment(position)
            if segment is None or segment.epoch != self._epoch:
                raise _Rewritten
            if segment.damage:
                raise self.reader.damaged(segment.damage)
            self._segments[position] = segment
            if len(self._segments) > _CACHED_SEGMENTS:
                del self._segments[next(iter(self._segments))]
            yield segment

    def _consistently(self, search: Callable[[], T]) -> T:
        while True:
            try:
                return search()
            except _Rewritten:
                self._refresh()


def _names(encoded_note: bytes) -> tuple[str, str | None]:
    note = read_note(encoded_note)
    return note.get("lane", ""), note.get("key")
