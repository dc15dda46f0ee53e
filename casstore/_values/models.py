"""pydantic models, taken apart and rebuilt without running their validators."""

import operator
import sys
import types
import typing
from collections.abc import Callable
from enum import Enum
from functools import lru_cache, partial, reduce
from typing import Any

from .._errors import Unserializable
from .._format.tags import Tag
from .classes import is_plain_dataclass, slots_of
from .naming import Refusal, class_name, find_class, loaded_class
from .tree import Tagged, expect

# What a generic model may be parametrized with on restoring, besides data classes and enums.
_TYPES: dict[str, Any] = {
    "Any": Any,
    "Union": typing.Union,
    "|": types.UnionType,
    **{
        cls.__name__: cls
        for cls in (types.NoneType, bool, int, float, str, bytes, list, tuple, dict, set, frozenset)
    },
}


def is_data_class(cls: type) -> bool:
    return is_plain_dataclass(cls) or _is_model(cls)


def _is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and pydantic.BaseModel in cls.__mro__[1:]


def model_lowering(cls: Any) -> Callable[[Any], Tagged] | None:
    if not _is_model(cls):
        return None
    if any(not name.startswith("__pydantic_") for name in slots_of(cls)):
        raise Refusal(f"is a {cls.__qualname__}, a pydantic model with __slots__ of its own")
    return partial(_lower_model, class_name(cls), _recipe(cls))


def _lower_model(name: str, recipe: Any, model: Any) -> Tagged:
    fields, given = model.__dict__, model.__pydantic_fields_set__
    extra, private = model.__pydantic_extra__, model.__pydantic_private__
    if extra or private:
        fields = {**fields, **(extra or {}), **(private or {})}
        if len(fields) != len(model.__dict__) + len(extra or ()) + len(private or ()):
            raise Refusal("has an extra field with the name of another attribute")
    payload = [
        name,
        fields,
        None if given == fields.keys() else sorted(given),
        None if extra is None else list(extra),
        None if private is None else list(private),
    ]
    if recipe:
        payload.append(recipe)
    return Tagged(Tag.PYDANTIC, payload)


@lru_cache(maxsize=256)
def _recipe(cls: Any) -> Any:
    """How to make `Box[int]`, which a process that has imported `Box` may not have made yet."""
    try:
        return _spell(cls) if cls.__pydantic_generic_metadata__["origin"] else None
    except Refusal:
        return None


def _spell(hint: Any) -> Any:
    generic = getattr(hint, "__pydantic_generic_metadata__", {})
    if origin := generic.get("origin") or typing.get_origin(hint):
        arguments = generic.get("args") or typing.get_args(hint)
        return [_spell(part) for part in (origin, *arguments)]
    for name, known in _TYPES.items():
        if known is hint:
            return name
    if isinstance(hint, type) and _is_parameter(hint):
        return class_name(hint)
    raise Refusal("has a parameter with no stored form")


def _is_parameter(cls: type) -> bool:
    return is_data_class(cls) or issubclass(cls, Enum)


def _from_recipe(recipe: Any) -> Any:
    if type(recipe) is str:
        return _TYPES.get(recipe) or find_class(recipe, _is_parameter)
    origin, *arguments = map(_from_recipe, expect(list, recipe))
    if origin is types.UnionType:
        return reduce(operator.or_, arguments)
    if origin not in _TYPES.values() and not _is_model(origin):
        raise Unserializable("the stored value needs a generic class that does not exist yet")
    return origin[tuple(arguments)]


def _build_model(payload: list[Any]) -> Any:
    name, fields, given, extra, private, *recipe = payload
    if recipe and loaded_class(name) is None:
        cls = _from_recipe(recipe[0])
        if not _is_model(cls):
            raise ValueError("not a model")
    else:
        cls = find_class(name, _is_model)
    fields = expect(dict, fields)
    given = set(fields if given is None else expect(list, given))
    if extra is not None:
        extra = _take(fields, extra)
    if private is not None:
        private = _take(fields, private)
    if not fields.keys() >= cls.model_fields.keys():
        fields.update(_defaults(cls, fields))
    model = object.__new__(cls)
    object.__setattr__(model, "__dict__", fields)
    object.__setattr__(model, "__pydantic_fields_set__", given)
    # A RootModel has these as class attributes, and setting them would add them to its fields.
    if not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_extra__", extra)
    if private is not None or not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_private__", private)
    return model


def _take(fields: dict[str, Any], names: Any) -> dict[str, Any]:
    return {name: fields.pop(name) for name in expect(list, names) if name in fields}


def _defaults(cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """For fields that a contract dropped, or that the class has gained since."""
    # Since pydantic 2.10, a default may depend on the other fields.
    others = {"validated_data": stored} if hasattr(cls, "__pydantic_fields__") else {}
    return {
        name: field.get_default(call_default_factory=True, **others)
        for name, field in cls.model_fields.items()
        if name not in stored and not field.is_required()
    }


BUILDERS: dict[int, Callable[[Any], Any]] = {Tag.PYDANTIC: _build_model}
