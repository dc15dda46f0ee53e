"""Makes instances of a library's classes from their annotations, so that new ones are covered."""

import collections.abc
import dataclasses
import datetime
import decimal
import enum
import importlib
import inspect
import itertools
import pkgutil
import types
import typing
import uuid

import pydantic
import typing_extensions

_SCALARS = {
    str: "é",
    float: 0.5,
    bool: True,
    bytes: b"\x00\xff",
    type(None): None,
    decimal.Decimal: "0.10",
    datetime.datetime: "2026-03-01T12:00:00+01:00",
    datetime.date: "2026-03-01",
    datetime.timedelta: 90,
    uuid.UUID: str(uuid.UUID(int=7)),
}
_NUMBERS = itertools.count()  # rising, as an end must come after its start
_SEQUENCES = (list, tuple, set, frozenset, collections.abc.Sequence, collections.abc.Iterable)


def classes_in(package):
    """Its models and dataclasses, by name."""
    modules = [importlib.import_module(package)]
    for found in pkgutil.walk_packages(getattr(modules[0], "__path__", []), f"{package}."):
        modules.append(importlib.import_module(found.name))
    return {
        f"{cls.__module__}:{cls.__qualname__}": cls
        for module in modules
        for cls in vars(module).values()
        if isinstance(cls, type) and cls.__module__ == module.__name__ and _has_fields(cls)
        if not cls.__name__.startswith("_")
    }


def _has_fields(cls):
    is_data = issubclass(cls, pydantic.BaseModel) or dataclasses.is_dataclass(cls)
    return is_data and not inspect.isabstract(cls)


def data_for(hint, choice=0, depth=3):
    """What a server might send for it. `choice` picks among the members of each union."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hasattr(hint, "__value__"):
        return data_for(hint.__value__, choice, depth)
    if isinstance(hint, typing.TypeVar):
        return data_for(getattr(hint, "__default__", None), choice, depth)
    if dataclasses.is_dataclass(origin):
        given = dict(zip(origin.__parameters__, arguments, strict=True))
        fields = _hints(origin).items()
        return {name: data_for(given.get(f, f), choice, depth - 1) for name, f in fields}
    if origin in (typing.Literal, typing_extensions.Literal):
        return arguments[choice % len(arguments)]
    if origin in (typing.Union, types.UnionType):
        members = [member for member in arguments if member is not type(None)]
        return data_for(members[choice % len(members)], choice, depth)
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return data_for(arguments[0], choice, depth)
    if origin in _SEQUENCES:
        return [data_for(arguments[0], choice + n, depth - 1) for n in range(2 * (depth > 0))]
    if origin in (dict, collections.abc.Mapping):
        return {"k": data_for(arguments[1], choice, depth - 1)} if depth > 0 else {}
    if not isinstance(hint, type) or hint in (object, typing.Any):
        return {"any": [1, None]}
    if issubclass(hint, enum.Enum):
        return next(iter(hint)).value
    if hint is int:
        return next(_NUMBERS)
    if hint in _SCALARS:
        return _SCALARS[hint]
    fields = _hints(hint) if depth > -3 else {}
    return {name: data_for(field, choice, depth - 1) for name, field in fields.items()}


def required_data_for(cls):
    """Data for the fields that have no default."""
    parameters = inspect.signature(cls).parameters.values()
    required = {each.name for each in parameters if each.default is each.empty}
    return {name: value for name, value in data_for(cls).items() if name in required}


def _hints(cls):
    if issubclass(cls, pydantic.BaseModel):
        return {info.alias or name: info.annotation for name, info in cls.model_fields.items()}
    hints = typing_extensions.get_type_hints(cls)
    if dataclasses.is_dataclass(cls):
        return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}
    return hints
