"""Instances as their attributes, and `register` for the classes that need more."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from .._errors import InvalidInput, Unserializable
from .._format.tags import Tag
from .._limits import check_name
from .fields import fields_of
from .kinds import is_model, is_plain_class, kind_of
from .naming import add_old_name, are_one_class, loaded_class, name_of
from .secret import Secret
from .tree import SCALARS, Tagged, expect

T = TypeVar("T")


class Registration(NamedTuple):
    cls: type
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


_registered_classes: "WeakKeyDictionary[type, str]" = WeakKeyDictionary()
_registered_names: dict[str, Registration] = {}


def register(
    cls: type[T],
    encode: Callable[[T], Any] | None = None,
    decode: Callable[[Any], T] | None = None,
    *,
    name: str | None = None,
) -> type[T]:
    """Make instances of exactly `cls` storable, in this process. Also works as a class decorator.

    `encode` returns any storable value and `decode` reverses it. Without them, an instance's
    attributes are stored. `name` is what the store calls the class; set it to survive a rename.

    With or without `register`, a class may change between a save and a restore:

    - A new field takes its default. Without one it is unset, or `None` in a named tuple.
    - A lost field stays as an attribute. A named tuple, or a class with only slots, raises
      `Unserializable`.
    - A class that has moved needs `name="old.module:Plan"`, once for each old name, unless the old
      module is loaded and still imports it.
    - A class that was defined again, as in a notebook, restores as its latest definition.
    - A class from `__main__` is found in that file as a module, and the reverse, if only one loaded
      class fits. One that a function defines is found once that function has run.
    - A generic model such as `Box[date]` is made again from its parameters. If one of them is
      missing or holds code, the value comes back as an equal, plain `Box`.
    """
    if not isinstance(cls, type):
        raise InvalidInput(f"register takes a class, not {type(cls).__name__}")
    if cls in SCALARS or cls in (list, dict, Secret):
        raise InvalidInput(f"{cls.__name__} is stored natively, so it cannot be registered")
    if name is not None:
        check_name(name, "registered name")
    has_functions = encode is not None or decode is not None
    is_plain = is_plain_class(cls)  # type: ignore[arg-type]
    is_native = not has_functions and kind_of(cls) is not None and _is_class_name(name or "")
    name = name or name_of(cls)
    if is_plain and not has_functions:
        encode, decode = attributes_of, partial(from_attributes, cls)
    if callable(encode) and callable(decode):
        _add(name, Registration(cls, encode, decode))
    elif not is_native:
        raise InvalidInput(f"registering {cls.__qualname__} needs the functions encode and decode")
    if is_native and name != name_of(cls):
        _registered_classes.pop(cls, None)  # what is stored as registered can still be read
        add_old_name(cls, name)
    return cls


def _is_class_name(name: str) -> bool:
    module, _, qualname = name.partition(":")
    return bool(module and qualname)


def _add(name: str, registration: Registration) -> None:
    cls = registration.cls
    for other, earlier in list(_registered_classes.items()):
        if earlier == name and not (name_of(other) == name_of(cls) and are_one_class(other, cls)):
            del _registered_classes[other]  # its instances would come back as `cls`
    _registered_names[name], _registered_classes[cls] = registration, name


def is_registered(cls: type) -> bool:
    return cls in _registered_classes


def registered_lowering(cls: type) -> Callable[[Any], Tagged] | None:
    if (name := _registered_classes.get(cls)) is None:
        return None
    encode = _registered_names[name].encode
    return lambda value: Tagged(Tag.REGISTERED, [name, encode(value)])


def registration_of(name: str) -> Registration | None:
    if expect(str, name) not in _registered_names and (cls := loaded_class(name)) is not None:
        name = name_of(cls)  # its module may have another name here
    return _registered_names.get(name)


def attributes_of(value: Any, read: Callable[[Any, str], Any] = getattr) -> dict[str, Any]:
    attributes = dict(getattr(value, "__dict__", ()))
    attributes.pop("__orig_class__", None)  # typing's note that it was made as Box[int](...)
    for name in slots_of(type(value)):  # type: ignore[arg-type]
        with suppress(AttributeError):
            attributes[name] = read(value, name)
    return attributes


def held_attributes(value: Any) -> dict[str, Any]:
    """Leaves an empty slot alone, which the class's `__getattr__` might fill."""
    return attributes_of(value, object.__getattribute__)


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
    set_attributes(value, attributes)
    return value


def set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    cls: type = type(value)
    slots = slots_of(cls)
    for name, attribute in attributes.items():
        if name in slots:
            object.__setattr__(value, name, attribute)
        elif hasattr(value, "__dict__"):
            value.__dict__[name] = attribute
        else:
            raise Unserializable(f"{cls.__qualname__} no longer has the stored field {name!r}")


def add_defaults(value: Any) -> None:
    """For fields that a contract dropped, or that the class has gained since."""
    cls: Any = type(value)
    held = held_attributes(value)
    private = held.get("__pydantic_private__") or {}
    if is_model(cls) and cls.__private_attributes__:
        object.__setattr__(value, "__pydantic_private__", private)
    for name, field in fields_of(cls).items():
        if field.default is None or field.is_on_class or name in held or name in private:
            continue
        if field.is_private:
            private[name] = field.default(value)
        else:
            set_attributes(value, {name: field.default(value)})


def from_attributes(cls: type, attributes: dict[str, Any]) -> Any:
    value: Any = with_attributes(cls, attributes)
    if not attributes.keys() >= fields_of(cls).keys():
        add_defaults(value)
    return value


def _build_registered(payload: list[Any]) -> Any:
    name, value = payload
    if (registration := registration_of(name)) is None:
        raise Unserializable(
            f"the stored value needs {name!r}; pass it to casstore.register first,"
            f' with name="{name}" if it moved'
        )
    try:
        return registration.decode(value)
    except Exception as error:
        raise Unserializable(f"the decode function of {name!r} failed") from error


BUILDERS: dict[int, Callable[[Any], Any]] = {Tag.REGISTERED: _build_registered}
