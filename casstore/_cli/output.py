"""Everything that goes to standard output. Nothing printed here is ever read as markup."""

import dataclasses
import json
import os
import sys
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import Any

from rich.cells import cell_len
from rich.style import Style

from .._inspection.text import printable

Span = str | tuple[str, str]  # text, or text and its style

_ROWS_MEASURED = 500  # at a time, so that a long table starts to print at once
_MAX_COLUMN = 48  # a longer cell pushes out its own row only
_STATUS_STYLES = {
    "ok": "green",
    "finished": "green",
    "saved": "green",
    "unsafe": "yellow",
    "running": "cyan",
    "in doubt": "bold yellow",
    "waiting": "bold yellow",
    "unfinished": "yellow",
    "interrupted": "yellow",
    "forgotten": "dim",
    "error": "red",
    "failed": "red",
    "damaged": "bold red",
}


def say(*spans: Span) -> None:
    styled = _has_colour()
    pieces = (
        Style.parse(style).render(text) if style and styled else text
        for text, style in map(_parts, spans)
    )
    sys.stdout.write("".join(pieces).rstrip(" ") + "\n")


def status(text: str) -> Span:
    return text, _STATUS_STYLES.get(text, "")


def bar(width: int, *, faint: bool = False) -> str:
    marks = "━·" if "utf" in sys.stdout.encoding.lower() else "#."
    return marks[faint] * width


def table(header: Sequence[str], rows: Iterable[Sequence[Span]], right: Collection[int]) -> bool:
    """`right` names the columns of numbers. Returns whether there were any rows."""
    remaining = iter(rows)
    first = next(remaining, None)
    if first is None:
        return False
    remaining = chain([[(title, "bold") for title in header], first], remaining)
    widths = [0] * len(header)
    while batch := [list(map(_parts, row)) for row in islice(remaining, _ROWS_MEASURED)]:
        for column, cells in enumerate(zip(*batch, strict=True)):
            fitting = (n for text, _ in cells if (n := cell_len(text)) <= _MAX_COLUMN)
            widths[column] = max([widths[column], *fitting])
        for row in batch:
            spans: list[Span] = []
            for column, cell in enumerate(row):
                padding = " " * (widths[column] - cell_len(cell[0]))
                spans += (padding, cell, "  ") if column in right else (cell, padding, "  ")
            say(*spans)
    return True


def say_json(value: Any) -> None:
    print(_dumps(value))


def say_json_list(items: Iterable[Any], end: str = "\n") -> None:
    """One array, written as its items arrive."""
    separator = ""
    sys.stdout.write("[")
    for item in items:
        sys.stdout.write(separator + _dumps(item))
        separator = ",\n "
    sys.stdout.write("]" + end)


def say_json_object(members: dict[str, Any], name: str, items: Iterable[Any]) -> None:
    """`members`, and then an array called `name`, written as its items arrive."""
    sys.stdout.write(_dumps(members | {name: []}).removesuffix("[]}"))
    say_json_list(items, end="}\n")


def fields_of(report: Any) -> dict[str, Any]:
    return {field.name: getattr(report, field.name) for field in dataclasses.fields(report)}


def _dumps(value: Any) -> str:
    """ASCII only, which keeps lone surrogates exact and is safe in any terminal and locale."""
    return json.dumps(value, default=_jsonable)


def _jsonable(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else fields_of(value)


def _parts(span: Span) -> tuple[str, str]:
    text, style = (span, "") if isinstance(span, str) else span
    return printable(text), style


def _has_colour() -> bool:
    environ = os.environ
    return sys.stdout.isatty() and not environ.get("NO_COLOR") and environ.get("TERM") != "dumb"
