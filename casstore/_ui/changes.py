"""A page of the differences between two steps."""

import json
from collections.abc import Iterator
from itertools import islice, starmap
from typing import Any

from .._inspection.lines import changed_lines
from .._inspection.steps import Change, changes, is_of_long_texts, plain_change
from .._values.diff import ABSENT, differences
from .._values.plain import MASK
from .context import offset, viewer
from .subject import Subject

_PAGE_LINES, _PAGE_CHARACTERS = 300, 100_000
_WIDTH = 2000  # a longer line goes on in the next row
_VALUE_LINES = 200  # of one value that was added or removed
_MARKS = {"old": "-", "new": "+"}


def changes_page(subject: Subject, other: int) -> dict[str, Any]:
    step, start = subject.record.manifest.step, offset("start")
    found = changes(viewer().engine, subject.view.key, other, step, reveal=viewer().reveal)
    rows = (
        (mark, text[at : at + _WIDTH])
        for change in found
        for narrow in _narrowed(change)
        for mark, text in _lines(narrow)
        for at in range(0, len(text) or 1, _WIDTH)
    )
    lines, characters = list[tuple[str, str]](), 0
    for row in islice(rows, start, None):
        if len(lines) == _PAGE_LINES or characters > _PAGE_CHARACTERS:
            return {"lines": lines, "start": start, "has_more": True}
        lines.append(row)
        characters += len(row[1])
    return {"lines": lines, "start": start, "has_more": False}


def _narrowed(change: Change) -> Iterator[Change]:
    """An array changes as a whole, but its plain form shows which items did."""
    old, new = change.get("old"), change.get("new")
    if type(old) is type(new) is list and old != new:
        yield from starmap(plain_change, differences(old, new, (change["path"],)))
    else:
        yield change


def _lines(change: Change) -> Iterator[tuple[str, str]]:
    """The marks are those of `changed_lines`, and "~" for the path."""
    yield "~", change["path"]
    if is_of_long_texts(change):
        yield from changed_lines(change["old"], change["new"], _WIDTH)
        return
    for side, mark in _MARKS.items():
        if side in change:
            lines = _outline(change[side], "", "")
            yield from ((mark, line) for line in islice(lines, _VALUE_LINES))
            if next(lines, None) is not None:
                yield "@", "The step's state has the rest."
    if change.get("old", ABSENT) == change.get("new", ABSENT) != MASK:
        yield "@", "The two differ in a type, or in the order of their keys."


def _outline(value: Any, indent: str, key: str) -> Iterator[str]:
    inner = indent + "  " * bool(key)
    if type(value) is str and "\n" in value:
        yield from [indent + key] if key else ()
        yield from (inner + line for line in value.split("\n", _VALUE_LINES))
    elif type(value) in (list, dict) and value:
        yield from [indent + key] if key else ()
        for name, child in value.items() if type(value) is dict else enumerate(value):
            yield from _outline(child, inner, f"{name}: ")
    else:
        yield indent + key + json.dumps(value, ensure_ascii=False)
