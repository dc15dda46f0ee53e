"""What gc must keep of a run whose steps are a framework's checkpoints, each with an outside id."""

from collections.abc import Iterable, Sequence

from .._log.segment import Item
from .kind import Kind


class Checkpoints(Kind):
    def needed(self, items: Sequence[Item], kept_steps: Iterable[int]) -> set[int]:
        steps = [item for item in items if item.is_step]
        kept = {step.position for step in steps}.intersection(kept_steps)
        by_key = {lane_and_key(step): step for step in steps if "key" in step.note}
        kept |= _inherited_from([step for step in steps if step.position in kept], by_key)
        for entry in (item for item in items if not item.is_step):
            step = by_key.get(lane_and_key(entry))
            if step is None or step.position in kept:  # its step may be yet to come
                kept.add(entry.position)
        return kept


def lane_and_key(item: Item, which: str = "key") -> tuple[str, str | None]:
    return item.note.get("lane", ""), item.note.get(which)


def _inherited_from(kept: list[Item], by_key: dict[tuple[str, str | None], Item]) -> set[int]:
    needed: set[int] = set()
    followed: set[tuple[int, str]] = set()
    # Dropping a step that overwrote a kept one would bring the older one back.
    pending = [by_key[lane_and_key(step)] for step in kept if "key" in step.note]
    while pending:
        step = pending.pop()
        needed.add(step.position)
        for name in step.note.get("needs", ()):
            child = step
            while (child.position, name) not in followed and name not in child.names:
                followed.add((child.position, name))
                parent = by_key.get(lane_and_key(child, "parent"))
                if parent is None:
                    break
                needed.add(parent.position)
                child = parent
    return needed
