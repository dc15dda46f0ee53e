"""Spots a value that is past the size limit, without encoding it."""

from typing import Any

from .._limits import MAX_DEPTH, MAX_STATE_BYTES

_STRINGS = frozenset({str, bytes, bytearray})
_CONTAINERS = frozenset({list, tuple, dict})
_MANY = 16  # the items of a shorter container are seldom alike


def is_plainly_oversized(value: Any) -> bool:
    """Measuring costs more than encoding, so it is done only if the last items suggest it."""
    copies, last, depth = 1, value, 0
    while type(last) in _CONTAINERS and depth < MAX_DEPTH:
        if len(last) >= _MANY:
            copies *= len(last)
        try:
            last = next(reversed(last.values()), None) if type(last) is dict else last[-1]
        except (IndexError, RuntimeError):  # it is empty, or another thread has just changed it
            break
        depth += 1
    guess = copies * len(last) if type(last) in _STRINGS else copies
    return guess > MAX_STATE_BYTES and _least_size(value, {}) > MAX_STATE_BYTES


def _least_size(value: Any, known: dict[int, int]) -> int:
    if type(value) not in _CONTAINERS:
        return len(value) if type(value) in _STRINGS else 1
    if id(value) not in known:
        known[id(value)] = size = 1  # for a cycle to find
        for item in list(value.values() if type(value) is dict else value):
            size += _least_size(item, known)
        known[id(value)] = size
    return known[id(value)]
