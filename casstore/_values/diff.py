"""The differences between two trees. Types count: 1, 1.0 and True all differ."""

import enum
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from .._format.tags import Tag
from .encode import encode_in_memory
from .tree import Path, Tagged, children, contents, with_contents

_MAX_ALIGNED_ITEMS = 2000  # alignment is quadratic at worst
_MAX_DEPTH = 100  # each level takes several Python frames


class Absent(enum.Enum):
    ABSENT = enum.auto()

    def __repr__(self) -> str:
        return "ABSENT"


ABSENT = Absent.ABSENT


def differences(old: Any, new: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    if old is ABSENT or new is ABSENT:
        yield path, old, new
    elif encode_in_memory(old) != encode_in_memory(new):
        inside = list(_inside(old, new, path)) if len(path) < _MAX_DEPTH else []
        # With nothing found inside, the two differ as a whole, such as in the order of their keys.
        yield from inside or [(path, old, new)]


def _inside(old: Any, new: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    if type(old) is type(new) is list:
        yield from _in_lists(old, new, path)
    elif type(old) is not list and type(new) is not list and _are_mappings(old, new):
        olds, news = (
            {encode_in_memory(key): (key, child) for key, child in children(side) or ()}
            for side in (old, new)
        )
        for identity, (key, _) in (olds | news).items():
            before, after = (side.get(identity, (key, ABSENT))[1] for side in (olds, news))
            yield from differences(before, after, (*path, key))
    elif type(old) is type(new) is Tagged and _is_same_wrapper(old, new):
        for before, after in zip_longest(
            contents(old) or (), contents(new) or (), fillvalue=ABSENT
        ):
            yield from differences(before, after, path)


def _are_mappings(old: Any, new: Any) -> bool:
    return children(old) is not None and children(new) is not None


def _is_same_wrapper(old: Tagged, new: Tagged) -> bool:
    if old.tag != new.tag or not (contents(old) and contents(new)):
        return False
    if old.tag in (Tag.PYDANTIC, Tag.PANDAS_TABLE):  # the rest mostly follows from the content
        return bool(old.payload[0] == new.payload[0])
    nothing: list[Any] = [[]]
    return encode_in_memory(with_contents(old, nothing)) == encode_in_memory(
        with_contents(new, nothing)
    )


def _in_lists(old: list[Any], new: list[Any], path: Path) -> Iterator[tuple[Path, Any, Any]]:
    olds, news = list(map(encode_in_memory, old)), list(map(encode_in_memory, new))
    start = common_length(olds, news)
    tail = common_length(olds[start:][::-1], news[start:][::-1])
    olds, news = olds[start : len(olds) - tail], news[start : len(news) - tail]
    blocks = [("replace", 0, len(olds), 0, len(news))]
    if max(len(olds), len(news)) <= _MAX_ALIGNED_ITEMS:
        blocks = list(SequenceMatcher(None, olds, news).get_opcodes())
    for kind, old_from, old_to, new_from, new_to in blocks:
        if kind == "equal":
            continue
        removed, added = (
            range(start + old_from, start + old_to),
            range(start + new_from, start + new_to),
        )
        for at_old, at_new in zip_longest(removed, added):
            yield from differences(
                ABSENT if at_old is None else old[at_old],
                ABSENT if at_new is None else new[at_new],
                (*path, at_old if at_new is None else at_new),
            )


def common_length(old: Sequence[object], new: Sequence[object]) -> int:
    unequal = (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    return next(unequal, min(len(old), len(new)))
