"""Stores a run of events of one shape once, since a model sends an event for every few letters.

A run is one event with its `count`. A value that varies is a tuple, which JSON never holds:
either the texts joined and their lengths, or just the list of values.
"""

from collections.abc import Hashable, Iterable, Iterator
from itertools import accumulate, groupby, pairwise, repeat
from typing import Any

from .._adapter import masked, utf8
from ._events import Event


def merge_runs(events: Iterable[Event], credentials: list[str]) -> list[Event]:
    runs = (list(run) for _, run in groupby(events, lambda e: (e.get("event"), _shape(e))))
    return [_merged(run, credentials) | ({"count": len(run)} if run[1:] else {}) for run in runs]


def split_runs(runs: Iterable[Event]) -> Iterator[Event]:
    for run in runs:
        count = run.pop("count", 1)
        yield from _split(run, count)


def _shape(value: Any) -> Hashable:
    if type(value) is dict:
        return (*value, *map(_shape, value.values()))
    return (list, *map(_shape, value)) if type(value) is list else None


def _merged(values: list[Any], credentials: list[str]) -> Any:
    first = values[0]
    if type(first) is dict:
        return {key: _merged([value[key] for value in values], credentials) for key in first}
    if type(first) is list:
        return [_merged(list(column), credentials) for column in zip(*values, strict=True)]
    if len(set(map(type, values))) > 1:
        return (values,)
    if values.count(first) == len(values):
        return first
    if type(first) is not str:
        return (values,)
    joined = masked(utf8("".join(values)), credentials)  # no single event held one whole
    return joined.decode(errors="surrogatepass"), list(map(len, values))


def _split(value: Any, count: int) -> Iterable[Any]:
    if type(value) in (dict, list) and value:
        parts = value.values() if type(value) is dict else value
        rows = zip(*(_split(part, count) for part in parts), strict=True)
        if type(value) is list:
            return map(list, rows)
        return (dict(zip(value, row, strict=True)) for row in rows)
    if type(value) is not tuple:
        return repeat(value, count)
    if len(value) == 1:
        return list(value[0])
    text, lengths = value
    return (text[start:end] for start, end in pairwise(accumulate(lengths, initial=0)))
