"""Spares the serializer the messages that it has already seen.

It dumps every message of a conversation at every step, which costs more than all the rest of a
save. Nodes edit messages in place, so they are recognised by their content, never by identity.
"""

from typing import Any

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from .._values.encode import container_header
from ._codec import MSGPACK

_GENERATION_BYTES = 32 << 20  # two generations are kept
_OVERHEAD_BYTES = 200
# With no hook to pass them to, these types make the dump fail, so only plain data is cached.
_PLAIN_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)

_Fingerprint = tuple[type, bytes]


class MessageCache:
    """Threads may share one: a race between them costs only a miss."""

    def __init__(self) -> None:
        self._recent: dict[_Fingerprint | None, bytes] = {}
        self._older: dict[_Fingerprint | None, bytes] = {}
        self._recent_bytes = 0

    def dumps_typed(self, serde: SerializerProtocol, value: Any) -> tuple[str, bytes]:
        """Exactly what `serde.dumps_typed(value)` returns."""
        if type(serde) is not JsonPlusSerializer or type(value) is not list:
            return serde.dumps_typed(value)
        messages = value.copy()
        if not all(map(_is_stock_message, set(map(type, messages)))):
            return serde.dumps_typed(value)
        if self._recent_bytes >= _GENERATION_BYTES:
            self._older, self._recent, self._recent_bytes = self._recent, {}, 0
        parts, recent = [container_header(0x90, len(messages))], self._recent
        for message in messages:
            fingerprint = _fingerprint(message)
            part = recent.get(fingerprint) or self._dump(serde, message, fingerprint)
            if part is None:
                return serde.dumps_typed(value)
            parts.append(part)
        return MSGPACK, b"".join(parts)

    def _dump(
        self, serde: SerializerProtocol, message: BaseMessage, fingerprint: _Fingerprint | None
    ) -> bytes | None:
        data = self._older.get(fingerprint)
        if data is None:
            kind, data = serde.dumps_typed(message)
            if kind != MSGPACK:
                return None
            if _fingerprint(message) != fingerprint:
                return data  # a node is editing it, while this save runs in the background
        if fingerprint and self._recent_bytes < _GENERATION_BYTES and len(data) < _GENERATION_BYTES:
            self._recent[fingerprint] = data
            self._recent_bytes += len(fingerprint[1]) + len(data) + _OVERHEAD_BYTES
        return data


def _is_stock_message(cls: type) -> bool:
    """A subclass may dump more than its fields."""
    return issubclass(cls, BaseMessage) and cls.__module__.startswith("langchain_core.messages.")


def _fingerprint(message: BaseMessage) -> _Fingerprint | None:
    try:
        fields = message.__dict__, message.__pydantic_extra__
        return type(message), ormsgpack.packb(fields, option=_PLAIN_ONLY)
    except ormsgpack.MsgpackEncodeError:
        return None
