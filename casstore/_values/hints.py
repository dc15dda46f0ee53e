"""Spells a type hint as plain data, and builds the hint again.

A spelling is a name, or a list of an origin and its arguments. What is not a type, such as a value
of a `Literal`, is a dict.
"""

import operator
import re
import types
import typing
from collections.abc import Callable
from enum import Enum
from functools import reduce
from typing import Any

from .._errors import Unserializable
from .classes import attributes_of, is_registered, with_attributes
from .kinds import is_model, is_plain_dataclass, kind_of
from .naming import Refusal, find_class, loaded_object, name_of, stored_name
from .tree import expect

# pydantic shows these as it does the classes that they stand for, so they are spelled apart.
_ABSTRACT_ALIASES = ("Sequence", "Mapping", "Iterable")
_BUILT_IN: dict[str, Any] = {
    "None": None,
    "...": ...,
    "|": types.UnionType,
    **{name: getattr(typing, name) for name in ("Any", "Union", "Literal", "Annotated")},
    **{name: getattr(typing, name) for name in _ABSTRACT_ALIASES},
    **{
        cls.__name__: cls
        for cls in (types.NoneType, bool, int, float, str, bytes, list, tuple, dict, set, frozenset)
    },
}
_BUILT_IN_NAMES = {id(hint): name for name, hint in _BUILT_IN.items()}
# These are spelled as the class that they stand for, but make another generic model than it does.
_TYPING_ALIASES = {
    typing.get_origin(getattr(typing, name)): name
    for name in ("List", "Tuple", "Dict", "Set", "FrozenSet", "Deque", "DefaultDict")
}
_NAMED_HINTS = ("TypeVar", "NewType", "TypeAliasType")
_PLAIN_VALUES = (types.NoneType, bool, int, float, str, bytes)
_CONSTRAINT_MODULES = ("annotated_types", "pydantic.types")

_VALUE_PACKAGES = {
    *("collections", "datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid", "zoneinfo")
}
_VALUE_MODULES = {"pydantic.networks", "pydantic.types"}
_VALUE_CLASSES = {
    *("builtins:bytearray", "builtins:complex", "builtins:object", "builtins:range"),
    *("types:SimpleNamespace", "casstore:Secret", "numpy:ndarray"),
    *("pandas:DataFrame", "pandas:Series", "pandas:Timestamp", "pandas:Timedelta"),
}


def is_value_class(cls: type) -> bool:
    """Whether stored bytes may name it as a type: a library might then run the class's code."""
    return (
        kind_of(cls) is not None
        or is_registered(cls)
        or cls.__module__.partition(".")[0] in _VALUE_PACKAGES
        or cls.__module__ in _VALUE_MODULES
        or name_of(cls) in _VALUE_CLASSES
        or "numpy:generic" in map(name_of, cls.__mro__)
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
        or (issubclass(cls, dict) and hasattr(cls, "__required_keys__"))
    )


def is_hint(value: Any) -> bool:
    is_from_typing = type(value).__module__ in ("typing", "typing_extensions")
    return is_from_typing or issubclass(type(value), (type, types.GenericAlias, types.UnionType))


def _is_named_hint(value: Any) -> bool:
    return is_hint(value) and type(value).__name__ in _NAMED_HINTS


def spell(hint: Any) -> Any:
    if name := _BUILT_IN_NAMES.get(id(hint)):
        return name
    is_class = issubclass(type(hint), type)
    generic = hint.__pydantic_generic_metadata__ if is_class and is_model(hint) else {}
    if origin := generic.get("origin") or typing.get_origin(hint):
        arguments = generic.get("args") or typing.get_args(hint)
        if type(hint).__module__ == "typing" and origin.__module__ == "collections.abc":
            origin = _BUILT_IN.get(origin.__name__, origin)
        count = _type_count(origin, arguments)
        return [*map(spell, (origin, *arguments[:count])), *map(_spell_value, arguments[count:])]
    if is_class:
        return stored_name(hint)
    if _is_named_hint(hint):
        return f"{hint.__module__}:{hint.__name__}".replace("__mp_main__:", "__main__:")
    if type(hint) is list:  # the parameters of a Callable
        return ["[]", *map(spell, hint)]
    return _spell_text(hint)


