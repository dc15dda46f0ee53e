"""pydantic models, taken apart and rebuilt without running their validators."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .._errors import Corrupt, Unserializable
from .._format.tags import Tag
from . import hints
from .classes import add_defaults, slots_of
from .fields import fields_of
from .kinds import is_model, unparametrized
from .naming import Refusal, class_name, find_class, found_classes, name_of, stored_name
from .tree import Tagged, expect


def model_lowering(cls: Any) -> Callable[[Any], Tagged] | None:
    if not is_model(cls):
        return None
    if any(not name.startswith("__pydantic_") for name in slots_of(cls)):
        raise Refusal(f"is a {cls.__qualname__}, a pydantic model with __slots__ of its own")
    origin = unparametrized(cls)
    name = class_name(origin)
    if origin is cls:
        return partial(_lower_model, name, None)
    return partial(_lower_model, stored_name(cls).replace(name_of(origin), name, 1), _recipe(cls))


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


def _recipe(cls: Any) -> Any:
    """How to make `Box[int]`, which a process that has imported `Box` may not have made yet."""
    try:
        return hints.spell(cls)
    except Refusal:
        return [stored_name(unparametrized(cls)), {"text": "?"}]


def model_class(name: str, recipe: Any = None) -> Any:
    if recipe is None and "[" not in expect(str, name):
        return find_class(name, is_model)
    known, key = found_classes.get({}), (expect(str, name), repr(recipe))
    if key not in known:
        known[key] = _generic_class(name, recipe)
    return known[key]


def _generic_class(name: str, recipe: Any) -> Any:
    """By its recipe, else the loaded class of that name, else the model without parameters."""
    built = None
    if recipe is not None:
        try:
            built = hints.build(recipe, name)
        except Corrupt:
            raise
        except Exception:  # a parameter is missing, or pydantic rejects it
            pass
        else:
            if not (isinstance(built, type) and is_model(built)):
                raise ValueError("not a model")
            if built.__qualname__ == name.partition(":")[2]:
                return built
    with suppress(Unserializable):
        loaded = find_class(name, is_model)
        if built is None or _recipe(loaded) == recipe:  # a few hints share one spelling
            return loaded
    return built or find_class(recipe[0] if recipe else name.partition("[")[0], is_model)


def _build_model(payload: list[Any]) -> Any:
    name, fields, given, extra, private, *recipe = payload
    cls = model_class(name, *recipe)
    fields = expect(dict, fields)
    given = set(fields if given is None else expect(list, given))
    declared = fields_of(cls)
    if extra:  # one that the class has declared since, as a newer SDK does, stays with the fields
        extra = _take(fields, [key for key in expect(list, extra) if key not in declared])
    elif extra is not None or cls.model_config.get("extra") == "allow":
        extra = {}
    if private is not None:
        private = _take(fields, private)
    model = object.__new__(cls)
    object.__setattr__(model, "__dict__", fields)
    object.__setattr__(model, "__pydantic_fields_set__", given)
    # A RootModel has these as class attributes, and setting them would add them to its fields.
    if not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_extra__", extra)
    if private is not None or not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_private__", private)
    if not fields.keys() >= declared.keys():
        add_defaults(model)
    return model


def _take(fields: dict[str, Any], names: Any) -> dict[str, Any]:
    return {name: fields.pop(name) for name in expect(list, names) if name in fields}


BUILDERS: dict[int, Callable[[Any], Any]] = {Tag.PYDANTIC: _build_model}
