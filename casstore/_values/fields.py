"""The fields that a class declares, in one form for dataclasses, attrs, pydantic and tuples."""

import copy
import dataclasses
import sys
from collections.abc import Callable
from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any, NamedTuple

from .kinds import is_model, is_named_tuple

ATTRS_HASH = "_attrs_cached_hash"


class Field(NamedTuple):
    default: Callable[[Any], Any] | None  # takes the instance that lacks the field
    reads_instance: bool = False  # if not, the default may be given None
    is_cache: bool = False  # probably: the declaration keeps it out of sight or out of ==
    is_private: bool = False  # pydantic keeps these apart from the other attributes
    is_on_class: bool = False  # instances read the default from the class, and hold no copy


@lru_cache(maxsize=1024)
def fields_of(cls: Any) -> dict[str, Field]:
    if is_model(cls):
        private = cls.__private_attributes__
        return {name: _pydantic_field(info) for name, info in cls.model_fields.items()} | {
            name: _pydantic_field(info)._replace(is_cache=True, is_private=True)
            for name, info in private.items()
        }
    if is_named_tuple(cls):
        defaults = cls._field_defaults
        return {f: Field(_constant(defaults[f]) if f in defaults else None) for f in cls._fields}
    if dataclasses.is_dataclass(cls):
        return {field.name: _dataclass_field(cls, field) for field in dataclasses.fields(cls)}
    return {field.name: _attrs_field(field) for field in getattr(cls, "__attrs_attrs__", ())}


@lru_cache(maxsize=1024)
def cached_names(cls: Any) -> frozenset[str]:
    """The attributes that hold the result of a `cached_property`, or attrs' cached hash."""
    names = {ATTRS_HASH}
    for base in cls.__mro__:
        # In a class with slots, attrs replaces each cached property with a slot.
        is_attrs = "__attrs_attrs__" in vars(base)
        kinds = (cached_property, MemberDescriptorType) if is_attrs else cached_property
        names |= {name for name, member in vars(base).items() if issubclass(type(member), kinds)}
    return frozenset(names - fields_of(cls).keys())


def _constant(value: Any) -> Callable[[Any], Any]:
    return lambda _: value


def _pydantic_field(info: Any) -> Field:
    if getattr(info, "default_factory_takes_validated_data", False):
        return Field(lambda model: info.default_factory(vars(model)), reads_instance=True)
    if info.default_factory is not None:
        return Field(lambda _: info.default_factory())
    if info.default is sys.modules["pydantic_core"].PydanticUndefined:
        return Field(None)
    if type(info.default).__hash__ is None:  # it is mutable, so each model gets a copy
        return Field(lambda _: copy.deepcopy(info.default))
    return Field(_constant(info.default))


def _dataclass_field(cls: Any, field: Any) -> Field:
    if type(field.default).__module__ == "pydantic.fields":
        found = _pydantic_field(field.default)
    elif field.default is not dataclasses.MISSING:
        is_set_by_init = field.init and _has_generated_init(cls)
        is_on_class = not is_set_by_init and getattr(cls, field.name, cls) is field.default
        found = Field(_constant(field.default), is_on_class=is_on_class)
    elif field.default_factory is not dataclasses.MISSING:
        found = Field(lambda _: field.default_factory())
    else:
        found = Field(None)
    return found._replace(is_cache=not field.compare or _is_hidden(field))


def _has_generated_init(cls: Any) -> bool:
    """Only a generated `__init__` is known to give each instance a copy of each default."""
    code = getattr(cls.__init__, "__code__", None)
    is_pydantic = hasattr(cls, "__pydantic_fields__")
    return is_pydantic or (code is not None and code.co_filename == "<string>")


def _attrs_field(field: Any) -> Field:
    attr, given, convert = sys.modules["attr"], field.default, field.converter
    is_factory = isinstance(given, attr.Factory)
    factory_reads, converter_reads = (getattr(f, "takes_self", False) for f in (given, convert))

    def default(instance: Any) -> Any:
        value = given.factory(*[instance] * factory_reads) if is_factory else given
        if hasattr(convert, "takes_field"):
            more = [instance] * converter_reads + [field] * convert.takes_field
            return convert.converter(value, *more)
        return convert(value) if convert else value

    return Field(
        None if given is attr.NOTHING else default,
        reads_instance=factory_reads or converter_reads,
        is_cache=not field.eq or _is_hidden(field),
    )


def _is_hidden(field: Any) -> bool:
    return not field.init and field.name.startswith("_")
