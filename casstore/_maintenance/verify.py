"""Checks every head, row, manifest, chain and chunk, and says which steps each fault affects."""

from collections.abc import Iterable
from contextlib import suppress

from .._errors import Corrupt, NotFound, TooNew, problem_of
from .._format import heads, positions
from .._format.folders import chunks_in, split_ids
from .._format.framing import parsing
from .._format.header import FOLDERS, HEADER_KEY
from .._format.heads import Head
from .._format.rows import Row
from .._log.chunk_io import ChunkSource
from .._log.doubt_pages import all_doubts
from .._log.notes import summarize
from .._log.pieces import Field, Located
from .._log.segment import Manifest, Segment
from .._log.view import View, stored_heads
from .._reports import Damage, VerifyReport, moment
from ..backends import Backend
from .whole_run import Tick, checked_chunks, stored_segments

_MAX_LISTED_STEPS = 100_000
_MAX_REMEMBERED_CHUNKS = 1_000_000


def verify_store(backend: Backend, tick: Tick = lambda: None) -> VerifyReport:
    damage = [Damage(None, [], problem) for problem in backend.check()]
    runs = steps = 0
    source, chunks = ChunkSource(backend), ChunkCheck(backend)
    try:
        for key, _ in stored_heads(backend, b""):
            if key != HEADER_KEY and (
                check := _check_run(View(backend, key, source), chunks, tick)
            ):
                damage += check.damage()
                if key.startswith(heads.RUNS):
                    runs, steps = runs + 1, steps + check.steps
    except Corrupt as error:
        damage.append(Damage(None, [], problem_of(error)))
    return VerifyReport(runs, steps, damage)


def damage_in(view: View, chunks: "ChunkCheck", tick: Tick) -> list[Damage]:
    check = _check_run(view, chunks, tick)
    return check.damage() if check else []


class ChunkCheck:
    """Every step of a run names most of its folder's chunks, so each is read only once."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._sound: set[bytes] = set()

    def check(self, addresses: Iterable[bytes]) -> None:
        if len(self._sound) > _MAX_REMEMBERED_CHUNKS:
            self._sound.clear()
        unread = [address for address in dict.fromkeys(addresses) if address not in self._sound]
        self._sound.update(address for address, _ in checked_chunks(self._backend, unread))


def _check_run(view: View, chunks: ChunkCheck, tick: Tick) -> "_RunCheck | None":
    def check_once() -> _RunCheck:
        check = _RunCheck(view, chunks, tick)
        try:
            check.run()
        except (Corrupt, TooNew) as error:
            check.problems.setdefault(problem_of(error), [])
        if check.problems:
            with suppress(Corrupt, TooNew):
                view.read_head()  # what seems to be missing may be what gc has just taken
        return check

    try:
        return view.consistently(check_once)
    except NotFound:
        return None


class _RunCheck:
    def __init__(self, view: View, chunks: ChunkCheck, tick: Tick) -> None:
        self._chunks = chunks
        self._view = view
        self._tick = tick
        self.steps = 0
        self.problems: dict[str, list[int]] = {}
        self._last = self._segment = self._latest = self._boundary = 0  # positions
        self._latest_id = b""
        self._unreadable: str | None = None  # why the records after `_last` cannot be read

    def damage(self) -> list[Damage]:
        name = self._view.head.name
        if self._view.key.startswith(heads.EFFECTS):
            name = f"effect {name}"
        return [Damage(name, steps, problem) for problem, steps in self.problems.items()]

    def run(self) -> None:
        view = self._view
        for rows in stored_segments(view):
            segment = view.decode(rows)
            if segment.records:
                self._bridge(segment.previous, segment.position - 1)
            self._check_segment(segment, rows)
        head = view.head
        self._bridge(head.last, head.latest)
        if not self.problems:
            self._check_head(head)
        if view.key.startswith(heads.RUNS):
            all_doubts(view.backend, head)  # raises if a page of them is lost

    def _bridge(self, expected: int, until: int) -> None:
        """Account for the steps between the last record that was read and `until`."""
        if self._last != expected or self._unreadable:
            first, last = positions.step_at(self._last) + 1, positions.step_at(until)
            lost = range(first, last + 1)[:_MAX_LISTED_STEPS]
            self.problems.setdefault(self._unreadable or "records are missing", []).extend(lost)
            self._unreadable = None

    def _check_segment(self, segment: Segment, rows: list[Row]) -> None:
        results: dict[Field, str | None] = {}
        try:
            for manifest in segment.manifests():
                self._tick()
                self._check_record(manifest, results)
                self._last = manifest.position
        except Corrupt as error:
            self._unreadable = self._unreadable or problem_of(error)
        if not self.problems and not self._unreadable:
            self._check_bookkeeping(segment, rows)
        self._segment = segment.position

    def _check_record(self, manifest: Manifest, results: dict[Field, str | None]) -> None:
        moment(manifest.time)
        if len(set(manifest.names)) != len(manifest.fields) or not isinstance(manifest.note, dict):
            raise Corrupt("a manifest is malformed")
        has_folders = FOLDERS in self._view.head.features
        fields = [f for f in manifest.fields.values() if has_folders or type(f) is Located]
        for field in fields:
            if field not in results:
                results[field] = self._problem_of(field, manifest.segment)
        for problem in filter(None, {results[field] for field in fields}):
            if manifest.is_step:
                self.problems.setdefault(problem, []).append(manifest.step)
            else:
                self.problems.setdefault(f"in the log, {problem}", [])
        if manifest.is_step:
            follows = self._latest and manifest.step == positions.step_at(self._latest) + 1
            if follows and manifest.parent != self._latest_id:
                self.problems.setdefault("the chain is broken", []).append(manifest.step)
            self._latest, self._latest_id = manifest.position, manifest.id
            if not manifest.note.get("unsafe"):
                self._boundary = manifest.position
            self.steps += 1

    def _problem_of(self, field: Field, segment: Segment) -> str | None:
        source = self._view.source
        try:
            if FOLDERS in self._view.head.features:
                self._check_files(field, segment)
            elif isinstance(field, Located):
                source.check(field, segment.records)
        except Corrupt as error:
            return problem_of(error)
        return None

    def _check_files(self, field: Field, segment: Segment) -> None:
        if isinstance(field, Located):
            needed = split_ids(chunks_in(self._view.source.read([field], segment.records)[0]))
        else:
            needed = split_ids(chunks_in(field.value))
        if needed and not set(needed).issubset(segment.chunks):
            raise Corrupt("a folder needs chunks that its rows do not name")
        self._chunks.check(needed)

    def _check_bookkeeping(self, segment: Segment, rows: list[Row]) -> None:
        try:
            with parsing("a segment's summary"):
                summary = segment.summary
                expected = summarize(self._segment, segment.records)
            if summary.previous != self._segment or (summary.closed and summary != expected):
                raise Corrupt("a segment's summary is wrong")
            self._chunks.check(address for row in rows for address in row.chunks)
        except Corrupt as error:
            self.problems.setdefault(problem_of(error), [])

    def _check_head(self, head: Head) -> None:
        moment(head.updated)
        stated = head.segment, head.latest, head.steps, head.boundary
        found = self._segment, self._latest, self.steps, self._boundary
        is_latest_ever = positions.step_at(head.clock) == positions.step_at(head.latest)
        if (
            stated != found
            or not head.last <= head.clock < positions.END // 2
            or (is_latest_ever and head.parent != self._latest_id)
            or (self._view.key[:1] == heads.RUNS and self._view.key != heads.run_key(head.name))
        ):
            raise Corrupt("the head does not agree with the records")
