"""What gc must keep of a run whose steps are a framework's checkpoints, each with an outside id."""

from collections.abc import Iterable, Sequence
from itertools import chain

from .._log.notes import Note
from .._log.segment import Item
from .kind import Kind


class Checkpoints(Kind):
    def needed(self, items: Sequence[Item], kept_steps: Iterable[int]) -> set[int]:
        steps = [item for item in items if item.is_step]
        kept = {step.position for step in steps}.intersection(kept_steps)
        by_key = {lane_and_key(step): step for step in steps if "key" in step.note}
        kept |= _inherited_from([step for step in steps if step.position in kept], by_key)
        for entry in (item for item in items if not item.is_step and "call" not in item.note):
            step = by_key.get(lane_and_key(entry))
            if step is None or step.position in kept:  # its step may be yet to come
                kept.add(entry.position)
        return kept | self._calls_needed(items, kept)

    def reflects(self, step: Note, call: Note) -> bool:
        """Whether a step, stored after a task's call, means that the task is over."""
        return bool(step.get("parent") == call["key"])

    def _calls_needed(self, items: Sequence[Item], kept: set[int]) -> set[int]:
        """Calls stay while their task may run again, or the steps before and after it both stay."""
        kept_keys = {item.note.get("key") for item in items if item.position in kept}
        pending: dict[tuple[str, str | None], list[Item]] = {}
        calls: list[Item] = []
        for item in items:
            if item.is_step:
                for task in [t for t in pending if self.reflects(item.note, pending[t][0].note)]:
                    over = pending.pop(task)
                    if item.position in kept and item.note.get("parent") in kept_keys:
                        calls += over
            elif "ticket" in item.note and "forgets" not in item.note:
                pending.setdefault(lane_and_key(item), []).append(item)
        calls += chain.from_iterable(pending.values())
        # What `forget` and `resolve` logged stays with the call that it is about.
        names = {call.note.get(key) for call in calls for key in ("ticket", "effect")} - {None}
        return {i.position for i in items if i.note.get("ticket", i.note.get("effect")) in names}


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
