"""Dataclasses, attrs classes, named tuples and enums, taken apart and rebuilt."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any

from .._errors import Unserializable
from .._format.tags import Tag
from .classes import attributes_of, from_attributes, held_attributes
from .fields import ATTRS_HASH
from .kinds import is_named_tuple, is_plain_attrs, is_plain_dataclass, kind_of
from .naming import Refusal, class_name, find_class, named_class
from .tree import Tagged, expect, is_stored_by_value


def object_lowering(cls: type) -> Callable[[Any], Tagged] | None:
    lower = _LOWERINGS.get(kind_of(cls))
    return lower and partial(lower, class_name(cls))


def _lower_dataclass(name: str, value: Any) -> Tagged:
    return Tagged(Tag.DATACLASS, [name, attributes_of(value)])


def _lower_attrs(name: str, value: Any) -> Tagged:
    attributes = held_attributes(value)
    attributes.pop(ATTRS_HASH, None)  # the hash of a str differs between processes
    return Tagged(Tag.ATTRS, [name, attributes])


def _lower_named_tuple(name: str, value: Any) -> Tagged:
    if getattr(value, "__dict__", None):
        raise Refusal(f"is a {type(value).__qualname__} with attributes besides its fields")
    return Tagged(Tag.NAMED_TUPLE, [name, dict(zip(value._fields, value, strict=True))])


def _lower_enum(name: str, member: Enum) -> Tagged:
    cls, by_value = type(member), is_stored_by_value(member)
    stored = [member._value_] if by_value else [member._name_, True]
    back = _member(cls, *stored)
    is_lost = _member(named_class(name) or cls, *stored) is None  # to a later definition
    if is_lost or (back is not member and back != member):
        raise Refusal(f"is a {cls.__qualname__} that is not one of its enum's members")
    return Tagged(Tag.ENUM, [name, *stored])


def _member(cls: Any, value: Any, *is_name: Any) -> Any:
    try:
        return cls.__members__[value] if is_name else cls(value)
    except (KeyError, ValueError):
        return None


def _build_dataclass(payload: list[Any]) -> Any:
    name, fields = payload
    return from_attributes(find_class(name, is_plain_dataclass), expect(dict, fields))


def _build_attrs(payload: list[Any]) -> Any:
    name, fields = payload
    cls = find_class(name, is_plain_attrs)
    if hasattr(cls.__hash__, "__code__") and ATTRS_HASH in cls.__hash__.__code__.co_names:
        expect(dict, fields)[ATTRS_HASH] = None
    return from_attributes(cls, expect(dict, fields))


def _build_named_tuple(payload: list[Any]) -> Any:
    name, fields = payload
    cls = find_class(name, is_named_tuple)
    if lost := expect(dict, fields).keys() - set(cls._fields):
        raise Unserializable(f"{name!r} no longer has the stored fields {sorted(lost)}")
    return tuple.__new__(cls, [fields.get(f, cls._field_defaults.get(f)) for f in cls._fields])


def _is_enum(cls: type) -> bool:
    return issubclass(cls, Enum)


def _build_enum(payload: list[Any]) -> Any:
    name, *stored = payload
    if (member := _member(find_class(name, _is_enum), *stored)) is None:
        raise Unserializable(f"{name!r} no longer has the stored member")
    return member


_LOWERINGS: dict[Tag | None, Callable[[str, Any], Tagged]] = {
    Tag.ENUM: _lower_enum,
    Tag.NAMED_TUPLE: _lower_named_tuple,
    Tag.DATACLASS: _lower_dataclass,
    Tag.ATTRS: _lower_attrs,
}

BUILDERS: dict[int, Callable[[Any], Any]] = {
    Tag.ENUM: _build_enum,
    Tag.NAMED_TUPLE: _build_named_tuple,
    Tag.DATACLASS: _build_dataclass,
    Tag.ATTRS: _build_attrs,
}
