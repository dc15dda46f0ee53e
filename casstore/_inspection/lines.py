"""The lines that differ between two texts."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, tee, zip_longest

from .._values.diff import common_length

_CONTEXT = 2  # lines on each side of a change
_LEAD = 30  # characters before the first one that differs in a long line
_WINDOW_LINES = 2000  # aligned at a time, since alignment is quadratic at worst


def changed_lines(old_text: str, new_text: str, width: int) -> Iterator[tuple[str, str]]:
    """Each has a mark: "-", "+", " " for one that stays, or "@" for the place of those after it."""
    old, new = old_text.split("\n"), new_text.split("\n")
    shown = 0  # lines of the new text
    blocks, later = tee(_blocks(old, new))
    for (removed, added), following in zip_longest(blocks, islice(later, 1, None)):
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
