"""Finds a workflow's checkpoints by their notes, without reading any state."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._chain.notes import Note, key_term, lane_term, rank_of, read_note
from .._chain.outlined import OutlinedRun
from .._format.framing import utf8
from .._format.rows import Summary


class Entry(NamedTuple):
    position: int
    note: Note


class Index(OutlinedRun):
    """Searches all lanes at once."""

    def entry(self, checkpoint_id: str) -> Entry | None:
        return self._consistently(lambda: self._entry(checkpoint_id))

    def entries(self) -> dict[str, Entry]:
        """In the order in which the ids first appear, each with the step that last had it."""
        found = self._consistently(lambda: list(self._scan_back(lambda _: True)))
        return {entry.note["key"]: entry for entry in reversed(found)}

    def latest(self) -> Entry | None:
        """The greatest timestamp, then one that no other of those continues, then the id."""
        newest = self._consistently(self._newest)
        continued = {entry.note.get("parent") for entry in newest}
        leaves = [entry for entry in newest if entry.note["key"] not in continued]
        return max(leaves or newest, key=lambda entry: entry.note["key"], default=None)

    def ends_its_lane(self, entry: Entry) -> bool:
        lane = entry.note.get("lane", "")

        def search() -> Entry | None:
            found = self._scan_back(lambda summary: summary.may_hold(lane_term(lane)), utf8(lane))
            return next((other for other in found if other.note.get("lane") == lane), None)

        return self._consistently(search) == entry

    def _entry(self, checkpoint_id: str) -> Entry | None:
        term = key_term(checkpoint_id)
        found = self._scan_back(lambda summary: summary.may_hold(term), utf8(checkpoint_id))
        return next((entry for entry in found if entry.note["key"] == checkpoint_id), None)

    def _newest(self) -> list[Entry]:
        overwritten: set[int] = set()
        while top := self._top_ranked(overwritten):
            if current := [entry for entry in top if self._entry(entry.note["key"]) == entry]:
                return current
            overwritten.update(entry.position for entry in top)
        return []

    def _top_ranked(self, ignored: set[int]) -> list[Entry]:
        top: list[Entry] = []
        top_rank = b""

        def may_match(summary: Summary) -> bool:
            return not summary.closed or summary.top_rank >= top_rank

        for entry in self._scan_back(may_match):
            if entry.position not in ignored and (rank := rank_of(entry.note)) >= top_rank:
                if rank > top_rank:
                    top, top_rank = [], rank
                top.append(entry)
        return top

    def _scan_back(
        self, wanted: Callable[[Summary], bool], containing: bytes = b""
    ) -> Iterator[Entry]:
        for position, summary in reversed(self._outline):
            if not wanted(summary):
                continue
            for record in reversed(self._read_segment(position).records):
                if containing in record.note and "key" in (note := read_note(record.note)):
                    yield Entry(record.position, note)
