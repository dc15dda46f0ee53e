"""Rebuilds live objects from their encoding."""

import os
import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import ormsgpack

from .._errors import MissingKey, Unserializable
from .._format.framing import parsing
from .._format.tags import RAW_TAGS, Tag
from . import (
    arrays,
    classes,
    exception_state,
    folder,
    http_messages,
    models,
    objects,
    pandas,
    standard,
    zones,
)
from .hints import show
from .naming import found_classes
from .python_gc import without_collections
from .secret import Secret
from .tree import Encoded, Tagged, Unpacker, Unseal, contents, expect, is_secret

Builders = Mapping[int, Callable[[Any], Any]]

_UNCHECKED: Builders = {
    tag: build
    for module in (
        *(standard, zones, classes, objects, models),
        *(arrays, pandas, exception_state, http_messages, folder),
    )
    for tag, build in module.BUILDERS.items()
}

_PAYLOAD_TYPES: dict[int, type] = {
    **dict.fromkeys(_UNCHECKED.keys() - RAW_TAGS, list),
    **dict.fromkeys((Tag.ORDERED_DICT, Tag.COUNTER, Tag.USER_DICT, Tag.NAMESPACE), dict),
    **dict.fromkeys((Tag.DECIMAL, Tag.ZONE_INFO, Tag.LANGCHAIN_TEXT), str),
    Tag.PYDANTIC_TIMEZONE: int,
}


def _checking(kind: type, build: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda payload: build(payload if type(payload) is kind else expect(kind, payload))


BUILDERS: Builders = {
    tag: _checking(_PAYLOAD_TYPES[tag], build) if tag in _PAYLOAD_TYPES else build
    for tag, build in _UNCHECKED.items()
}

_LARGE_BYTES = 1 << 20
_HUGE_BYTES = 32 << 20
_LONG_HEADER_BYTES = 6  # of an extension: 0xc9, a 32-bit length and the tag
_STAND_IN = os.urandom(16)  # random, so that no stored extension holds it


class _Decoder(Unpacker):
    def __init__(self, unseal: Unseal | None, builders: Builders) -> None:
        super().__init__(unseal)
        self._builders = builders

    def unpack(self, data: Encoded) -> Any:
        if len(data) < _HUGE_BYTES:
            return self._unpack_with(data, self._hook)
        return self._unpack_huge(memoryview(data))

    def _unpack_huge(self, data: memoryview) -> Any:
        """A hook gets a copy of its payload, so one that is most of `data` is built in place."""
        bulk: list[tuple[int, int, int]] = []

        def pass_over_bulk(tag: int, payload: bytes) -> Any:
            if 2 * len(payload) > len(data) and (start := _start_of(tag, payload, data)):
                return bulk.append((tag, start, start + len(payload)))
            return self._hook(tag, payload)

        value = self._unpack_with(data, pass_over_bulk)
        if not bulk:
            return value
        del value
        [(tag, start, end)] = bulk
        built = self._hook(tag, data[start:end])
        stand_in = ormsgpack.packb(ormsgpack.Ext(tag, _STAND_IN))
        rest = b"".join((data[: start - _LONG_HEADER_BYTES], stand_in, data[end:]))
        return self._unpack_with(
            rest, lambda *ext: built if ext[1] == _STAND_IN else self._hook(*ext)
        )

    def build(self, tag: int, payload: Any) -> Any:
        if builder := self._builders.get(tag):
            return builder(payload)
        if tag == Tag.SEALED:
            raise MissingKey("the value is encrypted; open the store with key=")
        if tag == Tag.REFERENCE:  # it was logged only to tell calls apart
            return show(payload)
        # LangGraph's objects come back as their data; its own serializer rebuilds them.
        node = Tagged(tag, payload)
        if is_secret(node):
            return Secret(payload[2])
        if tag == Tag.LANGGRAPH_METHOD:
            return payload[2]
        if tag <= Tag.LANGGRAPH_DELTA_SNAPSHOT and (inner := contents(node)):
            return inner[0]
        raise Unserializable(f"the stored value (type {tag}) needs the adapter that wrote it")


def _start_of(tag: int, payload: bytes, data: memoryview) -> int | None:
    """Where a payload lies in `data`. None if other bytes happen to look like its header."""
    header = b"\xc9" + len(payload).to_bytes(4) + tag.to_bytes(signed=True)
    found = re.finditer(b"(?=%s)" % re.escape(header), data[: len(data) - len(payload)])
    starts = [match.start() + _LONG_HEADER_BYTES for match in islice(found, 2)]
    return starts[0] if len(starts) == 1 else None


def decode(data: Encoded, unseal: Unseal | None = None, builders: Builders = BUILDERS) -> Any:
    token = found_classes.set({})
    try:
        with parsing("a stored value"):
            decoder = _Decoder(unseal, builders)
            if len(data) < _LARGE_BYTES:
                return decoder.unpack(data)
            return without_collections(lambda: decoder.unpack(data))
    finally:
        found_classes.reset(token)
