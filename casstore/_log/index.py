"""Finds steps by their outside ids, reading only the segments whose summaries may hold them."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from .._format.framing import utf8
from .._format.positions import is_step
from .._format.rows import Summary
from .field_values import step_values
from .head_updates import check_latest_kept
from .notes import Note, key_term, lane_term, rank_of, read_note
from .segment import Manifest, Segment
from .view import View

_Names = tuple[str, str | None]  # a lane and a key

_CACHED_SEGMENTS = 8


class Found(NamedTuple):
    step: Manifest | None  # the last one written with the key
    entries: list[Manifest]  # attached to the key, oldest first


class Ranked(NamedTuple):
    rank: bytes
    lane: str
    key: str


class Noted(NamedTuple):
    """A step, whose fields have not been looked at."""

    position: int
    note: Note


class Index:
    """Of a run as it was at first, or after gc last rewrote it. Raises `NotFound` for no run."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._read_outline()

    def find(self, lane: str, key: str) -> Found:
        return self.view.consistently(self._find, lane, key)

    def last_step(self, *, key: str | None = None, lane: str | None = None) -> Noted | None:
        """The last one written with this key, or in this lane."""
        return self.view.consistently(lambda: next(self._newest_first(key, lane), None))

    def steps(self) -> list[Noted]:
        """Oldest first."""
        return self.view.consistently(lambda: list(self._newest_first(None, None)))[::-1]

    def latest_key(self, lane: str) -> str | None:
        """The key of the lane's step with the highest rank."""
        check_latest_kept(self.view.head)
        return next((step.key for step in self.descending(lane)), None)

    def descending(self, lane: str | None = None) -> Iterator[Ranked]:
        """From the highest rank down. None means every lane."""
        listing = _Listing(lane)
        while (step := self.view.consistently(self._next_below, listing)) is not None:
            yield step

    def matching(self, tests: Mapping[str, Callable[[bytes], bool]]) -> set[Ranked]:
        """The steps that have these fields, with values that pass. Overwritten ones count too."""
        return self.view.consistently(lambda: set(self._matching(tests)))

    def _matching(self, tests: Mapping[str, Callable[[bytes], bool]]) -> Iterator[Ranked]:
        for position, _ in self._current_outline():
            segment = self._segment(position)
            notes = {r.position: r.note for r in segment.records if is_step(r.position)}
            for name, test in tests.items():
                values = step_values(self.view, segment, name)
                notes = {at: notes[at] for at, value in values if at in notes and test(value)}
            yield from (_ranked(note) for note in map(read_note, notes.values()) if "key" in note)

    def _read_outline(self) -> None:
        self._outline = self.view.outline()
        self._epoch = self.view.head.epoch
        self._segments: dict[int, Segment] = {}
        self._by_names: dict[int, dict[_Names, list[Manifest]] | None] = {}

    def _current_outline(self) -> list[tuple[int, Summary]]:
        if self._epoch != self.view.head.epoch:
            self._read_outline()
        return self._outline

    def _find(self, lane: str, key: str) -> Found:
        step, entries, term = None, [], key_term(key)
        for position, summary in self._current_outline():
            if summary.may_hold(term):
                for manifest in self._keyed(self._segment(position), lane, key):
                    if manifest.is_step:
                        step = manifest
                    else:
                        entries.append(manifest)
        return Found(step, entries)

    def _keyed(self, segment: Segment, lane: str, key: str) -> list[Manifest]:
        by_names = self._by_names.get(segment.position)
        if by_names is None and segment.position in self._by_names:
            # A second search is likely a walk, which must not replay the segment at every step.
            by_names = {}
            for manifest in self.view.manifests(segment):
                by_names.setdefault(_names(manifest.note), []).append(manifest)
        self._by_names[segment.position] = by_names
        if by_names is not None:
            return by_names.get((lane, key), [])
        spelled = utf8(key)
        wanted = [
            record.position
            for record in segment.records
            if spelled in record.note and _names(read_note(record.note)) == (lane, key)
        ]
        found = self.view.manifests(segment, wanted[0], wanted[-1]) if wanted else ()
        return [manifest for manifest in found if manifest.position in wanted]

    def _newest_first(self, key: str | None, lane: str | None) -> Iterator[Noted]:
        terms = [] if key is None else [key_term(key)]
        terms += [] if lane is None else [lane_term(lane)]
        for position, summary in reversed(self._current_outline()):
            if all(map(summary.may_hold, terms)):
                yield from _steps(self._segment(position), key, lane)

    def _next_below(self, listing: "_Listing") -> Ranked | None:
        """Reads a segment only once every step that outranks all of its steps has been given."""
        outline, lane = self._current_outline(), listing.lane
        if listing.epoch != self._epoch:
            by_rank = sorted(outline, key=lambda at: (not at[1].closed, at[1].top_rank))
            unread = [at for at in by_rank if lane is None or at[1].may_hold(lane_term(lane))]
            listing.epoch, listing.unread, listing.waiting = self._epoch, unread, []
        waiting = listing.waiting
        while listing.unread:
            position, summary = listing.unread[-1]
            if summary.closed and waiting and waiting[-1].rank > summary.top_rank:
                break
            notes = (step.note for step in _steps(self._segment(position), None, lane))
            found = map(_ranked, notes)
            waiting[:] = sorted({*waiting, *filter(listing.is_still_to_come, found)})
            listing.unread.pop()
        listing.last = waiting.pop() if waiting else None
        return listing.last

    def _segment(self, position: int) -> Segment:
        segment = self._segments.pop(position, None) or self.view.whole_segment(position)
        self._segments[position] = segment
        if len(self._segments) > _CACHED_SEGMENTS:
            oldest = next(iter(self._segments))
            del self._segments[oldest]
            self._by_names.pop(oldest, None)
        return segment


class _Listing:
    """How far `descending` has come. After a rewrite, it goes on below `last`."""

    def __init__(self, lane: str | None) -> None:
        self.lane = lane
        self.last: Ranked | None = None
        self.epoch: bytes | None = None
        self.unread: list[tuple[int, Summary]] = []
        self.waiting: list[Ranked] = []

    def is_still_to_come(self, step: Ranked) -> bool:
        return self.last is None or step < self.last


def _steps(segment: Segment, key: str | None, lane: str | None) -> Iterator[Noted]:
    """Newest first."""
    spelled = utf8(key or lane or "")
    for record in reversed(segment.records):
        if is_step(record.position) and spelled in record.note:
            note = read_note(record.note)
            if (
                "key" in note
                and key in (None, note["key"])
                and lane in (None, note.get("lane", ""))
            ):
                yield Noted(record.position, note)


def _ranked(note: Note) -> Ranked:
    return Ranked(rank_of(note), note.get("lane", ""), note["key"])


def _names(note: Note) -> _Names:
    return note.get("lane", ""), note.get("key")
