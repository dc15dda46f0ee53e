"""Tells which kind of class a class is, without importing the library that made it."""

import dataclasses
import sys
from enum import Enum
from functools import lru_cache
from typing import Any

from .._format.tags import Tag

_HEAP_TYPE = 1 << 9


def kind_of(cls: type) -> Tag | None:
    """The tag of its instances, for a class that is stored by name with no registration."""
    if is_model(cls):
        return Tag.PYDANTIC
    if issubclass(cls, Enum):
        return Tag.ENUM
    if issubclass(cls, BaseException):
        return Tag.EXCEPTION
    if is_named_tuple(cls):
        return Tag.NAMED_TUPLE
    if is_plain_dataclass(cls):
        return Tag.DATACLASS
    return Tag.ATTRS if is_plain_attrs(cls) else None


@lru_cache(maxsize=1024)
def is_plain_class(cls: type) -> bool:
    """Whether attributes are all the state that an instance has."""
    return not any(map(is_native_base, cls.__mro__))


def is_native_base(cls: type) -> bool:
    """Whether the class itself is written in C, and so may keep state outside its attributes."""
    has_native_new = "__new__" in vars(cls) and not isinstance(vars(cls)["__new__"], staticmethod)
    return cls is not object and (has_native_new or not cls.__flags__ & _HEAP_TYPE)


def is_plain_dataclass(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) and is_plain_class(cls)


def is_plain_attrs(cls: type) -> bool:
    return hasattr(cls, "__attrs_attrs__") and is_plain_class(cls)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_field_defaults")


def is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and pydantic.BaseModel in cls.__mro__[1:]


def is_data_class(cls: type) -> bool:
    return is_plain_dataclass(cls) or is_model(cls)


def unparametrized(cls: Any) -> Any:
    """`Box` for the pydantic model `Box[int]`. Any other class is returned as it is."""
    return (is_model(cls) and cls.__pydantic_generic_metadata__["origin"]) or cls
