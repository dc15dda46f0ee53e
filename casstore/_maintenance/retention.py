"""Which records a retention policy lets go. It goes by notes alone, and needs no framework."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase

from .._chain.notes import rank_of, unapplied_ranges
from .._chain.rewrite import Item
from .._errors import InvalidInput
from .._format import positions
from .._format.framing import parsing
from .._format.heads import Head

Duration = timedelta | str | float

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = re.compile(r"(\d{1,12}(?:\.\d{1,9})?)([smhdw])")


@dataclass(frozen=True)
class Policy:
    keep_last: int | None
    keep_every: int | None
    keep_since: int | None  # a time, as in records
    idle_since: int | None
    globs: Sequence[str] | None

    @classmethod
    def parse(
        cls,
        now: int,
        keep_last: int | None = None,
        keep_within: Duration | None = None,
        keep_every: int | None = None,
        idle: Duration | None = None,
        run: str | Iterable[str] | None = None,
    ) -> "Policy":
        for name, count in (("keep_last", keep_last), ("keep_every", keep_every)):
            if count is not None and (type(count) is not int or count < 1):
                raise InvalidInput(f"{name} must be a whole number from 1 up, not {count!r}")
        globs = [run] if isinstance(run, str) or not isinstance(run, Iterable) else list(run)
        if run is not None and any(type(glob) is not str for glob in globs):
            raise InvalidInput("run must be a glob, or a list of globs")
        return cls(
            keep_last,
            keep_every,
            None if keep_within is None else now - _microseconds(keep_within),
            None if idle is None else now - _microseconds(idle),
            None if run is None else list(map(str, globs)),
        )

    @property
    def thins(self) -> bool:
        return (self.keep_last, self.keep_every, self.keep_since) != (None, None, None)

    def covers(self, name: str) -> bool:
        return self.globs is None or any(name == g or fnmatchcase(name, g) for g in self.globs)

    def is_idle(self, head: Head) -> bool:
        return self.idle_since is not None and head.updated <= self.idle_since

    def choose(self, head: Head, items: Sequence[Item]) -> set[int]:
        """The positions to drop."""
        steps = [item for item in items if item.is_step]
        current = {_key(step): step for step in steps}  # a later step overwrites its key's
        lanes: dict[str, list[Item]] = {}
        for step in steps:
            if "key" not in step.note or current[_key(step)] is step:
                lanes.setdefault(step.note.get("lane", ""), []).append(step)
        kept = {head.latest, head.boundary}
        for lane in lanes.values():
            if "key" in lane[0].note:
                _sort_by_rank(lane)
            kept.update(step.position for step in lane[-(self.keep_last or 1) :])
        kept.update(step.position for step in steps if self._keeps(step))
        with parsing("a record's note"):
            kept = with_dependencies(items, kept)
        if all(step.position in kept for step in steps):
            return set()
        return {item.position for item in items} - kept

    def _keeps(self, step: Item) -> bool:
        if self.keep_every and positions.step_at(step.position) % self.keep_every == 0:
            return True
        return self.keep_since is not None and step.time > self.keep_since


def _sort_by_rank(lane: list[Item]) -> None:
    """Of two steps with one rank, the one that continues the other is the later."""
    continued = {(rank_of(step.note), step.note.get("parent")) for step in lane}

    def order(step: Item) -> tuple[bytes, bool]:
        rank = rank_of(step.note)
        return rank, (rank, step.note.get("key")) not in continued

    lane.sort(key=order)


def with_dependencies(items: Sequence[Item], kept_steps: Iterable[int]) -> set[int]:
    """These steps, the steps that they need, and the log entries that go with all of them."""
    steps = [item for item in items if item.is_step]
    kept = {step.position for step in steps}.intersection(kept_steps)
    by_key = {_key(step): step for step in steps if "key" in step.note}
    kept |= _inherited_from([step for step in steps if step.position in kept], by_key)
    kept |= _boundaries(steps, kept)
    oldest_needed, ranges = _log_needed([step for step in steps if step.position in kept])
    for item in items:
        if item.is_step:
            continue
        if "key" in item.note:
            step = by_key.get(_key(item))
            is_needed = step is None or step.position in kept  # its step may be yet to come
        else:
            is_needed = (
                item.position >= oldest_needed
                or item.note.get("early", False)
                or any(low <= item.position <= high for low, high in ranges)
            )
        if is_needed:
            kept.add(item.position)
    return kept


def _key(item: Item, which: str = "key") -> tuple[str, str | None]:
    return item.note.get("lane", ""), item.note.get(which)


def _inherited_from(kept: list[Item], by_key: dict[tuple[str, str | None], Item]) -> set[int]:
    needed: set[int] = set()
    followed: set[tuple[int, str]] = set()
    # Dropping a step that overwrote a kept one would bring the older one back.
    pending = [by_key[_key(step)] for step in kept if "key" in step.note]
    while pending:
        step = pending.pop()
        needed.add(step.position)
        for name in step.note.get("needs", ()):
            child = step
            while (child.position, name) not in followed and name not in child.names:
                followed.add((child.position, name))
                parent = by_key.get(_key(child, "parent"))
                if parent is None:
                    break
                needed.add(parent.position)
                child = parent
    return needed


def _boundaries(steps: list[Item], kept: set[int]) -> set[int]:
    """A step that is no safe boundary needs the last one that is, for a fork to resume from."""
    needed, boundary = set(), None
    for step in steps:
        if not step.note.get("unsafe"):
            boundary = step.position
        elif boundary and step.position in kept:
            needed.add(boundary)
    return needed


def _log_needed(kept: list[Item]) -> tuple[int, set[tuple[int, int]]]:
    if not kept or kept[0].note.get("unsafe"):
        return 0, set()
    oldest = unapplied_ranges(kept[0].position, kept[0].note)[-1][0]
    ranges = (unapplied_ranges(step.position, step.note) for step in kept)
    return oldest, {span for spans in ranges for span in spans if span[0] < oldest}


def _microseconds(duration: Duration) -> int:
    seconds: object = duration
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str) and duration and not _DURATION_PART.sub("", duration):
        parts = _DURATION_PART.findall(duration)
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds < 1e18:
        raise InvalidInput(
            f"{duration!r} is not a duration; write one such as 90s, 30m, 12h, 7d or 4w"
        )
    return int(seconds * 1_000_000)