def _type_count(origin: Any, arguments: Any) -> int:
    """How many of the arguments are types. The others are values."""
    return 0 if origin is typing.Literal else 1 if origin is typing.Annotated else len(arguments)


def _spell_value(value: Any) -> dict[str, Any]:
    if type(value) in _PLAIN_VALUES:
        return {"value": value}
    if isinstance(value, Enum):
        return {"class": stored_name(type(value)), "member": value._name_}
    if _is_constraint(type(value)):
        fields = attributes_of(value)
        if all(type(field) in _PLAIN_VALUES for field in fields.values()):
            return {"class": stored_name(type(value)), "fields": fields}
    return _spell_text(value)


def _spell_text(value: Any) -> dict[str, Any]:
    """Enough to tell hints apart, but not to build one."""
    text = re.sub(r"(<function [\w.]+) at 0x\w+", r"\1", repr(value))
    if " at 0x" in text:
        raise Refusal(f"is a type hint with a part that has no name, a {type(value).__qualname__}")
    return {"text": text}


def _is_constraint(cls: type) -> bool:
    return cls.__module__ in _CONSTRAINT_MODULES and is_plain_dataclass(cls)


def build(spelling: Any, shown: str) -> Any:
    """`shown` is how pydantic shows the hint, which tells `List[int]` from `list[int]`."""
    if type(spelling) is str:
        return _BUILT_IN[spelling] if spelling in _BUILT_IN else _find(spelling)
    if type(spelling) is dict:  # never a value here: typing would evaluate a str
        raise Unserializable("the stored type hint cannot be rebuilt")
    origin, *parts = expect(list, spelling)
    origin = build(origin, shown)
    count = _type_count(origin, parts)
    arguments = (*(build(part, shown) for part in parts[:count]), *map(_build_value, parts[count:]))
    if origin is types.UnionType:
        return reduce(operator.or_, arguments)
    if (alias := _TYPING_ALIASES.get(origin)) and re.search(rf"\b{alias}\b", shown):
        return getattr(typing, alias)[arguments] if arguments else getattr(typing, alias)
    if not isinstance(origin, type) or is_model(origin) or spelling[0] == "Annotated":
        return origin[arguments]
    if issubclass(origin, typing.Generic):
        return subscript(origin, arguments)
    return types.GenericAlias(origin, arguments)


def subscript(generic: type, arguments: tuple[Any, ...]) -> Any:
    """`generic[arguments]`, without running the class's own code."""
    return vars(typing.Generic)["__class_getitem__"].__get__(None, generic)(arguments)


def _find(name: str) -> Any:
    try:
        return find_class(name, is_value_class)
    except Unserializable:
        if _is_named_hint(found := loaded_object(name)):
            return found
        raise


def _build_value(spelling: Any) -> Any:
    if "member" in expect(dict, spelling):
        return find_class(spelling["class"], lambda cls: issubclass(cls, Enum))[spelling["member"]]
    if "fields" in spelling:
        return with_attributes(find_class(spelling["class"], _is_constraint), spelling["fields"])
    return spelling["value"]


def renamed(spelling: Any, rename: Callable[[str], str]) -> Any:
    """The same spelling with each name replaced, and with one form for every union."""
    if type(spelling) is str:
        return rename(spelling) if ":" in spelling else spelling.replace("|", "Union")
    if type(spelling) is dict:
        return spelling | {"class": rename(spelling["class"])} if "class" in spelling else spelling
    return [renamed(part, rename) for part in expect(list, spelling)]


def show(spelling: Any) -> str:
    """Much as the source code has it."""
    if type(spelling) is str:
        return spelling.rpartition(":")[2]
    if type(spelling) is dict:
        if "class" not in spelling:
            return str(spelling["text"]) if "text" in spelling else repr(spelling["value"])
        if "member" in spelling:
            return f"{show(spelling['class'])}.{spelling['member']}"
        fields = (f"{name}={value!r}" for name, value in spelling.get("fields", {}).items())
        return f"{show(spelling['class'])}({', '.join(fields)})"
    origin, *arguments = map(show, expect(list, spelling))
    if origin == "|":
        return " | ".join(arguments).replace("NoneType", "None")
    return f"{origin.removesuffix('[]')}[{', '.join(arguments)}]"
