"""Users' own classes: naming them, finding them again, and taking instances apart.

Stored bytes never cause an import. A name resolves only to a class that the process already has,
and only if that class is of the kind that the bytes claim.
"""

import dataclasses
import sys
import weakref
from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from .._errors import InvalidInput, Unserializable
from .._format.tags import Tag
from .tree import Tagged

T = TypeVar("T")

_HEAP_TYPE = 1 << 9


class Refusal(Exception):
    """A value that cannot be stored. The encoder adds its path."""


class _Registration(NamedTuple):
    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


_registered_classes: dict[type, _Registration] = {}
_registered_names: dict[str, _Registration] = {}

# Classes that their module does not name, such as those defined inside a function.
_local_classes: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()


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
    if encode is None and decode is None and is_plain_class(cls):  # type: ignore[arg-type]
        encode, decode = attributes_of, lambda attributes: with_attributes(cls, attributes)
    if encode is None or decode is None:
        raise InvalidInput(f"registering {cls.__qualname__} needs both encode and decode")
    registration = _Registration(name or _name(cls), encode, decode)
    _registered_classes[cls] = _registered_names[registration.name] = registration
    return cls


def lower_registered(value: Any) -> Tagged | None:
    registration = _registered_classes.get(type(value))
    if registration is None:
        return None
    return Tagged(Tag.REGISTERED, [registration.name, registration.encode(value)])


def lower_instance(value: Any) -> Tagged | None:
    cls = type(value)
    if isinstance(value, Enum):
        return Tagged(Tag.ENUM, [class_name(cls), value.value])
    if _is_model(cls):
        return _lower_model(value)
    if _is_dataclass(cls):
        return Tagged(Tag.DATACLASS, [class_name(cls), attributes_of(value)])
    if _is_named_tuple(cls) and not getattr(value, "__dict__", None):
        return Tagged(
            Tag.NAMED_TUPLE, [class_name(cls), dict(zip(cls._fields, value, strict=True))]
        )
    return None


def class_name(cls: type) -> str:
    name = _name(cls)
    found = _in_modules(name)
    if found is None:
        _local_classes[name] = cls
    elif found is not cls:
        raise Refusal(f"is an instance of an older definition of {name}")
    return name


def find_class(name: str, is_right_kind: Callable[[type], bool]) -> Any:
    found = _in_modules(name) or _local_classes.get(name) or _among_subclasses(name)
    if found is None:
        raise Unserializable(
            f"the stored value needs the class {name!r}; import its module before restoring"
        )
    if not is_right_kind(found):
        raise Unserializable(f"{name!r} is not the kind of class that the value was saved from")
    return found


def _name(cls: type) -> str:
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}:{cls.__qualname__}"


def _in_modules(name: str) -> type | None:
    module, _, qualname = name.partition(":")
    found: object = sys.modules.get(module)
    for part in qualname.split("."):
        # Not getattr: a module's __getattr__ can import.
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _among_subclasses(name: str) -> type | None:
    qualname = name.partition(":")[2]
    pending, seen, found = [object], set(), None
    while pending:
        for cls in type.__subclasses__(pending.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                pending.append(cls)
                if cls.__qualname__ == qualname and _name(cls) == name:
                    found = _local_classes[name] = cls
    return found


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
    for name in _slots(type(value)):  # type: ignore[arg-type]
        if hasattr(value, name):
            attributes[name] = getattr(value, name)
    return attributes


@lru_cache(maxsize=1024)
def _slots(cls: type) -> tuple[str, ...]:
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
    slots = _slots(cls)  # type: ignore[arg-type]
    for name, attribute in attributes.items():
        if name in slots:
            object.__setattr__(value, name, attribute)
        elif hasattr(value, "__dict__"):
            value.__dict__[name] = attribute
        else:
            raise Unserializable(f"{cls.__qualname__} no longer has the stored field {name!r}")
    return value


def _is_dataclass(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) and is_plain_class(cls)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_field_defaults")


def _is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and pydantic.BaseModel in cls.__mro__


def _lower_model(model: Any) -> Tagged:
    fields, given = model.__dict__, model.__pydantic_fields_set__
    extra, private = model.__pydantic_extra__, model.__pydantic_private__
    if extra or private:
        fields = {**fields, **(extra or {}), **(private or {})}
        if len(fields) != len(model.__dict__) + len(extra or ()) + len(private or ()):
            raise Refusal("has an extra field with the name of another attribute")
    return Tagged(
        Tag.PYDANTIC,
        [
            class_name(type(model)),
            fields,
            None if given == fields.keys() else sorted(given),
            None if extra is None else list(extra),
            None if private is None else list(private),
        ],
    )


def _build_model(payload: list[Any]) -> Any:
    name, fields, given, extra, private = payload
    cls = find_class(name, _is_model)
    given = set(fields if given is None else given)
    extra, private = (
        None if names is None else {key: fields.pop(key) for key in names if key in fields}
        for names in (extra, private)
    )
    if not fields.keys() >= cls.__pydantic_fields__.keys():
        fields.update(_model_defaults(cls, fields))
    model = object.__new__(cls)
    object.__setattr__(model, "__dict__", fields)
    object.__setattr__(model, "__pydantic_fields_set__", given)
    object.__setattr__(model, "__pydantic_extra__", extra)
    object.__setattr__(model, "__pydantic_private__", private)
    return model


# A field that a contract dropped, or that the class has gained since, takes its default.


def _model_defaults(cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
    return {
        name: field.get_default(call_default_factory=True, validated_data=stored)
        for name, field in cls.__pydantic_fields__.items()
        if name not in stored and not field.is_required()
    }


def _dataclass_defaults(cls: Any, stored: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(cls):
        if field.name not in stored and field.init:
            if field.default is not dataclasses.MISSING:
                yield field.name, field.default
            elif field.default_factory is not dataclasses.MISSING:
                yield field.name, field.default_factory()


def _build_dataclass(payload: list[Any]) -> Any:
    name, fields = payload
    cls = find_class(name, _is_dataclass)
    if not fields.keys() >= cls.__dataclass_fields__.keys():
        fields.update(list(_dataclass_defaults(cls, fields)))
    return with_attributes(cls, fields)


def _build_named_tuple(payload: list[Any]) -> Any:
    name, fields = payload
    cls = find_class(name, _is_named_tuple)
    if lost := fields.keys() - set(cls._fields):
        raise Unserializable(f"{name!r} no longer has the stored fields {sorted(lost)}")
    return tuple.__new__(cls, [fields.get(f, cls._field_defaults.get(f)) for f in cls._fields])


def _build_enum(payload: list[Any]) -> Any:
    name, value = payload
    cls = find_class(name, lambda cls: issubclass(cls, Enum))
    try:
        return cls(value)
    except ValueError:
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
    Tag.PYDANTIC: _build_model,
    Tag.REGISTERED: _build_registered,
}


def is_data_class(cls: type) -> bool:
    return _is_dataclass(cls) or _is_model(cls)
