"""A step's state, and what changed between two steps."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any

from .._engine import Engine
from .._snapshots import step_differences
from .._values.diff import ABSENT
from .._values.plain import to_plain
from .._values.tree import Path, path_text

Change = dict[str, Any]  # "path", and "old" and "new" for the sides that have it

_LONG_TEXT = 100  # characters
_SIDES = "old", "new"


def plain_state(trees: dict[str, Any]) -> dict[str, Any]:
    return {name: to_plain(tree) for name, tree in trees.items()}


def changes(engine: Engine, key: bytes, old: int, new: int, *, reveal: bool) -> Iterator[Change]:
    return starmap(plain_change, step_differences(engine, key, (old, new), reveal=reveal))


def plain_change(path: Path, old: Any, new: Any) -> Change:
    sides = zip(_SIDES, (old, new), strict=True)
    return {"path": path_text(path)} | {s: to_plain(t) for s, t in sides if t is not ABSENT}


def is_of_long_texts(change: Change) -> bool:
    """Whether it reads best line by line."""
    texts = [text for side in _SIDES if type(text := change.get(side)) is str]
    is_long = any(len(text) > _LONG_TEXT or "\n" in text for text in texts)
    return len(texts) == 2 and is_long and texts[0] != texts[1]
