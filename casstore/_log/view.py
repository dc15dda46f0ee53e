"""Reads one run while others append to it, thin it or delete it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TypeVar, TypeVarTuple

from .._errors import Corrupt, NotFound, problem_of
from .._format import positions
from .._format.framing import StoredMap, from_utf8, utf8
from .._format.heads import Head, decode_head, name_in_key
from .._format.rows import Row, Summary, decode_summary
from ..backends import Backend
from .chunk_io import ChunkSource
from .head_updates import check_latest_kept
from .pieces import Inline, Located
from .segment import Manifest, Segment, split_segments

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Values = dict[str, bytes | bytearray]

_WINDOW_SEGMENTS = 8
_PAGE_HEADS = 500


def stored_heads(
    backend: Backend, prefix: bytes, after: bytes = b"", page_size: int = _PAGE_HEADS
) -> Iterator[tuple[bytes, bytes]]:
    while page := backend.heads(prefix, after, page_size):
        if page[0][0] <= after:
            raise Corrupt("the list of runs is out of order")
        yield from page
        after = page[-1][0]


class View:
    """Short-lived, and used by one thread. `head` is the one seen by the last read."""

    def __init__(self, backend: Backend, key: bytes, source: ChunkSource | None = None) -> None:
        self.backend = backend
        self.key = key
        self.source = source or ChunkSource(backend)
        self.head = Head(name_in_key(key))
        self.stored_head = b""
        self._is_consistent = False

    def consistently(self, read: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call `read`, which uses this view, again until gc has not rewritten the run meanwhile."""
        if self._is_consistent:
            return read(*arguments)
        try:
            self._is_consistent = True
            while True:
                with suppress(_Rewritten):
                    try:
                        return read(*arguments)
                    except (Corrupt, NotFound):
                        if self.stored_head:
                            self.read_head()  # what is missing may be what gc has just taken
                        raise
        finally:
            self._is_consistent = False

    def read_head(self) -> Head:
        self.rows(None, 0)
        return self.head

    def find_head(self) -> Head | None:
        try:
            return self.read_head()
        except NotFound:
            return None

    def rows(self, position: int | None, segments: int) -> list[Row]:
        stored, rows = self.backend.read(self.key, position, segments)
        self._see(stored)
        return rows

    def _see(self, stored: bytes | None) -> None:
        if stored is None:
            raise NotFound(f"there is no run named {self.head.name!r}")
        if stored != self.stored_head or not stored:  # a backend gives a damaged head as empty
            head = decode_head(self.key, stored)
            if not _is_possible(head):
                raise Corrupt(f"the head of run {head.name!r} is malformed")
            was_rewritten = self.stored_head and head.epoch != self.head.epoch
            self.head, self.stored_head = head, stored
            if was_rewritten and self._is_consistent:
                raise _Rewritten

    def segment(self, position: int | None) -> Segment | None:
        """The one that would hold `position`, or the latest step. None if the run is empty."""
        return self.consistently(self._segment, position)

    def _segment(self, position: int | None) -> Segment | None:
        rows = self.rows(position, 1)
        head = self.head
        if not rows:
            if head.last:
                raise self.damaged(Corrupt("its records are missing"))
            return None
        segment = self.decode(rows)
        if rows[-1].position > head.last:
            raise self.damaged(Corrupt("its head is older than its records"))
        is_last = not segment.summary.closed or segment.position == head.segment
        if is_last and segment.last != head.last and not segment.damage:
            segment.damage = Corrupt(f"records after {positions.describe(segment.last)} are lost")
        if segment.damage:
            self.read_head()  # gc may have swept its chunks since its rows were read
        return segment

    def whole_segment(self, position: int) -> Segment:
        """One that the run's outline lists."""
        segment = self.segment(position)
        if segment is None or segment.damage:
            raise self.damaged((segment and segment.damage) or Corrupt("a segment is lost"))
        return segment

    def decode(self, rows: list[Row]) -> Segment:
        return Segment(rows, self.source, self.head.epoch)

    def segments(self, start: int = 0, *, with_records: bool = True) -> Iterator[Segment]:
        """From the one that holds `start`. After a rewrite, one may repeat earlier records."""
        done = 0
        while True:
            groups = split_segments(self.rows(max(start, done), _WINDOW_SEGMENTS))
            head, last = self.head, None
            for rows in groups:
                segment = Segment(rows, self.source, head.epoch, with_records=with_records)
                if segment.damage and self.read_head().epoch != segment.epoch:
                    break  # gc has swept its chunks, so the scan goes on from newer rows
                if last is None and segment.position > max(start, done):
                    last = 0  # the backend found none earlier, so this must be the run's first
                if segment.last > segment.previous and last not in (None, segment.previous):
                    where = positions.describe(segment.position)
                    raise self.damaged(Corrupt(f"records before {where} are lost"))
                last = segment.last
                if last > done or segment.damage:
                    yield segment
                    done = last
                if segment.damage:
                    raise self.damaged(segment.damage)
            else:
                if (last or 0) == head.last:
                    return
                if len(groups) < _WINDOW_SEGMENTS:
                    raise self.damaged(Corrupt("its newest records are lost"))

    def scan(self, start: int = 0, stop: int = positions.END) -> Iterator[Manifest]:
        """Steps and log entries with positions from `start` to `stop`, oldest first."""
        for segment in self.segments(start):
            yield from self.manifests(segment, start, stop)
            start = max(start, segment.last + 1)
            if start > stop:
                return

    def scan_back(self, stop: int = positions.END) -> Iterator[Manifest]:
        """Those at or before `stop`, newest first."""
        while stop and (segment := self.segment(stop)) and segment.position <= stop:
            yield from reversed(list(self.manifests(segment, 0, stop)))
            stop = segment.previous

    def manifests(
        self, segment: Segment, start: int = 0, stop: int = positions.END
    ) -> Iterator[Manifest]:
        try:
            yield from segment.manifests(start, stop)
        except Corrupt as damage:
            raise self.damaged(damage) from None

    def outline(self) -> list[tuple[int, Summary]]:
        stored, summaries = self.backend.outline(self.key)
        self._see(stored)
        try:
            outline = [(position, decode_summary(position, data)) for position, data in summaries]
        except Corrupt as damage:
            raise self.damaged(damage) from None
        links = [summary.previous for _, summary in outline]
        if [*links, self.head.segment] != [0, *(position for position, _ in outline)]:
            raise self.damaged(Corrupt("a segment is lost"))
        return outline

    def at(self, position: int) -> Manifest:
        segment = self.segment(position)
        found = segment and next(self.manifests(segment, position, position), None)
        if found:
            return found
        if position in (self.head.latest, self.head.last, self.head.boundary):
            raise self.damaged(Corrupt(f"{positions.describe(position)} is lost"))
        if position < self.head.last:  # the scan raises if its whole segment is lost
            any(later.last > position for later in self.segments(position, with_records=False))
        reason = "; it was dropped" if position < self.head.clock else ""
        raise NotFound(f"run {self.head.name!r} has no {positions.describe(position)}{reason}")

    def step(self, number: int) -> Manifest:
        """Negative numbers count back through the steps that are kept."""
        return self.consistently(self._step, number)

    def _step(self, number: int) -> Manifest:
        if 0 <= number <= positions.MAX_STEP:
            return self.at(positions.of_step(number))
        segment, head = self.segment(None), self.head
        check_latest_kept(head)
        if segment is None or not -head.steps <= number < 0:
            raise NotFound(f"run {head.name!r} has {head.steps} steps, so no step {number}")
        if number == -1 or head.steps == positions.step_at(head.latest) + 1:
            position = positions.of_step(positions.step_at(head.latest) + 1 + number)
            found = next(self.manifests(segment, position, position), None)
            return found or self.at(position)
        steps = (manifest for manifest in self.scan_back(head.latest) if manifest.is_step)
        if found := next(islice(steps, -1 - number, None), None):
            return found
        raise self.damaged(Corrupt("it has fewer steps than its head states"))

    def load_step(self, number: int, names: Iterable[str] | None = None) -> tuple[Manifest, Values]:
        return self.consistently(self._load_step, number, None if names is None else list(names))

    def _load_step(self, number: int, names: list[str] | None) -> tuple[Manifest, Values]:
        manifest = self._step(number)
        return manifest, self.load(manifest, names)

    def load(self, manifest: Manifest, names: Iterable[str] | None = None) -> Values:
        """The encoded values of a record's fields, checked against their digests."""
        keys = list(manifest.fields) if names is None else list(dict.fromkeys(map(utf8, names)))
        for key in keys:
            if key not in manifest.fields:
                raise NotFound(
                    f"{positions.describe(manifest.position)} of run {self.head.name!r}"
                    f" has no field {from_utf8(key)!r}"
                )
        values = self.consistently(self._load, manifest, keys)
        return StoredMap(
            zip(manifest.names if names is None else map(from_utf8, keys), values, strict=True)
        )

    def _load(self, manifest: Manifest, keys: list[bytes]) -> list[bytes | bytearray]:
        if manifest.segment.epoch != self.head.epoch:
            wanted, manifest = manifest.id, self.at(manifest.position)
            if manifest.id != wanted:
                raise NotFound(f"run {self.head.name!r} was replaced while it was being read")
        fields = [manifest.fields[key] for key in keys]
        located = [field for field in fields if type(field) is Located]
        try:
            values = iter(self.source.read(located, manifest.segment.records))
        except Corrupt as damage:
            raise self.damaged(damage, manifest.position) from None
        return [field.value if type(field) is Inline else next(values) for field in fields]

    def damaged(self, damage: Corrupt, position: int = 0) -> Corrupt:
        where = f" at {positions.describe(position)}" if position else ""
        return Corrupt(f"run {self.head.name!r} is damaged{where}: {problem_of(damage)}")


def _is_possible(head: Head) -> bool:
    places = head.latest, head.segment, head.boundary
    return (
        0 <= min(places) <= max(places) <= head.last <= head.clock < positions.END
        and positions.is_step(head.latest)
        and 0 <= head.steps <= positions.step_at(head.latest) + 1
        and 0 <= head.logical_bytes < positions.END
    )


class _Rewritten(Exception):
    """gc re-encoded the run between two reads of it."""


class SequentialLoader:
    """Loads one record after another, reading only the fields that changed."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.source = view.source
        self._known: dict[tuple[bytes, bytes, bytes], bytes | bytearray] = {}

    def load(self, manifest: Manifest) -> Values:
        if not manifest.is_step:
            return self.view.load(manifest)
        lines = dict(zip(manifest.names, (f.line for f in manifest.fields.values()), strict=True))
        known = self._known = {
            line: self._known[line] for line in lines.values() if line in self._known
        }
        unknown = [name for name, line in lines.items() if line not in known]
        for name, value in self.view.load(manifest, unknown).items():
            known[lines[name]] = value
        return StoredMap({name: known[line] for name, line in lines.items()})
