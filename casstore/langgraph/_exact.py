"""Keeps exact what LangGraph's serializer would change or refuse.

Such a value gets casstore's own tag. The user's classes keep the serializer's forms, and only the
serializer builds them, so that its allowlist holds.
"""

import dataclasses
import datetime
import logging
import re
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from operator import methodcaller
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import ormsgpack
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import Item

from .. import MissingKey, Unserializable
from .._adapter import (
    BUILDERS,
    PACKED_TAGS,
    Encoded,
    Encoder,
    Refusal,
    Serialized,
    Tag,
    Tagged,
    Unpacker,
    Unseal,
    is_registered,
    parsing,
)
from ._codec import MSGPACK, extension, pack, plain

_BARE = -1  # in place of a tag: the payload is stored with no extension around it
_FIRST_OWN_TAG = Tag.BIG_INT
_CONTENT = 2  # of a payload, after the module and the class name

# The serializer gives these back as they were, and they hold no other value.
_EXACT_LEAVES = (UUID, Decimal, Path, re.Pattern, ZoneInfo, datetime.timedelta, datetime.timezone)
_EXACT_LEAVES += (IPv4Address, IPv4Network, IPv6Address, IPv6Network)  # type: ignore[assignment]
# It stores a subclass of these as the base class.
_BASES: dict[type, Callable[[Any], Any]] = {
    dict: dict,
    list: list,
    str: str.__str__,
    int: int.__index__,
}

_STOCK = JsonPlusSerializer()  # dumping does not depend on an allowlist
_content: ContextVar[Any] = ContextVar("content")


def dump_exactly(value: Any, path: tuple[object, ...]) -> Serialized:
    encoder = _ExactEncoder()
    return Serialized(encoder.encode(value, path), has_own_tags=encoder.has_own_tags)


class _ExactEncoder(Encoder):
    def __init__(self) -> None:
        super().__init__(seal=ormsgpack.Fragment)  # the contract's filter seals the secrets
        self.has_own_tags = False

    def lower(self, value: Any) -> Tagged:
        cls: type = type(value)
        if cls is Tagged:
            return self._with_own_keys(value) if value.tag == Tag.MAP else value
        is_custom = is_registered(cls) and not _is_known_to_contracts(cls)
        if not is_custom and (form := _form_of(cls)) and (node := form(value)):
            return node
        try:
            return super().lower(value)
        except Refusal:
            if node := _as_stock_would_store(value):
                return node
            raise

    def _with_own_keys(self, mapping: Tagged) -> Tagged:
        """A contract's rules match an enum member as a key only under casstore's tag."""
        items = list(mapping.payload)
        items[::2] = (Encoder.lower(self, k) if isinstance(k, Enum) else k for k in items[::2])
        return Tagged(Tag.MAP, items)

    def _pack_in_parts(self, value: Any) -> bytes:
        self.has_own_tags |= type(value) is str  # it has a lone surrogate
        return super()._pack_in_parts(value)

    def _pack_object(self, value: Any) -> bytes:
        node = self.lower(value)
        if node.tag == _BARE:
            return self.pack(node.payload)
        self.has_own_tags |= node.tag >= _FIRST_OWN_TAG
        if node.tag in PACKED_TAGS and (payload := plain(node.payload)):  # most objects, quickly
            return ormsgpack.packb(ormsgpack.Ext(node.tag, payload))
        try:
            return super()._pack_object(node)
        except Refusal:
            if isinstance(value, BaseException):  # one of its arguments cannot be stored
                return self.pack(repr(value))
            raise


def _is_known_to_contracts(cls: type) -> bool:
    """A contract finds LangGraph's own classes, and secrets, only in the serializer's form."""
    return cls.__module__.startswith("langgraph.") or hasattr(cls, "get_secret_value")


