"""Finds steps by their outside ids, reading only the segments whose summaries may hold them."""

from collections.abc import Iterator
from typing import NamedTuple

from .._format.framing import utf8
from .._format.positions import is_step
from .notes import Note, key_term, lane_term, rank_of, read_note
from .outlined import OutlinedRun
from .reader import Rewritten
from .segment import Manifest, Segment

_Names = tuple[str, str | None]  # a lane and a key
_Ranked = tuple[bytes, str, str]  # a step's rank, lane and key

_CACHED_SEGMENTS = 8


class Found(NamedTuple):
    step: Manifest | None  # the last one written with the key
    entries: list[Manifest]  # attached to the key, oldest first


class KeyedReader(OutlinedRun):
    def _refresh(self) -> None:
        super()._refresh()
        self._segments: dict[int, Segment] = {}
        self._indexes: dict[int, dict[_Names, list[Manifest]] | None] = {}

    def find(self, lane: str, key: str) -> Found:
        return self._consistently(lambda: self._find(lane, key))

    def latest_key(self, lane: str) -> str | None:
        """The key of the lane's step with the highest rank."""
        return next((key for _, key in self.descending(lane)), None)

    def descending(self, lane: str | None = None) -> Iterator[tuple[str, str]]:
        """The lane and key of each step, from the highest rank down. None means every lane."""
        last = None
        while True:
            try:
                for ranked in self._descending(lane):
                    if last is None or ranked < last:
                        last = ranked
                        yield ranked[1:]
            except Rewritten:
                self._refresh()
            else:
                return

    def _find(self, lane: str, key: str) -> Found:
        step, entries, term = None, [], key_term(key)
        for position in [position for position, summary in self._outline if summary.may_hold(term)]:
            for manifest in self._keyed(self._segment(position), lane, key):
                if manifest.is_step:
                    step = manifest
                else:
                    entries.append(manifest)
        return Found(step, entries)

    def _keyed(self, segment: Segment, lane: str, key: str) -> list[Manifest]:
        index = self._indexes.get(segment.position)
        if index is None and segment.position in self._indexes:
            # A second search is likely a walk, which must not replay the segment at every step.
            index = {}
            for manifest in self.reader.manifests(segment):
                index.setdefault(_names(manifest.note), []).append(manifest)
        self._indexes[segment.position] = index
        if index is not None:
            return index.get((lane, key), [])
        spelled = utf8(key)
        wanted = [
            record.position
            for record in segment.records
            if spelled in record.note and _names(read_note(record.note)) == (lane, key)
        ]
        found = self.reader.manifests(segment, wanted[0], wanted[-1]) if wanted else ()
        return [manifest for manifest in found if manifest.position in wanted]

    def _descending(self, lane: str | None) -> Iterator[_Ranked]:
        """Reads a segment only once every step that outranks all of its steps has been given."""
        waiting: list[_Ranked] = []
        epoch = self._epoch
        by_rank = sorted(self._outline, key=lambda at: (not at[1].closed, at[1].top_rank))
        for position, summary in reversed(by_rank):
            if lane is not None and not summary.may_hold(lane_term(lane)):
                continue
            while summary.closed and waiting and waiting[-1][0] > summary.top_rank:
                yield waiting.pop()
            if self._epoch != epoch:
                raise Rewritten  # a search noticed it while this listing was paused
            waiting += _ranked_steps(self._segment(position), lane)
            waiting.sort()
        yield from reversed(waiting)

    def _segment(self, position: int) -> Segment:
        segment = self._segments.pop(position, None) or self._read_segment(position)
        self._segments[position] = segment
        if len(self._segments) > _CACHED_SEGMENTS:
            oldest = next(iter(self._segments))
            del self._segments[oldest]
            self._indexes.pop(oldest, None)
        return segment


def _ranked_steps(segment: Segment, lane: str | None) -> Iterator[_Ranked]:
    for record in segment.records:
        note = read_note(record.note) if is_step(record.position) else {}
        if "key" in note and lane in (None, note.get("lane", "")):
            yield rank_of(note), note.get("lane", ""), note["key"]


def _names(note: Note) -> _Names:
    return note.get("lane", ""), note.get("key")
