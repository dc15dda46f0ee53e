"""Dataclasses, named tuples, enums and registered classes, taken apart and rebuilt."""

import dataclasses
from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from .._errors import InvalidInput, Unserializable
from .._format.tags import Tag
from .._limits import check_name
from .naming import Refusal, class_name, find_class, name_of
from .secret import Secret
from .tree import SCALARS, Tagged, expect, is_stored_by_value

T = TypeVar("T")

_HEAP_TYPE = 1 << 9


class _Registration(NamedTuple):
    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


_registered_classes: dict[type, _Registration] = {}
_registered_names: dict[str, _Registration] = {}


def register(
    cls: type[T],
    encode: Callable[[T], Any] | None = None,
    decode: Callable[[Any], T] | None = None,
    *,
    name: str | None = None,
) -> type[T]:
    """Make instances of exactly `cls` storable. Also works as a class decorator.

    `encode` returns any storable value and `decode` reverses it. Without them, an instance's
    attributes are stored. `name` is what the store calls the class; set it to survive a rename.
    """
    if not isinstance(cls, type):
        raise InvalidInput(f"register takes a class, not {type(cls).__name__}")
    if cls in SCALARS or cls in (list, dict, Secret):
        raise InvalidInput(f"{cls.__name__} is stored natively, so it cannot be registered")
    if name is not None:
        check_name(name, "registered name")
    if encode is None and decode is None and is_plain_class(cls):  # type: ignore[arg-type]
        encode, decode = attributes_of, lambda attributes: with_attributes(cls, attributes)
    if not callable(encode) or not callable(decode):
        raise InvalidInput(f"registering {cls.__qualname__} needs the functions encode and decode")
    registration = _Registration(name or name_of(cls), encode, decode)
    for other, earlier in list(_registered_classes.items()):
        if earlier.name == registration.name:  # its instances would come back as `cls`
            del _registered_classes[other]
    _registered_classes[cls] = _registered_names[registration.name] = registration
    return cls


def registered_lowering(cls: type) -> Callable[[Any], Tagged] | None:
    if cls not in _registered_classes:
        return None
    name, encode, _ = _registered_classes[cls]
    return lambda value: Tagged(Tag.REGISTERED, [name, encode(value)])


def class_lowering(cls: type) -> Callable[[Any], Tagged] | None:
    if issubclass(cls, Enum):
        lower: Callable[[str, Any], Tagged] = _lower_enum
    elif is_plain_dataclass(cls):
        lower = _lower_dataclass
    elif _is_named_tuple(cls):
        lower = _lower_named_tuple
    else:
        return None
    return partial(lower, class_name(cls))


def _lower_dataclass(name: str, value: Any) -> Tagged:
    return Tagged(Tag.DATACLASS, [name, attributes_of(value)])


def _lower_named_tuple(name: str, value: Any) -> Tagged:
    if getattr(value, "__dict__", None):
        raise Refusal(f"is a {type(value).__qualname__} with attributes besides its fields")
    return Tagged(Tag.NAMED_TUPLE, [name, dict(zip(value._fields, value, strict=True))])


def _lower_enum(name: str, member: Enum) -> Tagged:
    cls, by_value = type(member), is_stored_by_value(member)
    back = cls(member._value_) if by_value else cls.__members__.get(member._name_)
    if back is not member and back != member:
        raise Refusal(f"is a {cls.__qualname__} that is not one of its enum's members")
    return Tagged(Tag.ENUM, [name, member._value_] if by_value else [name, member._name_, True])


@lru_cache(maxsize=1024)
def is_plain_class(cls: type) -> bool:
    """Whether attributes are all the state that an instance has."""
    return all(
        base is object or (base.__flags__ & _HEAP_TYPE and not _has_native_new(base))
        for base in cls.__mro__
    )


def _has_native_new(cls: type) -> bool:
    return "__new__" in vars(cls) and not isinstance(vars(cls)["__new__"], staticmethod)


def attributes_of(value: Any) -> dict[str, Any]:
    attributes = dict(getattr(value, "__dict__", ()))
    attributes.pop("__orig_class__", None)  # typing's note that it was made as Box[int](...)
    for name in slots_of(type(value)):  # type: ignore[arg-type]
        if hasattr(value, name):
            attributes[name] = getattr(value, name)
    return attributes


@lru_cache(maxsize=1024)
def slots_of(cls: type) -> tuple[str, ...]:
    return tuple(
        name
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member).__name__ == "member_descriptor"
    )


def with_attributes(cls: type[T], attributes: dict[str, Any]) -> T:
    """An instance, made without running any code of its class."""
    value = object.__new__(cls)
    slots = slots_of(cls)  # type: ignore[arg-type]
    for name, attribute in attributes.items():
        if name in slots:
            object.__setattr__(value, name, attribute)
        elif hasattr(value, "__dict__"):
            value.__dict__[name] = attribute
        else:
            raise Unserializable(f"{cls.__qualname__} no longer has the stored field {name!r}")
    return value


def is_plain_dataclass(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) and is_plain_class(cls)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_field_defaults")


def _dataclass_defaults(cls: Any, stored: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """For fields that a contract dropped, or that the class has gained since."""
    for field in dataclasses.fields(cls):
        if field.name not in stored and field.init:
            if field.default is not dataclasses.MISSING:
                yield field.name, field.default
            elif field.default_factory is not dataclasses.MISSING:
                yield field.name, field.default_factory()


def _build_dataclass(payload: list[Any]) -> Any:
    name, fields = payload
    cls = find_class(name, is_plain_dataclass)
    if not expect(dict, fields).keys() >= cls.__dataclass_fields__.keys():
        fields.update(list(_dataclass_defaults(cls, fields)))
    return with_attributes(cls, fields)


def _build_named_tuple(payload: list[Any]) -> Any:
    name, fields = payload
    cls = find_class(name, _is_named_tuple)
    if lost := expect(dict, fields).keys() - set(cls._fields):
        raise Unserializable(f"{name!r} no longer has the stored fields {sorted(lost)}")
    return tuple.__new__(cls, [fields.get(f, cls._field_defaults.get(f)) for f in cls._fields])


def _build_enum(payload: list[Any]) -> Any:
    name, value, *is_name = payload
    cls = find_class(name, lambda cls: issubclass(cls, Enum))
    try:
        return cls.__members__[value] if is_name else cls(value)
    except (KeyError, ValueError):
        raise Unserializable(f"{name!r} no longer has the stored member") from None


def _build_registered(payload: list[Any]) -> Any:
    name, value = payload
    registration = _registered_names.get(name)
    if registration is None:
        raise Unserializable(f"the stored value needs {name!r}; pass it to casstore.register first")
    try:
        return registration.decode(value)
    except Exception as error:
        raise Unserializable(f"the decode function of {name!r} failed") from error


BUILDERS: dict[int, Callable[[Any], Any]] = {
    Tag.ENUM: _build_enum,
    Tag.NAMED_TUPLE: _build_named_tuple,
    Tag.DATACLASS: _build_dataclass,
    Tag.REGISTERED: _build_registered,
}
