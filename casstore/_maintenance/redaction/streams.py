"""Finds a text that a stream gave in pieces, such as a model's tokens.

The pieces of one text are the values at the same path of each item.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

from ..._format.framing import from_utf8, utf8
from ..._format.tags import Tag
from ..._values.tree import Path, Tagged, children, contents, with_children, with_contents
from .replacement import Replacement

Pieces = dict[Path, list[bytes]]


def redact_items(items: list[Any], replacement: Replacement) -> list[Any] | None:
    """None if they do not hold the text."""
    pieces: Pieces = {}
    for item in items:
        _with_pieces(item, (), pieces, {})
    changed = {
        path: _cut_like(replacement.in_bytes(joined), parts)
        for path, parts in pieces.items()
        if replacement.is_in(joined := b"".join(parts))
    }
    return [_with_pieces(item, (), {}, changed) for item in items] if changed else None


def _cut_like(data: bytes, parts: list[bytes]) -> Iterator[bytes]:
    return (data[start:end] for start, end in pairwise(accumulate(map(len, parts), initial=0)))


def _with_pieces(value: Any, path: Path, old: Pieces, new: dict[Path, Iterator[bytes]]) -> Any:
    """Adds the pieces of `value` to `old`, and returns it with those of `new` in their place."""
    if type(value) in (str, bytes):
        place = (*path, type(value))
        old.setdefault(place, []).append(value if type(value) is bytes else utf8(value))
        if place not in new:
            return value
        return next(new[place]) if type(value) is bytes else from_utf8(next(new[place]))
    if (merged := _merged_values(value)) is not None:
        values = [_with_pieces(each, path, old, new) for each in merged]
        payload = ["".join(values), list(map(len, values))] if value.payload[1:] else [values]
        return Tagged(Tag.TUPLE, payload)
    if type(value) is Tagged and (inner := contents(value)):
        return with_contents(value, [_with_pieces(each, path, old, new) for each in inner])
    if (pairs := children(value)) is None:
        return value
    return with_children(
        value, [(key, _with_pieces(each, (*path, repr(key)), old, new)) for key, each in pairs]
    )


def _merged_values(value: Any) -> list[Any] | None:
    """Server-sent events of one shape are stored as one, with a tuple for a value that varies."""
    if type(value) is not Tagged or value.tag != Tag.TUPLE:
        return None
    match value.payload:
        case [list() as values]:
            return values
        case [str() as text, list() as lengths] if _add_up_to(lengths, len(text)):
            return [text[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]
    return None


def _add_up_to(lengths: list[Any], total: int) -> bool:
    return all(type(length) is int and length >= 0 for length in lengths) and sum(lengths) == total
