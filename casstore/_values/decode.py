"""Rebuilds live objects from their encoding."""

from collections.abc import Callable, Mapping
from typing import Any

from .._errors import MissingKey, Unserializable
from .._format.framing import parsing
from .._format.tags import RAW_TAGS, Tag
from . import arrays, classes, models, standard
from .secret import Secret
from .tree import Encoded, Tagged, Unpacker, Unseal, contents, expect, is_secret

Builders = Mapping[int, Callable[[Any], Any]]

BUILDERS: Builders = standard.BUILDERS | classes.BUILDERS | models.BUILDERS | arrays.BUILDERS

_PAYLOAD_TYPES: dict[int, type] = {
    **dict.fromkeys(BUILDERS.keys() - RAW_TAGS, list),
    **dict.fromkeys((Tag.ORDERED_DICT, Tag.COUNTER, Tag.USER_DICT, Tag.NAMESPACE), dict),
    **dict.fromkeys((Tag.DECIMAL, Tag.ZONE_INFO), str),
    Tag.PYDANTIC_TIMEZONE: int,
}

_BIG_ARRAY = bytes([0xC9]), bytes([Tag.ARRAY])  # the marker and tag around a 32-bit length


class _Decoder(Unpacker):
    def __init__(self, unseal: Unseal | None, builders: Builders) -> None:
        super().__init__(unseal)
        self._builders = builders

    def build(self, tag: int, payload: Any) -> Any:
        if builder := self._builders.get(tag):
            if kind := _PAYLOAD_TYPES.get(tag):
                expect(kind, payload)
            return builder(payload)
        if tag == Tag.SEALED:
            raise MissingKey("the value is encrypted; open the store with key=")
        # LangGraph's objects come back as their data; its own serializer rebuilds them.
        node = Tagged(tag, payload)
        if is_secret(node):
            return Secret(payload[2])
        if tag == Tag.LANGGRAPH_METHOD:
            return payload[2]
        if tag <= Tag.LANGGRAPH_DELTA_SNAPSHOT and (inner := contents(node)):
            return inner[0]
        raise Unserializable(f"the stored value (type {tag}) needs the adapter that wrote it")


def decode(data: Encoded, unseal: Unseal | None = None, builders: Builders = BUILDERS) -> Any:
    with parsing("a stored value"):
        if (data[:1], data[5:6]) == _BIG_ARRAY:  # spares the copy that ormsgpack makes for a hook
            return arrays.build_array(memoryview(data)[6:])
        return _Decoder(unseal, builders).unpack(data)