@lru_cache(maxsize=1024)
def _form_of(cls: Any) -> Callable[[Any], Tagged | None] | None:
    """Takes apart one level of a value that the serializer gives back exactly, if its parts are."""

    def form(tag: Tag, content: Callable[[Any], Any], *more: str) -> Callable[[Any], Tagged]:
        return lambda value: Tagged(tag, [cls.__module__, cls.__name__, content(value), *more])

    def has(method: str) -> bool:
        return callable(getattr(cls, method, None))

    if cls.__name__ == "_DeltaSnapshot":  # private, so it is not imported
        return lambda snapshot: Tagged(Tag.LANGGRAPH_DELTA_SNAPSHOT, snapshot.value)
    if has("model_dump"):
        return form(Tag.LANGGRAPH_PYDANTIC_V2, methodcaller("model_dump"), "model_validate_json")
    if has("get_secret_value"):
        return form(Tag.LANGGRAPH_SINGLE_ARG, methodcaller("get_secret_value"))
    if has("dict"):
        return form(Tag.LANGGRAPH_PYDANTIC_V1, methodcaller("dict"))
    if has("_asdict"):
        return form(Tag.LANGGRAPH_KWARGS, methodcaller("_asdict"))
    if issubclass(cls, Enum):
        return form(Tag.LANGGRAPH_SINGLE_ARG, lambda member: member.value)
    if issubclass(cls, set | frozenset | deque):
        whole = form(Tag.LANGGRAPH_SINGLE_ARG, list)
        return lambda items: whole(items) if getattr(items, "maxlen", None) is None else None
    if (cls.__module__, cls.__name__) == ("langgraph.types", "Send"):
        return form(Tag.LANGGRAPH_ARGS, _send_arguments)
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        return form(Tag.LANGGRAPH_KWARGS, lambda value: {n: getattr(value, n) for n in names})
    if issubclass(cls, Item):
        return form(Tag.LANGGRAPH_KWARGS, lambda item: {n: getattr(item, n) for n in cls.__slots__})
    if cls in (datetime.datetime, datetime.time):
        return lambda moment: _dumped(moment) if _is_all_in_its_text(moment) else None
    is_leaf = issubclass(cls, _EXACT_LEAVES) and not cls.__module__.startswith("pandas")
    return _dumped if is_leaf or cls is datetime.date else None


def _send_arguments(send: Any) -> list[Any]:
    timeout = getattr(send, "timeout", None)
    return [send.node, send.arg] + ([] if timeout is None else [timeout])


def _is_all_in_its_text(moment: datetime.datetime | datetime.time) -> bool:
    zone = moment.tzinfo
    is_unnamed = type(zone) is datetime.timezone and len(zone.__getinitargs__()) == 1  # type: ignore[attr-defined]
    return not moment.fold and (zone is None or is_unnamed)


def _as_stock_would_store(value: Any) -> Tagged | None:
    """For what a snapshot refuses, since a graph may depend on the serializer's taking it."""
    for base, convert in _BASES.items():
        if isinstance(value, base):
            return Tagged(_BARE, convert(value))
    return _dumped(value)


def _dumped(value: Any) -> Tagged | None:
    try:
        kind, data = _STOCK.dumps_typed(value)
    except TypeError:
        return None
    return Tagged(_BARE, ormsgpack.Fragment(data)) if kind == MSGPACK else None


def load_exactly(serde: SerializerProtocol, stored: Encoded, unseal: Unseal | None) -> Any:
    inner = serde.serde if isinstance(serde, EncryptedSerializer) else serde
    if not isinstance(inner, JsonPlusSerializer):
        raise Unserializable("the value was stored with LangGraph's own serializer, and needs it")
    with parsing("a stored value"):
        return _ExactLoader(inner, unseal).unpack(stored)


def held_content(_: None) -> Any:
    """The serializer calls this for an object's content, which it could not have unpacked."""
    return _content.get()


_HELD_NAME = (__name__, held_content.__name__)
_HELD = extension(Tag.LANGGRAPH_SINGLE_ARG, [*_HELD_NAME, None])
# A serializer with no allowlist would tell the user to put that function on one.
logging.getLogger(jsonplus.__name__).addFilter(lambda record: __name__ not in (record.args or ()))


class _ExactLoader(Unpacker):
    def __init__(self, serde: JsonPlusSerializer, unseal: Unseal | None) -> None:
        super().__init__(unseal)
        self._serde = serde.with_msgpack_allowlist([_HELD_NAME])

    def build(self, tag: int, payload: Any) -> Any:
        if tag == Tag.SEALED:
            raise MissingKey("the value is encrypted; open the store with key=")
        if tag == Tag.SECRET and hasattr(payload[1], "get_secret_value"):
            return payload[1]  # the tag only marked a subclass
        if tag in BUILDERS:
            return BUILDERS[tag](payload)
        content = None
        if tag == Tag.LANGGRAPH_DELTA_SNAPSHOT:
            content, payload = payload, _HELD
        elif tag <= Tag.LANGGRAPH_PYDANTIC_V2:
            content, payload[_CONTENT] = payload[_CONTENT], _HELD
        token = _content.set(content)
        try:
            return self._serde.loads_typed((MSGPACK, pack(extension(tag, payload))))
        finally:
            _content.reset(token)
