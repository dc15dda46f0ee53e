"""Searches a run by its segments' summaries, while gc may be rewriting it."""

from collections.abc import Callable
from typing import TypeVar

from .reader import Reader, Rewritten
from .segment import Segment

T = TypeVar("T")


class OutlinedRun:
    """A view of a run as of its creation. Raises `NotFound` if there is no such run."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._refresh()

    def _refresh(self) -> None:
        self._outline = self.reader.outline()
        self._epoch = self.reader.head.epoch

    def _read_segment(self, position: int) -> Segment:
        segment = self.reader.segment(position)
        if segment is None or segment.epoch != self._epoch:
            raise Rewritten
        if segment.damage:
            raise self.reader.damaged(segment.damage)
        return segment

    def _consistently(self, search: Callable[[], T]) -> T:
        while True:
            try:
                return search()
            except Rewritten:
                self._refresh()
