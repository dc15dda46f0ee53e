"""Thins history, then has the backend sweep, shrink and erase. It takes no lock of its own."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from operator import itemgetter

from .._engine import Engine
from .._errors import Corrupt, DiskFull, NotFound, TooNew, problem_of
from .._format import heads, positions
from .._format.chunks import tighten_chunk
from .._format.heads import Head, decode_head
from .._format.rows import Row
from .._kinds import kind_named, memories
from .._log.head_updates import change_to, is_held
from .._log.open_segment import OpenSegment
from .._log.rewrite import Choose, drop_records, list_items, name_file_chunks
from .._log.segment import Item
from .._log.view import View, stored_heads
from .._reports import Damage, GcReport
from ..backends import Backend, Change, Conflict
from ..backends._optional import check_can_sweep
from .listing import is_unsettled, may_be_paused
from .retention import Policy
from .survey import Survey
from .whole_run import Segments, Tick, alias_keys, has_members, read_whole

_BATCH_CHANGES = 200
_BATCH_BYTES = 2 << 20
_PAGE_ALIASES = 100_000  # their keys are hashes, so each page may read every run that has any


def collect(engine: Engine, policy: Policy, dry_run: bool, tick: Tick = lambda: None) -> GcReport:
    engine.log.require("read" if dry_run else "gc")
    if not dry_run:
        check_can_sweep(engine.backend)
    before = engine.backend.disk_bytes()
    collector = _Collector(engine, policy, dry_run, tick)
    try:
        swept = collector.run()
    except Corrupt as damage:
        raise Corrupt(f"gc stopped, since {problem_of(damage)}") from None
    except DiskFull as error:
        megabytes = min(before, engine.backend.usage().stored_bytes * 5 // 4) // 1_000_000 + 1
        raise DiskFull(
            f"gc stopped with nothing lost, and needs up to {megabytes:,} MB of free disk: {error}"
        ) from None
    after = before if dry_run else engine.backend.disk_bytes()
    return GcReport(
        dry_run,
        collector.dropped_runs,
        collector.dropped_steps,
        collector.dropped_entries,
        swept,
        before,
        after,
        max(0, before - after),
        collector.skipped(),
    )


class _Collector:
    def __init__(self, engine: Engine, policy: Policy, dry_run: bool, tick: Tick) -> None:
        self._engine = engine
        self._backend = engine.backend
        self._policy = policy
        self._dry_run = dry_run
        self._tick = tick
        self._batch = _Batch(engine.backend)
        self._survey = Survey(engine.backend, tick)
        self.dropped_runs: list[str] = []
        self.dropped_steps: dict[str, list[int]] = {}
        self.dropped_entries = 0

    def run(self) -> int:
        survey = self._survey
        survey.read_store()
        for key, stored in stored_heads(self._backend, heads.RUNS):
            self._tick()
            try:
                if key not in survey.skipped:
                    self._visit(key, stored, decode_head(key, stored))
            except NotFound:  # deleted meanwhile
                continue
            except (Corrupt, TooNew) as error:  # thinning checks more than the survey does
                survey.skip(key, stored, problem_of(error))
        self._batch.flush()
        if self._dry_run or survey.why_no_sweep:
            return 0
        for remove in (self._stale_aliases, self._stale_members, self._orphaned_effects):
            for change in remove():
                self._batch.add(change)
            self._batch.flush()
        self._engine.log.require("gc")  # a newer release may have added a feature meanwhile
        return self._backend.sweep(self._tighten)

    def skipped(self) -> list[Damage]:
        found = list(self._survey.skipped.values())
        if reason := self._survey.why_no_sweep:
            found.append(Damage(None, [], f"nothing was swept or erased, since {reason}"))
        return found

    def _tighten(self, address: bytes, stored: bytes) -> bytes:
        self._tick()
        try:
            return tighten_chunk(address, stored)
        except Corrupt:  # the survey has reported its runs
            return stored

    def _visit(self, key: bytes, stored: bytes, head: Head) -> None:
        policy = self._policy
        kind_named(head.kind)  # refuses a kind whose needs this release cannot know
        is_covered = policy.covers(head.name)
        is_idle = is_covered and policy.is_idle(head) and not memories.is_live(head)
        if is_idle and self._expire(key, stored, head):
            self.dropped_runs.append(head.name)
            return
        if head.kind == heads.MEMORY:  # it has no history for a policy to keep
            if head.steps > memories.steps_in_use(head):
                self._note(head.name, self._thin(key, memories.unused))
        elif is_covered and policy.thins and head.steps > (policy.keep_last or 1):
            self._note(head.name, self._thin(key, policy.choose))
        if not self._dry_run:
            self._compact(key)

    def _expire(self, key: bytes, stored: bytes, head: Head) -> bool:
        if is_held(self._backend, key, head) or is_unsettled(self._engine, head):
            return False
        if may_be_paused(self._engine, key, head):
            return False
        if not self._dry_run:
            try:
                self._backend.commit([Change(key, stored, None)], {})
            except Conflict:
                return False  # it woke up
        return True

    def _thin(self, key: bytes, choose: Choose) -> list[Item]:
        if not self._dry_run:
            return drop_records(self._backend, key, choose)
        head, items = list_items(self._engine.log.view(key))
        dropped = choose(head, items)
        return [item for item in items if item.position in dropped]

    def _note(self, name: str, dropped: list[Item]) -> None:
        steps = [positions.step_at(item.position) for item in dropped if item.is_step]
        self.dropped_entries += len(dropped) - len(steps)
        if steps:
            self.dropped_steps[name] = steps

    def _compact(self, key: bytes) -> None:
        if key not in self._survey.uncompacted:
            return
        view = self._engine.log.view(key)
        if row := read_whole(view, partial(self._compacted, view)):
            change = change_to(key, view.stored_head, view.head)
            self._batch.add(change._replace(rows=[row], cut=row.position))

    def _compacted(self, view: View, segments: Segments) -> Row | None:
        """The last segment as one row, unless it is that already."""
        last = None
        for segment, rows in segments:
            self._tick()
            last = segment if len(rows) > 1 else None
        if last is None:
            return None
        opened = OpenSegment.continuing(last, positions.END)
        name_file_chunks(view, last, opened)
        return opened.compacted_row(view.source)

    # Each removal below is refused if the head has changed since it was found to be stale.

    def _stale_aliases(self) -> Iterator[Change]:
        skipped = self._survey.skipped
        stored_aliases = stored_heads(self._backend, heads.ALIASES)
        aliases = ((_run_of_alias(key, data), key, data) for key, data in stored_aliases)
        while page := sorted(islice(aliases, _PAGE_ALIASES)):
            for name, of_run in groupby(page, itemgetter(0)):
                # An unreadable alias may be any skipped run's.
                if heads.run_key(name) in skipped or (skipped and not name):
                    continue
                live = self._aliases_of(name)
                yield from (
                    Change(key, stored, None) for _, key, stored in of_run if key not in live
                )

    def _aliases_of(self, name: str) -> set[bytes]:
        try:
            return alias_keys(self._engine.log.view(heads.run_key(name)))
        except NotFound:
            return set()

    def _stale_members(self) -> Iterator[Change]:
        for key, stored in stored_heads(self._backend, heads.MEMBERS):
            family, run_key = heads.family_in_key(key), key[1 + heads.FAMILY_BYTES :]
            if run_key in self._survey.skipped or self._survey.spares(family):
                continue
            run = self._engine.log.view(run_key).find_head()
            if run is None or run.family != family:
                yield Change(key, stored, None)

    def _orphaned_effects(self) -> Iterator[Change]:
        effects = stored_heads(self._backend, heads.EFFECTS)
        while page := list(islice(effects, _BATCH_CHANGES)):
            families = {heads.family_in_key(key) for key, _ in page}
            spared = set(filter(self._survey.spares, families))
            live = {f for f in families if has_members(self._backend, f)}
            for key, stored in page:
                if heads.family_in_key(key) in spared:
                    continue
                if heads.family_in_key(key) in live:
                    with suppress(NotFound):
                        self._compact(key)
                else:
                    yield Change(key, stored, None)


def _run_of_alias(key: bytes, stored: bytes) -> str:
    """Empty if the alias is unreadable. No run has that name."""
    try:
        return decode_head(key, stored).name
    except (Corrupt, TooNew):
        return ""


class _Batch:
    """Changes that can wait for the next gc if a writer gets in first."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._changes: list[Change] = []
        self._size = 0

    def add(self, change: Change) -> None:
        self._changes.append(change)
        self._size += sum(len(row.data) for row in change.rows)
        if len(self._changes) >= _BATCH_CHANGES or self._size > _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        changes, self._changes, self._size = self._changes, [], 0
        if changes:
            self._commit(changes)

    def _commit(self, changes: list[Change]) -> None:
        try:
            self._backend.commit(changes, {})
        except Conflict:
            if half := len(changes) // 2:
                self._commit(changes[:half])
                self._commit(changes[half:])
