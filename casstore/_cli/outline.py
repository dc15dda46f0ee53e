"""Plain data as an outline for people, with long values cut."""

import json
import shutil
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from .._inspection.text import brief, cut
from .output import say

_MAX_TEXT = 300
_FIRST_ITEMS, _LAST_ITEMS = 10, 20  # the end of a history is what people look for
_FIRST_LINES, _LAST_LINES = 100, 200  # for each top-level value, however bushy

Line = tuple[int, str, str]  # depth, key, value


def line_width() -> int:
    return max(60, shutil.get_terminal_size((120, 0)).columns)


def say_outline(key: str, value: Any, *, mark: str = "", style: str = "") -> bool:
    """Returns whether anything was cut."""
    outline = _Outline(line_width() - len(mark))
    lines = outline.lines(0, key, value)
    first, last = list(islice(lines, _FIRST_LINES)), deque(lines, _LAST_LINES)
    if len(last) == _LAST_LINES:
        outline.was_cut, last[0] = True, (1, "", "...")
    for depth, name, text in (*first, *last):
        say((mark, style), "  " * depth, (name, style or "cyan"), " " if name else "", text)
    return outline.was_cut


class _Outline:
    def __init__(self, width: int) -> None:
        self._width = width
        self.was_cut = False

    def lines(self, depth: int, key: str, value: Any) -> Iterator[Line]:
        name = f"{cut(key, _MAX_TEXT)}:"
        self.was_cut |= len(key) > _MAX_TEXT
        if type(value) is str and len(value) > _MAX_TEXT:
            self.was_cut = True
            yield depth, name, f"{brief(value, _MAX_TEXT)} ({len(value):,} characters)"
        elif type(value) not in (list, dict) or not value:
            yield depth, name, json.dumps(value, ensure_ascii=False)
        else:
            room = max(0, self._width - 2 * depth - len(name) - 1)
            if len(inline := brief(value, room + 4)) <= room:
                yield depth, name, inline
            else:
                yield depth, name, ""
                yield from self._items(depth + 1, value)

    def _items(self, depth: int, value: list[Any] | dict[str, Any]) -> Iterator[Line]:
        keys: Any = list(value) if isinstance(value, dict) else range(len(value))
        hidden = len(keys) - _FIRST_ITEMS - _LAST_ITEMS
        for key in keys[:_FIRST_ITEMS] if hidden > 1 else ():
            yield from self.lines(depth, str(key), value[key])
        if hidden > 1:
            self.was_cut = True
            yield depth, "", f"... {hidden:,} more"
        for key in keys[-_LAST_ITEMS:] if hidden > 1 else keys:
            yield from self.lines(depth, str(key), value[key])
