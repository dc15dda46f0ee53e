"""The two axes of a table: its index, and the labels of its columns."""

from typing import Any

from ..naming import Refusal
from ..tree import expect
from .columns import column_of, index_of, lower_level


def lower_index(pandas: Any, index: Any) -> tuple[list[dict[Any, Any]], list[Any]]:
    """Each level under its name, for a contract to find, and the details that are not data."""
    names, length = list(index.names), len(index)
    if isinstance(index, pandas.RangeIndex):
        return [], ["range", names, length, range(index.start, index.stop, index.step)]
    if isinstance(index, pandas.MultiIndex):
        levels = list(map(lower_level, index.levels, index.codes))
        details = ["multi", names, length, index.sortorder]
    else:
        levels = [column_of(pandas, index)]
        if frequency := _frequency(pandas, index):
            _check_frequency(pandas, index, frequency)
        details = ["flat", names, length, frequency]
    keys = ["index" if name is None else name for name in names]
    return [{key: level} for key, level in zip(keys, levels, strict=True)], details


def level_count(details: list[Any]) -> int:
    return 0 if details[0] == "range" else len(expect(list, details[1]))


def build_index(pandas: Any, levels: list[Any], details: list[Any]) -> Any:
    """Without the levels that a contract dropped. If none is left, the rows are numbered."""
    kind, names, length, more = details
    if kind == "range":
        return pandas.RangeIndex.from_range(expect(range, more), name=names[0])
    kept = [
        (name, level if isinstance(level, pandas.MultiIndex) else index_of(pandas, level))
        for name, held in zip(names, levels, strict=True)
        for level in held.values()
    ]
    if not (kept := [(name, level) for name, level in kept if len(level) == length]):
        return pandas.RangeIndex(expect(int, length))
    if kind == "flat":
        return _with_frequency(kept[0][1], more).rename(names[0])
    return pandas.MultiIndex(
        [level.levels[0] for _, level in kept],
        [level.codes[0] for _, level in kept],
        sortorder=more if len(kept) == len(names) else None,
        names=[name for name, _ in kept],
        verify_integrity=False,  # each level was checked when it was built
    )


def lower_labels(pandas: Any, labels: Any) -> tuple[list[tuple[Any, ...]], list[Any]]:
    """Each column's path, and the details. These hold no label, since a contract may drop one."""
    details: list[Any]
    if isinstance(labels, pandas.MultiIndex):
        paths = list(labels)
        lists_nan = [bool(level.hasnans) for level in labels.levels]
        details = ["multi", list(labels.names), [level[:0] for level in labels.levels], lists_nan]
    else:
        paths = [(label,) for label in labels]
        is_range = isinstance(labels, pandas.RangeIndex)
        kind, more = ("range", labels.step) if is_range else ("flat", _frequency(pandas, labels))
        details = [kind, [labels.name], [labels[:0].rename(None)], more]
    try:
        is_exact = build_labels(pandas, paths, details).identical(labels)
    except (TypeError, ValueError):
        is_exact = False
    if not is_exact:
        raise Refusal("is a DataFrame whose column labels would not come back exactly")
    return paths, details


def build_labels(pandas: Any, paths: list[tuple[Any, ...]], details: list[Any]) -> Any:
    kind, names, empty_levels, more = details
    levels = [
        pandas.Index([path[depth] for path in paths], dtype=empty.dtype, tupleize_cols=False)
        for depth, empty in enumerate(expect(list, empty_levels))
    ]
    if kind == "multi":
        # A missing label is either the code -1 or, after a groupby, an item of its level.
        codes, uniques = zip(*map(_factorized, levels, expect(list, more)), strict=True)
        return pandas.MultiIndex(uniques, codes, names=names, verify_integrity=False)
    [labels] = levels
    if kind == "range":
        start = paths[0][0] if paths else 0
        numbers = pandas.RangeIndex(start, start + len(paths) * expect(int, more), more)
        return (numbers if numbers.equals(labels) else labels).rename(names[0])
    try:
        return _with_frequency(labels, more).rename(names[0])
    except ValueError:  # a contract dropped a column
        return labels.rename(names[0])


def _factorized(level: Any, lists_nan: bool) -> Any:
    try:
        return level.factorize(sort=True, use_na_sentinel=not lists_nan)
    except TypeError:  # the labels have no order
        return level.factorize(use_na_sentinel=not lists_nan)


def _frequency(pandas: Any, index: Any) -> str | None:
    has_one = isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex)
    return index.freqstr if has_one else None


def _with_frequency(index: Any, frequency: str | None) -> Any:
    return index if frequency is None else type(index)(index, freq=expect(str, frequency))


def _check_frequency(pandas: Any, index: Any, frequency: str) -> None:
    try:
        if _with_frequency(index_of(pandas, index.array.copy()), frequency).freq == index.freq:
            return
    except ValueError:
        pass
    raise Refusal(f"has an index with the custom frequency {frequency}; set its freq to None")
