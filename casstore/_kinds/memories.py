"""The rules for a long-term memory, which is a run whose latest step is its value.

The head alone says whether a memory is live, so a listing reads no records. Its status is empty,
"deleted", or a time to live such as "ttl 90m", which counts from the head's `updated`.
"""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from .._errors import Corrupt, InvalidInput
from .._format import heads
from .._format.framing import parsing
from .._format.header import MEMORIES
from .._format.heads import MEMORY_PREFIX, Head
from .._log.head_updates import has_lost_latest
from .._log.notes import Note
from .._log.operations import now
from .._log.segment import Item
from .._secrets.patterns import Cursor
from .kind import Kind, Place

Namespace = tuple[str, ...]

DELETED = "deleted"
_TTL = "ttl "
_MINUTE = 60_000_000
# Each label is followed by `_END`, and the key comes after one more. `_END` sorts below all that
# an escaped label holds, so names sort like (namespace, key).
_END = "#"
_ESCAPED = re.compile(r"[\x00-%]")


class Memory(Kind):
    name = heads.MEMORY
    features = frozenset([MEMORIES])
    fork_refusal = "is a long-term memory, which cannot be forked; put its value under another key"

    def place(self, root: Cursor, note: Note, name: str) -> Place:
        """A field answers to its name alone, after its namespace, and after namespace and key."""
        if root.idle:
            return Place(root, (name,))
        with parsing("a record's note"):
            *namespace, key = note["memory"]
        cursor = root.at(name) | root.at(*namespace, name) | root.at(*namespace, key, name)
        return Place(cursor, (name,))

    def needed(self, items: Sequence[Item], kept_steps: Iterable[int]) -> set[int]:
        return set(kept_steps)

    def supersedes(self, head: Head, other: Head) -> bool:
        # Either gc removed the run before the memory was put again, or it emptied the other copy,
        # which had not seen the reads that kept the memory alive.
        is_cut_off = head.family != other.family or not other.steps
        return other.kind == self.name and is_cut_off and head.updated > other.updated


def status_for(ttl_minutes: float | None) -> str:
    return "" if ttl_minutes is None else f"{_TTL}{ttl_minutes:.15g}m"


def has_ttl(head: Head) -> bool:
    return head.status.startswith(_TTL)


def has_expired(head: Head) -> bool:
    if not has_ttl(head):
        return False
    with parsing(f"the head of run {head.name!r}"):
        return now() - head.updated >= float(head.status[len(_TTL) : -1]) * _MINUTE


def is_live(head: Head) -> bool:
    has_value = head.kind == heads.MEMORY and head.steps > 0 and head.status != DELETED
    return has_value and not has_expired(head) and not has_lost_latest(head)


def steps_in_use(head: Head) -> int:
    """A deleted memory keeps its last, empty step, which carries the deletion to a copy."""
    return 0 if has_expired(head) else 1


def unused(head: Head, items: Sequence[Item]) -> set[int]:
    """The positions that every gc drops."""
    return {item.position for item in items[: len(items) - steps_in_use(head)]}


def name_prefix(namespace: Namespace) -> str:
    if isinstance(namespace, str) or not all(isinstance(s, str) and s for s in namespace):
        raise InvalidInput(f"a namespace is a tuple of str, none of them empty, not {namespace!r}")
    labels = (_ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", label) for label in namespace)
    return MEMORY_PREFIX + "".join(label + _END for label in labels)


def run_name(namespace: Namespace, key: str) -> str:
    if not isinstance(key, str):
        raise InvalidInput(f"a memory's key must be a str, not {type(key).__name__}")
    return name_prefix(namespace) + _END + key


def address_of(name: str) -> tuple[Namespace, str]:
    path, found, key = name.partition(_END + _END)
    if not found:
        raise Corrupt(f"the name of the memory {name!r} is malformed")
    return tuple(map(unquote, path.split(_END)[1:])), key
