"""Spares the serializer the messages that it has already seen.

It dumps every message of a conversation at every step, which costs more than all the rest of a
save. Nodes edit messages in place, so they are recognised by their content, never by identity.
"""

from contextlib import suppress
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from .. import Unserializable
from .._adapter import Encoded, Serialized, container_header
from ._codec import plain
from ._exact import dump_exactly

_GENERATION_BYTES = 32 << 20  # two generations are kept
_OVERHEAD_BYTES = 200
_LONG_FROM = 4  # messages

_fields = attrgetter("__dict__", "__pydantic_extra__")

_Fingerprint = tuple[type, bytes | None]  # None is never cached


class _Conversation(NamedTuple):
    """A long list, which one comparison recognises as the start of its successor."""

    classes: list[type]
    fields: memoryview  # each of these two is without its list header
    data: memoryview


_NOTHING = _Conversation([], memoryview(b""), memoryview(b""))


class MessageCache:
    """Threads may share one: a race between them costs only a miss."""

    def __init__(self) -> None:
        self._recent: dict[_Fingerprint, bytes] = {}
        self._older: dict[_Fingerprint, bytes] = {}
        self._conversations: dict[str, _Conversation] = {}  # by their first message's id
        self._recent_bytes = 0

    def dump(self, serde: SerializerProtocol, value: Any) -> Serialized | None:
        """None unless it is a list of messages that can all be stored."""
        if type(value) is list:
            messages = value.copy()
            classes = list(map(type, messages))
            if all(map(_is_stock_message, set(classes))):
                with suppress(Unserializable):
                    return self._dump_list(serde, messages, classes)
        return None

    def _dump_list(
        self, serde: SerializerProtocol, messages: list[Any], classes: list[type]
    ) -> Serialized:
        if self._recent_bytes >= _GENERATION_BYTES:
            self._older, self._recent, self._conversations = self._recent, {}, {}
            self._recent_bytes = 0
        header = container_header(0x90, len(messages))
        is_long = len(messages) >= _LONG_FROM
        fields = plain([*chain.from_iterable(map(_fields, messages))]) if is_long else None
        if fields is None:
            return self._joined(serde, [header], messages, _fingerprints(messages))

        skip = len(container_header(0x90, 2 * len(messages)))
        first = str(messages[0].id)
        start = known = self._conversations.get(first, _NOTHING)
        is_continued = classes[: len(known.classes)] == known.classes
        if not (is_continued and fields.startswith(known.fields, skip)):
            start = _NOTHING
        added = messages[len(start.classes) :]
        fingerprints = _fingerprints(added)
        data, is_plain, _ = field = self._joined(serde, [header, start.data], added, fingerprints)
        added_fields = b"".join([(packed or b"")[1:] for _, packed in fingerprints])
        growth = len(fields) + len(data) - len(known.fields) - len(known.data)
        is_unedited = is_plain and fields[skip + len(start.fields) :] == added_fields
        if is_unedited and self._recent_bytes + growth < _GENERATION_BYTES:
            bodies = memoryview(fields)[skip:], memoryview(data)[len(header) :]
            self._conversations[first] = _Conversation(classes, *bodies)
            self._recent_bytes += growth
        return field

    def _joined(
        self,
        serde: SerializerProtocol,
        start: list[Encoded],
        messages: list[Any],
        fingerprints: list[_Fingerprint],
    ) -> Serialized:
        """It is plain if each message's bytes are those of its fingerprint's plain data."""
        parts: list[Any] = list(map(self._recent.get, fingerprints))
        is_plain, has_own_tags = True, False
        for index in [index for index, part in enumerate(parts) if part is None]:
            message, fingerprint = messages[index], fingerprints[index]
            if data := self._older.get(fingerprint) or _dump_plain(serde, message, fingerprint):
                self._remember(fingerprint, data)
                parts[index] = data
            else:
                field = dump_exactly(message, ())
                parts[index], is_plain = field.data, False
                has_own_tags |= field.has_own_tags
        return Serialized(b"".join([*start, *parts]), is_plain, has_own_tags)

    def _remember(self, fingerprint: _Fingerprint, data: bytes) -> None:
        size = 2 * len(data) + _OVERHEAD_BYTES
        if self._recent_bytes < _GENERATION_BYTES and size < _GENERATION_BYTES:
            self._recent[fingerprint] = data
            self._recent_bytes += size


def _dump_plain(serde: SerializerProtocol, message: Any, fingerprint: _Fingerprint) -> bytes | None:
    if fingerprint[1] is None:
        return None
    _, data = serde.dumps_typed(message)
    # A node may be editing it, while this save runs in the background.
    return data if _plain_fields(message) == fingerprint[1] else None


@cache
def _is_stock_message(cls: type) -> bool:
    """A subclass may dump more than its fields."""
    return issubclass(cls, BaseMessage) and cls.__module__.startswith("langchain_core.messages.")


def _plain_fields(message: Any) -> bytes | None:
    return plain([*_fields(message)])


def _fingerprints(messages: list[Any]) -> list[_Fingerprint]:
    return list(zip(map(type, messages), map(_plain_fields, messages), strict=True))
