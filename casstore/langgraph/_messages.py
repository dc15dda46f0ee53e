"""Spares the serializer the messages that it has already seen.

It dumps every message of a conversation at every step, which costs more than all the rest of a
save. Nodes edit messages in place, so they are recognised by their content, never by identity.
"""

from functools import partial
from operator import attrgetter
from typing import Any

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from .._secrets.langgraph_screen import Serialized
from .._values.encode import container_header
from ._codec import MSGPACK, to_field

_GENERATION_BYTES = 32 << 20  # two generations are kept
_OVERHEAD_BYTES = 200

_fields = attrgetter("__dict__", "__pydantic_extra__")
# With no hook to pass them to, these types make the dump fail, so only plain data is cached.
_pack_plain = partial(
    ormsgpack.packb,
    option=ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID,
)

_Fingerprint = tuple[type, bytes | None]  # None is never cached


class MessageCache:
    """Threads may share one: a race between them costs only a miss."""

    def __init__(self) -> None:
        self._recent: dict[_Fingerprint, bytes] = {}
        self._older: dict[_Fingerprint, bytes] = {}
        self._recent_bytes = 0

    def dump(self, serde: SerializerProtocol, value: Any) -> Serialized:
        """Exactly the bytes that the serializer gives for `value`."""
        if type(value) is list and type(serde) is JsonPlusSerializer:
            messages = value.copy()
            is_stock = all(map(_is_stock_message, set(map(type, messages))))
            if is_stock and (dumped := self._dump_list(serde, messages)):
                return dumped
        return to_field(*serde.dumps_typed(value))

    def _dump_list(self, serde: SerializerProtocol, messages: list[Any]) -> Serialized | None:
        if self._recent_bytes >= _GENERATION_BYTES:
            self._older, self._recent, self._recent_bytes = self._recent, {}, 0
        fingerprints = _fingerprints(messages)
        parts: list[Any] = list(map(self._recent.get, fingerprints))
        is_plain = True
        for index in [index for index, part in enumerate(parts) if part is None]:
            message, fingerprint = messages[index], fingerprints[index]
            data = self._older.get(fingerprint)
            kind, parts[index] = (MSGPACK, data) if data else serde.dumps_typed(message)
            if kind != MSGPACK:
                return None
            # A node may be editing it, while this save runs in the background.
            if data or (fingerprint[1] and _fingerprints([message]) == [fingerprint]):
                self._remember(fingerprint, parts[index])
            else:
                is_plain = False
        return Serialized(b"".join([container_header(0x90, len(parts)), *parts]), is_plain)

    def _remember(self, fingerprint: _Fingerprint, data: bytes) -> None:
        size = 2 * len(data) + _OVERHEAD_BYTES
        if self._recent_bytes < _GENERATION_BYTES and size < _GENERATION_BYTES:
            self._recent[fingerprint] = data
            self._recent_bytes += size


def _is_stock_message(cls: type) -> bool:
    """A subclass may dump more than its fields."""
    return issubclass(cls, BaseMessage) and cls.__module__.startswith("langchain_core.messages.")


def _fingerprints(messages: list[Any]) -> list[_Fingerprint]:
    try:
        packed = map(_pack_plain, map(_fields, messages))
        return list(zip(map(type, messages), packed, strict=True))
    except ormsgpack.MsgpackEncodeError:
        if len(messages) == 1:
            return [(type(messages[0]), None)]
        return [_fingerprints([message])[0] for message in messages]
