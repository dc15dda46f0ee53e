"""Spares the serializer the messages that it has already seen.

It dumps every message of a conversation at every step, which costs more than all the rest of a
save. Nodes edit messages in place, so they are recognised by their content, never by identity.
"""

from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from .._adapter import Serialized, container_header
from ._codec import MSGPACK, to_field

_GENERATION_BYTES = 32 << 20  # two generations are kept
_OVERHEAD_BYTES = 200
_LONG_FROM = 4  # messages

_fields = attrgetter("__dict__", "__pydantic_extra__")
# With no hook to pass them to, these types make the dump fail, so only plain data is cached.
_PLAIN_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)

_PLAIN_TYPES = frozenset({dict, str, int, float, bool, type(None)})

_Fingerprint = tuple[type, bytes | None]  # None is never cached


class _Conversation(NamedTuple):
    """A long list, which one comparison recognises as the start of its successor."""

    classes: list[type]
    fields: memoryview  # each of these two is without its list header
    data: memoryview


_NOTHING = _Conversation([], memoryview(b""), memoryview(b""))


class _NotMsgpack(Exception):
    """The serializer pickled a message, so it must be given the whole list."""


class MessageCache:
    """Threads may share one: a race between them costs only a miss."""

    def __init__(self) -> None:
        self._recent: dict[_Fingerprint, bytes] = {}
        self._older: dict[_Fingerprint, bytes] = {}
        self._conversations: dict[str, _Conversation] = {}  # by their first message's id
        self._recent_bytes = 0

    def dump(self, serde: SerializerProtocol, value: Any) -> Serialized:
        """Exactly the bytes that the serializer gives for `value`."""
        if type(serde) is JsonPlusSerializer:
            if type(value) is list:
                messages = value.copy()
                classes = list(map(type, messages))
                if all(map(_is_stock_message, set(classes))):
                    try:
                        return self._dump_list(serde, messages, classes)
                    except _NotMsgpack:
                        pass
            elif type(value) in _PLAIN_TYPES and (data := _plain(value)):
                return Serialized(data, True)
        return to_field(*serde.dumps_typed(value))

    def _dump_list(
        self, serde: SerializerProtocol, messages: list[Any], classes: list[type]
    ) -> Serialized:
        if self._recent_bytes >= _GENERATION_BYTES:
            self._older, self._recent, self._conversations = self._recent, {}, {}
            self._recent_bytes = 0
        header = container_header(0x90, len(messages))
        fields = _plain(list(map(_fields, messages))) if len(messages) >= _LONG_FROM else None
        if fields is None:
            parts, is_plain = self._parts(serde, messages, _fingerprints(messages))
            return Serialized(b"".join([header, *parts]), is_plain)

        first = str(messages[0].id)
        start = known = self._conversations.get(first, _NOTHING)
        is_continued = classes[: len(known.classes)] == known.classes
        if not (is_continued and fields.startswith(known.fields, len(header))):
            start = _NOTHING
        added = messages[len(start.classes) :]
        fingerprints = _fingerprints(added)
        parts, is_plain = self._parts(serde, added, fingerprints)
        data = b"".join([header, start.data, *parts])
        added_fields = b"".join([packed or b"" for _, packed in fingerprints])
        growth = len(fields) + len(data) - len(known.fields) - len(known.data)
        is_unedited = is_plain and fields[len(header) + len(start.fields) :] == added_fields
        if is_unedited and self._recent_bytes + growth < _GENERATION_BYTES:
            bodies = memoryview(fields)[len(header) :], memoryview(data)[len(header) :]
            self._conversations[first] = _Conversation(classes, *bodies)
            self._recent_bytes += growth
        return Serialized(data, is_plain)

    def _parts(
        self, serde: SerializerProtocol, messages: list[Any], fingerprints: list[_Fingerprint]
    ) -> tuple[list[bytes], bool]:
        """Each message's bytes, and whether all are those of the fingerprint's plain data."""
        parts: list[Any] = list(map(self._recent.get, fingerprints))
        is_plain = True
        for index in [index for index, part in enumerate(parts) if part is None]:
            message, fingerprint = messages[index], fingerprints[index]
            data = self._older.get(fingerprint)
            kind, parts[index] = (MSGPACK, data) if data else serde.dumps_typed(message)
            if kind != MSGPACK:
                raise _NotMsgpack
            # A node may be editing it, while this save runs in the background.
            if data or (fingerprint[1] and _plain(_fields(message)) == fingerprint[1]):
                self._remember(fingerprint, parts[index])
            else:
                is_plain = False
        return parts, is_plain

    def _remember(self, fingerprint: _Fingerprint, data: bytes) -> None:
        size = 2 * len(data) + _OVERHEAD_BYTES
        if self._recent_bytes < _GENERATION_BYTES and size < _GENERATION_BYTES:
            self._recent[fingerprint] = data
            self._recent_bytes += size


@cache
def _is_stock_message(cls: type) -> bool:
    """A subclass may dump more than its fields."""
    return issubclass(cls, BaseMessage) and cls.__module__.startswith("langchain_core.messages.")


def _plain(fields: Any) -> bytes | None:
    try:
        return ormsgpack.packb(fields, option=_PLAIN_ONLY)
    except ormsgpack.MsgpackEncodeError:
        return None


def _fingerprints(messages: list[Any]) -> list[_Fingerprint]:
    return list(zip(map(type, messages), map(_plain, map(_fields, messages)), strict=True))
