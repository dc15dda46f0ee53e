"""One level of the tree of a record's values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._errors import NotFound
from .._inspection import nodes
from .._inspection.text import brief, count, cut, size
from .._values.diff import ABSENT
from .._values.plain import MASK
from .subject import Subject

_PAGE_ITEMS = 100
_PAGE_CHARACTERS = 50_000
_SHORT_TEXT = 120
_MAX_READ_BYTES = 100_000  # a larger field is read only when it is opened
_OPEN_FIELDS, _OPEN_ITEMS = 8, 12  # so few of each start out open


class Node(NamedTuple):
    key: str
    text: str = ""  # a scalar, or a preview
    style: str = ""
    remark: str = ""
    url: str = ""  # of its content, if it has any
    is_open: bool = False


class Level(NamedTuple):
    nodes: list[Node]
    text: str = ""
    more: str = ""  # the address of the rest of the text


def level_at(subject: Subject, path: Sequence[int], start: int, stop: int) -> Level:
    """The path's first number chooses a field."""
    record = subject.record
    if not path:
        stop = min(stop, len(record.fields))
        return Level(_ranges(subject, path, start, stop) or _fields(subject, start, stop))
    if path[0] >= len(record.fields):
        raise NotFound("the record has no such field")
    value = nodes.descend(record.trees([record.fields[path[0]]])[0], path[1:])
    if type(value) not in (list, dict):
        text, stop = value if type(value) is str else brief(value, 10_000), start + _PAGE_CHARACTERS
        return Level(
            [], text[start:stop], _url(subject, path, stop) if text[stop : stop + 1] else ""
        )
    stop = min(stop, len(value))
    if ranges := _ranges(subject, path, start, stop):
        return Level(ranges)
    children = enumerate(nodes.items(value, start, stop), start)
    # The line above already names an object's class.
    implied = "$type" if nodes.class_of(value) and len(value) > 1 else ABSENT
    found = [_node(subject, (*path, n), key, tree) for n, (key, tree) in children if key != implied]
    is_alone = len(path) == 1 and len(found) == 1  # all of a field, as a question's content is
    return Level([node._replace(is_open=is_alone) for node in found])


def _fields(subject: Subject, start: int, stop: int) -> list[Node]:
    fields = subject.record.fields[start:stop]
    small = [field for field in fields if field.size <= _MAX_READ_BYTES]
    trees, found = dict(zip(small, subject.record.trees(small), strict=True)), []
    for number, field in enumerate(fields, start):
        if field in trees:
            value = nodes.opened(trees[field])
            node = _node(subject, [number], field.title, value)
            is_short = type(value) not in (list, dict) or len(value) <= _OPEN_ITEMS
            found.append(node._replace(is_open=is_short and len(fields) <= _OPEN_FIELDS))
        else:
            title = cut(field.title, _SHORT_TEXT)
            found.append(Node(title, remark=size(field.size), url=_url(subject, [number])))
    return found


def _ranges(subject: Subject, path: Sequence[int], start: int, stop: int) -> list[Node]:
    """Empty if the items fit on one page."""
    width = 1
    while stop - start > width * _PAGE_ITEMS:
        width *= _PAGE_ITEMS
    bounds = ((at, min(at + width, stop)) for at in range(start, stop, width) if width > 1)
    return [
        Node(f"{a:,} to {b - 1:,}", style="range", url=_url(subject, path, a, b)) for a, b in bounds
    ]


def _node(subject: Subject, path: Sequence[int], key: Any, tree: Any) -> Node:
    title, value = nodes.key_title(key, _SHORT_TEXT), nodes.opened(tree)
    if type(value) in (list, dict) and value:
        remark = nodes.class_of(value) or count(
            len(value), "item" if type(value) is list else "key"
        )
        text = nodes.preview(value, _SHORT_TEXT)
        return Node(title, text, "preview", cut(remark, _SHORT_TEXT), _url(subject, path))
    if value == MASK:
        return Node(title, MASK, "sealed")
    if type(value) is not str:
        return Node(title, brief(value, 4 * _SHORT_TEXT), "scalar")
    if len(value) <= _SHORT_TEXT and "\n" not in value:
        return Node(title, f'"{value}"', "string")
    remark = count(len(value), "character")
    return Node(title, cut(value, _SHORT_TEXT), "preview", remark, _url(subject, path))


def _url(subject: Subject, path: Sequence[int], start: int = 0, stop: int | None = None) -> str:
    return subject.link("node", path=".".join(map(str, path)), start=start or None, stop=stop)
