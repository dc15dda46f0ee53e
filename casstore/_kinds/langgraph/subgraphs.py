"""Finds the subgraphs that are over, from a thread's notes alone.

A subgraph's namespace holds the id of the task that called it, so each call has a lane of its own.
Only one with `checkpointer=True` keeps a lane across calls, and that holds no id.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from ..._log.segment import Item
from .paths import starts_tasks

_SEPARATOR = "|"
# The number tells apart the subgraphs that one task calls.
_CALL = re.compile(r"(?:(.*)\|)?[^|]*:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:\|\d+)?")


def without_finished(steps: Sequence[Item], kept: set[int]) -> set[int]:
    """A call's lane goes with the checkpoint that made the call, once its graph has moved on."""
    lanes: dict[str, list[Item]] = {}
    for step in sorted(steps, key=_key):
        lanes.setdefault(step.note["lane"], []).append(step)
    kept = set(kept)
    for lane in sorted(lanes, key=len):  # a caller comes before its subgraphs
        last = lanes[lane][-1]
        callers = [(name, lanes[name]) for name in _callers(lane) if name in lanes]
        if callers and _is_over(last, callers, kept):
            kept.difference_update(step.position for step in lanes[lane])
    return kept


def _callers(lane: str) -> Iterator[str]:
    """The lanes that may have called this one, innermost first."""
    if call := _CALL.fullmatch(lane):
        outer = call[1] or ""
        while outer:
            yield outer
            outer = outer.rpartition(_SEPARATOR)[0]
        yield ""


def _is_over(last: Item, callers: list[tuple[str, list[Item]]], kept: set[int]) -> bool:
    for lane, steps in callers:
        at = bisect_left(steps, _key(last), key=_key)  # ids rise with time
        has_moved_on = at < len(steps) and steps[-1].position > last.position
        if at and steps[at - 1].position in kept:
            return False
        # Under an outer subgraph, a functional task may still be running beside it.
        if has_moved_on and not (lane and starts_tasks(last.names)):
            return True
    return False


def _key(step: Item) -> str:
    return str(step.note["key"])
