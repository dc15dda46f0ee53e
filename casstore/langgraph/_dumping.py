"""Turns a channel's value into a field, or says where in it something cannot be stored."""

import dataclasses
from collections.abc import Iterable, Mapping
from pickle import PicklingError
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from .. import Unserializable
from .._adapter import Serialized, path_text
from .._adapter import langgraph_paths as layout
from ._codec import MSGPACK, plain, to_field
from ._exact import dump_exactly
from ._markers import mark_secret_subclasses
from ._messages import MessageCache

_PLAIN_TYPES = frozenset({dict, list, str, int, float, bool, type(None)})
_REFUSALS = (TypeError, PicklingError)
_MAX_PATH = 12


class _Refused(Unserializable, TypeError):
    """A `TypeError` too, as the serializer's own refusal is."""


class Dumper:
    def __init__(self) -> None:
        self._messages = MessageCache()

    def dump(self, serde: SerializerProtocol, channel: str, value: Any) -> Serialized:
        # Another serializer, or one with a hook of its own, must see every value.
        if type(serde) is JsonPlusSerializer and not serde._custom_unpack_ext_hook:
            field = self._messages.dump(serde, value) or _dump_for_stock(serde, channel, value)
        else:
            field = _dump_with(serde, channel, value)
        return field if field.is_plain else mark_secret_subclasses(field)


def _dump_for_stock(serde: JsonPlusSerializer, channel: str, value: Any) -> Serialized:
    if channel == layout.INTERRUPT and type(value) is tuple:
        value = list(value)  # the contract finds interrupts in a list
    if type(value) in _PLAIN_TYPES and (data := plain(value)):
        return Serialized(data, is_plain=True)
    is_error = channel == layout.ERROR and isinstance(value, BaseException)  # LangGraph wants text
    if is_error or layout.is_bookkeeping(channel) or isinstance(value, bytes | bytearray):
        return _dump_with(serde, channel, value)
    if serde.pickle_fallback and (dumped := _attempt(serde, value)) and dumped[0] != MSGPACK:
        return to_field(*dumped)
    try:
        return dump_exactly(value, (channel,))
    except Unserializable as refusal:
        if dumped := _attempt(serde, value):  # it nests more deeply than a snapshot may, for one
            return to_field(*dumped)
        raise _Refused(*refusal.args) from refusal.__cause__


def _attempt(serde: SerializerProtocol, value: Any) -> tuple[str, bytes] | None:
    try:
        return serde.dumps_typed(value)
    except (*_REFUSALS, AttributeError):  # pickle's error for a local class
        return None


def _dump_with(serde: SerializerProtocol, channel: str, value: Any) -> Serialized:
    try:
        return to_field(*serde.dumps_typed(value))
    except _REFUSALS as error:
        path: tuple[object, ...] = (channel,)
        while len(path) < _MAX_PATH and (part := _refused_part(serde, value)):
            path, value = (*path, part[0]), part[1]
        raise _Refused(
            f"the value at {path_text(path)!r} is a {type(value).__qualname__}, which"
            f" {type(serde).__name__} refuses"
        ) from error


def _refused_part(serde: SerializerProtocol, value: Any) -> tuple[Any, Any] | None:
    return next((pair for pair in _parts(value) if not _attempt(serde, pair[1])), None)


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping | BaseModel):
        return dict(value).items()
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return enumerate(value) if isinstance(value, list | tuple) else ()
