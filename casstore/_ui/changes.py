"""A page of the differences between two steps."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from .._inspection.lines import changed_lines
from .._inspection.steps import Change, changes, is_of_long_texts
from .._inspection.text import brief, cut
from .context import offset, viewer
from .subject import Subject

_PAGE_LINES = 300
_WIDTH = 300  # characters
_VALUE_LINES = 200  # of one value that was added or removed
_MARKS = {"old": "-", "new": "+"}


def changes_page(subject: Subject, other: int) -> dict[str, Any]:
    step, start = subject.record.manifest.step, offset("start")
    found = changes(viewer().engine, subject.view.key, other, step, reveal=viewer().reveal)
    every = (line for change in found for line in _lines(change))
    lines = [
        (mark, cut(text, _WIDTH))
        for mark, text in islice(islice(every, start, None), _PAGE_LINES + 1)
    ]
    return {
        "lines": lines[:_PAGE_LINES],
        "start": start,
        "has_more": len(lines) > _PAGE_LINES,
        "page_size": _PAGE_LINES,
    }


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
        yield indent + key + brief(value, _WIDTH)
