"""DataFrames, Series and indexes.

The data is a chain of one-item mappings: the index's levels, the columns, and `attrs`. A contract's
paths pass through a chain, so they reach each column by its label, though labels may repeat.
"""

from collections import ChainMap
from typing import Any

from ..._format.tags import Tag
from ..tree import Tagged, expect
from .columns import array_of, column_of
from .labels import build_index, build_labels, level_count, lower_index, lower_labels


def lower_table(pandas: Any, value: Any) -> Tagged:
    if isinstance(value, pandas.Index):
        levels, index = lower_index(pandas, value)
        return Tagged(Tag.PANDAS_TABLE, ["Index", ChainMap(*levels), index])
    levels, index = lower_index(pandas, value.index)
    labels: Any
    if isinstance(value, pandas.Series):
        labels = value.name
        columns = [{"values" if labels is None else labels: column_of(pandas, value)}]
    else:
        paths, labels = lower_labels(pandas, value.columns)
        columns = [
            _nested(path, column_of(pandas, series))
            for path, (_, series) in zip(paths, value.items(), strict=True)
        ]
    # An empty mapping at the end would be a value that an allowlist has to cover.
    parts = ChainMap(*levels, *columns, *([{"attrs": value.attrs}] if value.attrs else []))
    details = [index, labels, len(columns), value.flags.allows_duplicate_labels]
    return Tagged(Tag.PANDAS_TABLE, [type(value).__name__, parts, *details])


def _nested(path: tuple[Any, ...], column: Any) -> Any:
    for key in reversed(path):
        column = {key: column}
    return column


def _unnested(part: Any, depth: int) -> tuple[tuple[Any, ...], Any] | None:
    """A column's path and values. None if a contract dropped it."""
    path = []
    for _ in range(depth):
        if type(part) is str:  # it is masked, which `array_of` reports
            break
        if not expect(dict, part):
            return None
        [(key, part)] = part.items()
        path.append(key)
    return tuple(path), part


def build_table(pandas: Any, payload: list[Any]) -> Any:
    kind, chain, index_details, *details = payload
    parts, start = expect(ChainMap, chain).maps, level_count(index_details)
    index = build_index(pandas, parts[:start], index_details)
    if kind == "Index":
        return index
    labels, count, allows_duplicates = details
    depth = len(labels[1]) if kind == "DataFrame" else 1
    paths, columns = [], []
    for path, column in filter(None, (_unnested(p, depth) for p in parts[start : start + count])):
        # If a contract dropped some of its items, the rest cannot be matched to their rows.
        if len(array := array_of(pandas, column)) == len(index):
            paths.append(path)
            columns.append(pandas.Series(array, dtype=array.dtype, copy=False))
    if kind == "DataFrame":
        table = pandas.DataFrame(dict(enumerate(columns)), pandas.RangeIndex(len(index)))
        table.index, table.columns = index, build_labels(pandas, paths, labels)
    else:
        table = columns[0].set_axis(index) if columns else pandas.Series([], index[:0], object)
        table.name = labels
    for part in parts[start + count :]:
        attrs = part.get("attrs", {})
        table.attrs = attrs if type(attrs) is dict else {"attrs": attrs}  # a diff has masked it
    table.flags.allows_duplicate_labels = expect(bool, allows_duplicates)
    return table
