"""Keeps account of what a run has lost, while its records are read in order."""

from dataclasses import dataclass, field

from ..._format import heads, positions
from ..._log.notes import rank_of
from .records import Proven

_MAX_LISTED_STEPS = 100_000

_Names = tuple[str, str | None]  # a lane and a key


@dataclass
class Losses:
    gaps: list[tuple[int, int]] = field(default_factory=list)  # first and last unread positions
    steps: list[int] = field(default_factory=list)  # the positions of those read but not kept
    entries: list[int] = field(default_factory=list)
    last: int = 0  # the position of the last record that was read
    _last_step: int = 0
    _earliest: dict[_Names, int] = field(default_factory=dict)  # where a checkpoint's writes start
    _incomplete: set[_Names] = field(default_factory=set)  # checkpoints lost, or with lost writes

    def reach(self, record: Proven) -> None:
        if record.previous != self.last:
            is_known = record.previous is not None and record.previous > self.last
            self.skip_to((is_known and record.previous) or record.position - 1)
        self.last = record.position

    def skip_to(self, position: int) -> None:
        if position > self.last:
            self.gaps.append((self.last + 1, position))

    def lose(self, record: Proven) -> None:
        (self.steps if record.is_step else self.entries).append(record.position)
        if "call" not in record.note:
            self._incomplete.add(_names(record, "key"))

    def keep(self, record: Proven) -> None:
        if record.is_step and "key" in record.note:
            self._earliest[_names(record, "key")], self._last_step = (
                self._last_step,
                record.position,
            )

    def lacks_history(self, step: Proven) -> bool:
        """LangGraph builds a delta channel from its ancestors' writes, and would not miss one."""
        if not (step.is_step and step.note.get("needs") and "parent" in step.note):
            return False
        parent = _names(step, "parent")
        has_gap = bool(self.gaps) and self.gaps[-1][1] > self._earliest.get(parent, 0)
        return has_gap or parent in self._incomplete

    def step_numbers(self) -> list[int]:
        """A gap may also cover steps that gc had dropped."""
        numbers = list(map(positions.step_at, self.steps))
        for first, last in self.gaps:
            numbers += _steps_between(first, last)[: max(0, _MAX_LISTED_STEPS - len(numbers))]
        return sorted(numbers)

    def has_step_after(self, position: int) -> bool:
        in_gaps = any(_steps_between(max(first, position + 1), last) for first, last in self.gaps)
        return in_gaps or max(self.steps, default=0) > position


def is_later_start(kind: str, step: Proven, other: Proven | None) -> bool:
    """Whether a job would go on from this step, and not from the other, which is stored earlier."""
    if "key" not in step.note:
        return not step.note.get("unsafe")
    is_subgraph = kind == heads.LANGGRAPH and step.note.get("lane")
    is_outranked = other and "key" in other.note and rank_of(other.note) > rank_of(step.note)
    return not (is_subgraph or is_outranked)


def _steps_between(first: int, last: int) -> range:
    return range(positions.step_at(first - 1) + 1, positions.step_at(last) + 1)


def _names(record: Proven, which: str) -> _Names:
    return record.note.get("lane", ""), record.note.get(which)
