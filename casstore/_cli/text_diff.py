"""The lines that differ between two texts."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest

from .._values.diff import common_length
from .outline import line_width
from .output import say
from .text import cut

_CONTEXT = 2  # lines on each side of a change
_LEAD = 30  # characters before the first one that differs in a long line
_WINDOW_LINES = 2000  # aligned at a time, since alignment is quadratic at worst
_MAX_SHOWN_LINES = 300
_STYLES = {"@": "cyan", "-": "red", "+": "green", " ": "dim"}


def say_changed_lines(path: str, old: str, new: str) -> bool:
    """Returns whether any change was cut."""
    say((f"~ {path}:", "bold"))
    width, was_cut = line_width() - 4, False
    lines = _changes(old.split("\n"), new.split("\n"), width)
    for mark, text in islice(lines, _MAX_SHOWN_LINES):
        was_cut |= mark != " " and len(text) > width
        say((f"  {mark} {cut(text, width)}", _STYLES[mark]))
    return was_cut or next(lines, None) is not None


def _changes(old: list[str], new: list[str], width: int) -> Iterator[tuple[str, str]]:
    shown = 0  # lines of the new text
    blocks = list(islice(_blocks(old, new), _MAX_SHOWN_LINES + 1))
    for (removed, added), following in zip_longest(blocks, blocks[1:]):
        start = max(shown, added.start - _CONTEXT)
        if start > shown or not shown:
            yield "@", f"line {start + 1:,}"
        yield from ((" ", line) for line in new[start : added.start])
        olds, news = old[removed], new[added]
        pairs = list(zip_longest(olds, news, fillvalue=""))
        yield from (("-", _from_difference(a, b, width)) for a, b in pairs[: len(olds)])
        yield from (("+", _from_difference(b, a, width)) for a, b in pairs[: len(news)])
        shown = min(added.stop + _CONTEXT, following[1].start if following else len(new))
        yield from ((" ", line) for line in new[added.stop : shown])


def _blocks(old: list[str], new: list[str]) -> Iterator[tuple[slice, slice]]:
    """Each stretch of old lines, with the new lines that take its place."""
    # Equal ends are passed over, since alignment loses its way in repeated lines and long changes.
    i = j = common_length(old, new)
    if tail := common_length(old[i:][::-1], new[j:][::-1]):
        old, new = old[:-tail], new[:-tail]
    while i < len(old) or j < len(new):
        matcher = SequenceMatcher(None, old[i : i + _WINDOW_LINES], new[j : j + _WINDOW_LINES])
        steps = matcher.get_opcodes()
        if len(steps) > 1 and steps[-1][0] != "equal":
            steps.pop()  # the window's end may be why these lines have no match
        for kind, a, b, c, d in steps:
            if kind != "equal":
                yield slice(i + a, i + b), slice(j + c, j + d)
        i, j = i + steps[-1][2], j + steps[-1][4]


def _from_difference(line: str, other: str, width: int) -> str:
    """A long line is shown from just before it departs from the other."""
    skipped = common_length(line, other) - _LEAD
    is_long = max(len(line), len(other)) > width
    return f"...{line[skipped:]}" if is_long and skipped > 0 else line
