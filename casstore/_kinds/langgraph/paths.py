"""Paths in a LangGraph thread.

Only a checkpoint's channels have the shape that rules are written for. A write has the shape of
an update, and LangGraph's own channels carry any part of the state, so rules are loosened there.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import dropwhile
from typing import Any

from ..._log.notes import Note
from ..._secrets.patterns import ANY_KEY, Cursor, Part, Rule
from ..kind import Place
from ..task_calls import WHOLE
from .frames import inside_frames

# A checkpoint's fields, beside its channels.
CHECKPOINT = "__checkpoint__"  # versions and time
PROGRESS = "__progress__"  # the metadata that LangGraph itself sets
METADATA = "__metadata__"  # the rest of it, which comes from the user's configuration
METADATA_WRITES = "__writes__"  # the nodes' updates, which older releases copied into metadata
SENDS = "__sends__"  # the pending sends, which older releases kept outside the channels
EXTRAS = "__extras__"  # keys of the checkpoint that casstore does not know
OWN_FIELDS = (CHECKPOINT, PROGRESS, METADATA, METADATA_WRITES, SENDS, EXTRAS)

START, ROOT, ERROR = "__start__", "__root__", "__error__"
TASKS, INTERRUPT, RESUME = "__pregel_tasks", "__interrupt__", "__resume__"
HANDLED_ERROR = "__error_source_node__"
RESULTS = frozenset({ROOT, "__return__", "__previous__", "__end__"})
_CARRIERS = RESULTS | {
    *(START, ERROR, TASKS, INTERRUPT, RESUME),
    *(METADATA_WRITES, SENDS, EXTRAS),
}
_BOOKKEEPING = {CHECKPOINT, PROGRESS, "__no_writes__", HANDLED_ERROR, "__scheduled__"}
_ROUTING_PREFIXES = ("branch:", "join:", "start:")
_TRIGGERS = ("branch:", "join:", START, TASKS)

_FREE = Cursor.root((), allow_all=True)


class Shape(Enum):
    STATE = auto()
    UPDATE = auto()  # whatever the channel's reducer takes
    CARRIER = auto()  # anything at all


def write_field(index: int, channel: str) -> str:
    return f"{index}:{channel}"


def channel_of(note: Note, name: str) -> str:
    return name.partition(":")[2] if "task" in note else name


def is_bookkeeping(channel: str) -> bool:
    return channel in _BOOKKEEPING or channel.startswith(_ROUTING_PREFIXES)


def starts_tasks(updated_channels: Iterable[str]) -> bool:
    return any(name.startswith(_TRIGGERS) for name in updated_channels)


def place(root: Cursor, note: Note, name: str) -> Place:
    shape, cursor = rules_for(root, note, name)
    # Which parts of a loose value may be stored was judged, by its shape, when it was written.
    is_judged = shape is Shape.CARRIER or (shape is Shape.UPDATE and cursor.may_allow)
    return Place(cursor.permitted() if is_judged else cursor, (channel_of(note, name),))


def judged_values(root: Cursor, note: Note, name: str, tree: Any) -> list[Any]:
    """The parts of a stored field that its place's rules are for."""
    shape, cursor = rules_for(root, note, name)
    if shape is Shape.STATE or cursor.encrypted_by or cursor.dropped_by:
        return [tree]
    found: list[Any] = []
    inside_frames(tree, found.append)
    return found


def rules_for(root: Cursor, note: Note, name: str) -> tuple[Shape, Cursor]:
    channel = channel_of(note, name)
    if (
        root.idle
        or is_bookkeeping(channel)
        or name in note.get("nodes", ())  # imported fields that hold only their node's name
    ):
        return Shape.STATE, _FREE
    if channel in _CARRIERS:
        return Shape.CARRIER, _carrier_cursor(root, channel)
    if "task" in note:
        return Shape.UPDATE, _update_cursor(root.step(channel))
    if channel == METADATA:
        return Shape.STATE, root | root.step(METADATA)
    return Shape.STATE, root.step(channel)


def named_parts(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    """Without the leading indexes, since an update may be a list, one item, or a wrapper."""
    return tuple(dropwhile(_is_index, parts))


def _is_index(part: Part) -> bool:
    return part in (None, ANY_KEY) or (type(part) is str and part.isdigit())


@lru_cache(maxsize=1024)
def _update_cursor(state: Cursor) -> Cursor:
    rules = [loose for rule, rest in state.remaining() for loose in _loosened(rule, rest)]
    return _cursor(rules, allowed=state.allowed)


@lru_cache(maxsize=1024)
def _carrier_cursor(root: Cursor, channel: str) -> Cursor:
    own = root.step(channel)
    rules: list[Rule] = []
    for rule, rest in root.remaining():
        if rest != rule.parts or rest[0] == METADATA:
            continue
        first, below = rest[0], named_parts(rest[1:])
        if first == channel and rule.action != "encrypt":
            if channel == INTERRUPT and below[:1] == ("value",):
                below = below[1:]  # rules apply inside an interrupt, never to its frame
            rules += _loosened(rule, below)
        elif rule.action == "allow":
            rules.append(rule._replace(parts=(None, first, None, *below)))
        else:
            rules += _loosened(rule, below) if below else _anywhere(rule, rest)
    rules += [rule._replace(parts=()) for rule in own.matched]
    return _cursor(rules, allowed=own.allowed)


def _loosened(rule: Rule, rest: tuple[Part, ...]) -> Iterator[Rule]:
    named = named_parts(rest)
    if not rest or (not named and rule.action != "encrypt"):
        yield rule._replace(parts=rest)
        return
    yield from _anywhere(rule, named)
    if named[:1] == ("additional_kwargs",) and named[1:]:
        # A message given as a dict holds these at its top.
        yield from _anywhere(rule, named[1:])


def _anywhere(rule: Rule, parts: tuple[Part, ...]) -> Iterator[Rule]:
    yield WHOLE if rule.action == "encrypt" else rule._replace(parts=(None, *parts))


def _cursor(rules: list[Rule], *, allowed: bool) -> Cursor:
    if any(rule.action == "encrypt" and rule != WHOLE for rule in rules):
        # Sealing under the channel's own rule gives the same bytes as in the checkpoint.
        rules = [rule for rule in rules if rule != WHOLE]
    return Cursor.root(rules, allow_all=allowed)
