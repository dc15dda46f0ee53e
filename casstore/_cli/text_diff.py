"""Prints the lines that differ between two texts."""

from itertools import islice

from .._inspection.lines import changed_lines
from .._inspection.text import cut
from .outline import line_width
from .output import say

_MAX_SHOWN_LINES = 300
_STYLES = {"@": "cyan", "-": "red", "+": "green", " ": "dim"}


def say_changed_lines(path: str, old: str, new: str) -> bool:
    """Returns whether any change was cut."""
    say((f"~ {path}:", "bold"))
    width, was_cut = line_width() - 4, False
    lines = changed_lines(old, new, width)
    for mark, text in islice(lines, _MAX_SHOWN_LINES):
        was_cut |= mark != " " and len(text) > width
        say((f"  {mark} {cut(text, width)}", _STYLES[mark]))
    return was_cut or next(lines, None) is not None
