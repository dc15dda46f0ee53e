"""The rules for plain snapshots, and for the recorder's log."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .._format import heads
from .._format.framing import parsing
from .._log.notes import Note, unapplied_ranges
from .._log.segment import Item
from .._secrets.enforcing import Enforcer
from .._secrets.patterns import Cursor
from . import task_calls
from .kind import Kind, Place

_NO_RULES = Cursor.root([], allow_all=True)


class Snapshots(Kind):
    name = heads.SNAPSHOTS

    def place(self, root: Cursor, note: Note, name: str) -> Place:
        if "rescued" in note:  # its folder answers to the path of the one that was checked out
            with parsing("a note"):
                return Place(root.at(*note["rescued"]).permitted(), (name,))
        if "call" not in note:
            return Place(root.step(name), (name,))
        # A method answers both to `search` and to `Agent.search`.
        *owners, function = note["call"].split(".")
        if name == "key":  # a digest, which a rule such as `**.key` is not about
            return Place(_NO_RULES, (function, name))
        part = "args" if name == "folders" else name
        cursor = root.at(function, part)
        if owners:
            cursor |= root.at(*owners, function, part)
        if name == "folders":  # a folder answers to its parameter's name too, as in a state
            cursor |= root
        if "lane" in note:
            cursor |= task_calls.widened(root)
        return Place(cursor.permitted() if name == "id" else cursor, (function, name))

    def encode(
        self, enforcer: Enforcer, root: Cursor, note: Note, values: Mapping[str, Any]
    ) -> Iterator[bytes | None]:
        # A bare value in a task's call may be one that the contract keeps out of the state.
        is_sealed = "lane" in note and enforcer.has_key and not root.idle
        for name, value in values.items():
            cursor, path = self.place(root, note, name)
            yield enforcer.encode(value, cursor | task_calls.SEALING if is_sealed else cursor, path)

    def needed(self, items: Sequence[Item], kept_steps: Iterable[int]) -> set[int]:
        steps = [item for item in items if item.is_step]
        kept = {step.position for step in steps}.intersection(kept_steps)
        kept |= _boundaries(steps, kept)
        oldest, ranges = _log_needed([step for step in steps if step.position in kept])
        # A resume or a fork needs each folder as the last call before its step left it.
        older = (item for item in items if item.position < oldest)
        last = {mark: item.position for item in older for mark in item.note.get("folders", ())}
        kept.update(last.values())
        return kept | {
            item.position
            for item in items
            if not item.is_step
            and (
                item.position >= oldest
                or item.note.get("early")
                or item.note.get("type") == "question"
                or any(low <= item.position <= high for low, high in ranges)
            )
        }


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
