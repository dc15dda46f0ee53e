"""Stored pandas values as JSON data, without pandas or NumPy."""

import datetime
from collections.abc import Callable
from typing import Any

from ..._format.tags import Tag
from ..arrays import describe_array
from ..tree import Tagged, expect

Show = Callable[[Any], Any]

TAGS = (Tag.PANDAS_TABLE, Tag.PANDAS_COLUMN, Tag.PANDAS_SCALAR)

_NOT_A_TIME = -(1 << 63)
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_EPOCH = datetime.datetime(1970, 1, 1)


def plain_pandas(node: Tagged, show: Show) -> Any:
    """`show` makes any other tree plain."""
    kind, *parts = node.payload
    if node.tag == Tag.PANDAS_TABLE:
        return _table(kind, parts, show)
    return _column(node, show) if node.tag == Tag.PANDAS_COLUMN else _scalar(kind, parts, show)


def _table(kind: str, parts: list[Any], show: Show) -> dict[str, Any]:
    chain, (index_kind, _, _, numbers) = parts[:2]
    shown: dict[str, Any] = {"$type": expect(str, kind)}
    if index_kind == "range":
        shown["$index"] = show(numbers)
    for part in expect(list, chain.payload):
        for label, column in _columns(part, show):
            while label in shown:
                label += "'"
            shown[label] = column
    return shown


def _columns(part: Any, show: Show) -> list[tuple[str, Any]]:
    pairs = part.items() if type(part) is dict else [part.payload] if part.payload else []
    return [(str(show(label)), _column(column, show)) for label, column in pairs]


def _column(tree: Any, show: Show) -> Any:
    if type(tree) is not Tagged or tree.tag != Tag.PANDAS_COLUMN:
        return _values(tree, show)
    kind, values, *more = tree.payload
    items = _values(values, show)
    if type(items) is not list:
        return items
    if kind in ("category", "level"):
        labels = _labels(more[0], show)
        if type(labels) is dict:
            return {"codes": items, "labels": labels}
        return [None if code < 0 else labels[code] for code in items]
    if kind == "nullable":
        mask = _values(more[0], show)
        return [None if gone else item for item, gone in zip(items, mask, strict=True)]
    if kind == "interval":
        return list(map(list, zip(items, _column(more[0], show), strict=True)))
    if kind == "datetime" and more[0] is not None:
        return [item and f"{item}Z" for item in items]
    return {"$type": show(more[0]), "ordinals": items} if kind == "period" else items


def _labels(index: Any, show: Show) -> Any:
    """A list or a range, unless they cannot be shown one by one."""
    index_kind, _, _, numbers = index.payload[2]
    if index_kind == "range":
        return range(*numbers.payload)
    levels = list(show(index).values())[1:]
    return levels[0] if len(levels) == 1 else list(map(list, zip(*levels, strict=True)))


def _values(tree: Any, show: Show) -> Any:
    if type(tree) is Tagged and tree.tag == Tag.ARRAY:
        dtype, _, _, data = describe_array(tree.payload)
        if not data:
            return []
        kind, _, unit = dtype.strip("']").partition("[")
        if kind in ("<M8", "<m8") and unit in _DIGITS:
            spell = _moment if kind == "<M8" else _duration
            return [None if n == _NOT_A_TIME else spell(n, unit) for n in data.cast("q")]
    return show(tree)


def _moment(count: int, unit: str) -> str:
    seconds, fraction = divmod(count, 10 ** _DIGITS[unit])
    try:
        text = (_EPOCH + datetime.timedelta(seconds=seconds)).isoformat()
    except OverflowError:
        return f"{_duration(count, unit)} from 1970"
    return f"{text}.{fraction:0{_DIGITS[unit]}}" if fraction else text


def _duration(count: int, unit: str) -> str:
    return f"{count} {unit}"


def _scalar(kind: str, parts: list[Any], show: Show) -> Any:
    match kind:
        case "Timestamp":
            return expect(str, parts[0]) + ("" if parts[2] is None else "Z")
        case "Timedelta":
            return _duration(expect(int, parts[0]), expect(str, parts[1]))
        case "Period":
            return show(parts[0])
        case "Interval":
            return show(parts[:2])
    return None
