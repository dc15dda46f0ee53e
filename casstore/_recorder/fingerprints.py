"""Digests that are stored, or that stored keys are made from. Their formula can never change."""

from typing import Any

import ormsgpack
from blake3 import blake3

from .._format.tags import Tag
from .._values.encode import Encoder, encode_in_memory
from .._values.references import lower_reference
from .._values.tree import Tagged, children, read_tree


def fingerprint(value: Any) -> bytes:
    """It ignores the order of dicts and sets."""
    data = Encoder(ormsgpack.Fragment, lower_reference).encode(value)
    return blake3(_canonical(read_tree(data))).digest(16)


def fingerprint_arguments(arguments: dict[str, Any]) -> bytes:
    digests = sorted([name, fingerprint(value)] for name, value in arguments.items())
    return blake3(encode_in_memory(["", None, digests])).digest(16)


def _canonical(tree: Any) -> bytes:
    try:
        return ormsgpack.packb(tree, option=ormsgpack.OPT_SORT_KEYS)
    except ormsgpack.MsgpackEncodeError:
        pass  # it holds a Tagged node
    if type(tree) is list:
        return _extension(Tag.DEQUE, list(map(_canonical, tree)))
    if (pairs := children(tree)) is not None:
        return _extension(Tag.MAP, sorted(_canonical(key) + _canonical(v) for key, v in pairs))
    assert type(tree) is Tagged
    tag, payload = tree
    if tag in (Tag.SET, Tag.FROZENSET):
        return _extension(tag, sorted(map(_canonical, payload)))
    if tag == Tag.ORDERED_DICT:
        payload = [list(pair) for pair in children(payload) or ()]
    elif tag == Tag.PYDANTIC:
        payload = payload[:2]  # not which fields were spelled out
    return _extension(tag, [b"tag", _canonical(payload)])


def _extension(tag: int, parts: list[bytes]) -> bytes:
    return ormsgpack.packb(ormsgpack.Ext(tag, ormsgpack.packb(parts)))
