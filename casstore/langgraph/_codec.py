"""Between the (type, bytes) pairs of a LangGraph serializer and stored fields."""

import re
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol

from .. import MissingKey
from .._adapter import PACKED_TAGS, Encoded, Serialized, Tag, Unpacker, Unseal, parsing

MSGPACK = "msgpack"

_NIL = b"\xc0"
_EXTENSION_HEADER_BYTES = {0xC7: 3, 0xC8: 4, 0xC9: 6, **dict.fromkeys(range(0xD4, 0xD9), 2)}
# How the outermost extensions that a contract adds begin. A false match costs only time.
_SEALED = bytes([Tag.SEALED]) + b"\x94\xc4"
_MAP = re.compile(bytes([Tag.MAP]) + b"[\x90-\x9f\xdc\xdd]")
# With no hook to pass them to, these types make the dump fail.
_PLAIN_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


def plain(value: Any) -> bytes | None:
    """None unless msgpack holds all of it exactly, with no extension."""
    try:
        return ormsgpack.packb(value, option=_PLAIN_ONLY)
    except ormsgpack.MsgpackEncodeError:
        return None


def pack(value: Any) -> bytes:
    return ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS)


def extension(tag: int, payload: Any) -> ormsgpack.Ext:
    return ormsgpack.Ext(tag, pack(payload) if tag in PACKED_TAGS else payload)


def to_field(kind: str, data: bytes) -> Serialized:
    if kind == MSGPACK:
        return Serialized(data)
    if kind == "null" and not data:
        return Serialized(_NIL)
    return Serialized(pack(ormsgpack.Ext(Tag.LANGGRAPH_TYPED, pack([kind, data]))))


def from_field(serde: SerializerProtocol, stored: Encoded, unseal: Unseal | None) -> Any:
    data = bytes(stored)
    with parsing("a stored value"):
        if _SEALED in data or _MAP.search(data):
            # The serializer would turn an extension that it does not know into None.
            data = pack(_Restorer(unseal).unpack(data))
        if data == _NIL:
            return None
        kind, header = MSGPACK, _EXTENSION_HEADER_BYTES.get(data[0])
        if header and data[header - 1] == Tag.LANGGRAPH_TYPED:
            kind, data = ormsgpack.unpackb(data[header:])
    return serde.loads_typed((kind, data))


class _Restorer(Unpacker):
    """Undoes what casstore's encoder did, and leaves the serializer's extensions packed."""

    def build(self, tag: int, payload: Any) -> Any:
        if tag == Tag.SEALED:
            raise MissingKey("the value is encrypted; open the store with key=")
        if tag == Tag.MAP:
            return dict(zip(payload[::2], payload[1::2], strict=True))
        if tag == Tag.TUPLE:
            return tuple(payload)
        return payload[1] if tag == Tag.SECRET else extension(tag, payload)
