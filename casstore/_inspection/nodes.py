"""Walks a stored value one level at a time, so that a large one costs little more than its parsing.

A path is a list of child numbers. Unlike keys, those are short, and can always be spelled.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from .._errors import NotFound
from .._values.plain import to_plain
from .text import brief, cut

_PREVIEW_ITEMS = 8
_PREVIEW_TEXT = 60
_DICT, _LIST = "{...}", "[...]"


def opened(tree: Any) -> Any:
    """A JSON scalar, or a list or dict whose items may still be trees."""
    return tree if type(tree) in (list, dict) else to_plain(tree)


def items(value: Any, start: int = 0, stop: int | None = None) -> Iterator[tuple[Any, Any]]:
    """Of an opened value: the keys or indexes, with their trees."""
    if type(value) is dict:
        return islice(value.items(), start, stop)
    return enumerate(value[start:stop], start) if type(value) is list else iter(())


def descend(tree: Any, path: Sequence[int]) -> Any:
    value = opened(tree)
    for number in path:
        found = next(items(value, number, number + 1), None)
        if found is None:
            raise NotFound("the stored value has no such part")
        value = opened(found[1])
    return value


def key_title(key: Any, length: int) -> str:
    return cut(key, length) if type(key) is str else brief(to_plain(key), length)


def class_of(value: Any) -> str:
    name = value.get("$type") if type(value) is dict else None
    return name if type(name) is str else ""


def preview(value: Any, length: int) -> str:
    """Of an opened list or dict: its first items, without what they hold."""
    parts = [
        _glimpse(child) if type(value) is list else f"{key_title(key, length)}: {_glimpse(child)}"
        for key, child in items(value, 0, _PREVIEW_ITEMS)
        if key != "$type"
    ]
    if set(parts) <= {_DICT, _LIST}:
        return ""
    parts += ["..."] if len(value) > _PREVIEW_ITEMS else []
    return cut(", ".join(parts), length)


def _glimpse(tree: Any) -> str:
    value = opened(tree)
    if type(value) is dict and value:
        return class_of(value) or _DICT
    if type(value) is list and value:
        return _LIST
    return brief(value[:_PREVIEW_TEXT] if type(value) is str else value, _PREVIEW_TEXT)
