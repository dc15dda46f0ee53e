"""Which records a retention policy lets go. It goes by notes alone, and needs no framework."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase

from .._errors import InvalidInput
from .._format import positions
from .._format.framing import parsing
from .._format.heads import Head
from .._kinds import kind_named
from .._kinds.checkpoints import lane_and_key
from .._log.notes import rank_of
from .._log.segment import Item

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
        current = {lane_and_key(step): step for step in steps}  # a later step overwrites its key's
        lanes: dict[str, list[Item]] = {}
        for step in steps:
            if "key" not in step.note or current[lane_and_key(step)] is step:
                lanes.setdefault(step.note.get("lane", ""), []).append(step)
        by_rule = {step.position for step in steps if self._keeps(step)}
        kept = set(by_rule)
        for lane in lanes.values():
            if "key" in lane[0].note:
                _sort_by_rank(lane)
            kept.update(step.position for step in lane[-(self.keep_last or 1) :])
        kind = kind_named(head.kind)
        with parsing("a record's note"):
            kept = kind.without_finished(steps, kept) | by_rule | {head.latest, head.boundary}
            kept = kind.needed(items, kept)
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
