"""Classes and type hints as values: a request names the type of the answer that it expects.

The framework may make an instance of such a type, so stored bytes can name only classes of data.
"""

import importlib
import operator
import types
import typing
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any

from .. import Unserializable
from .._adapter import (
    Refusal,
    Tag,
    Tagged,
    class_name,
    expect,
    find_class,
    is_value_class,
    model_class,
    name_of,
    subscript,
)

_IMPORTABLE = ("agent_framework", "agent_framework_orchestrations")
_CONSTANTS: dict[str, Any] = {
    "...": ...,
    **{
        name_of(cls): cls
        for cls in (
            *(bool, int, float, complex, str, bytes, list, tuple, dict, set, frozenset),
            *(object, types.NoneType, typing.cast(type, Any)),
        )
    },
}
_TYPING_FORMS = {
    f"typing.{name}": getattr(typing, name)
    for name in (
        *("Union", "Literal", "List", "Dict", "Tuple", "Set", "FrozenSet"),
        *("Sequence", "Mapping", "Iterable"),
    )
}


def is_framework_class(cls: type) -> bool:
    package = cls.__module__.partition(".")[0]
    return package == "agent_framework" or package.startswith("agent_framework_")


@lru_cache(maxsize=1024)
def import_if_framework(name: str) -> None:
    """Even if `sys.modules` has it: another thread may be half-way through the import."""
    module = expect(str, name).partition(":")[0]
    if (package := module.partition(".")[0]) in _IMPORTABLE:
        if "__main__" in module:
            raise Unserializable(f"{name!r} is not a class of the framework")
        with suppress(ImportError):  # the search for the class then says what is missing
            importlib.import_module(package)  # first, or two threads' imports can deadlock
            importlib.import_module(module)


def lower_type(value: Any) -> Tagged | None:
    """A name, or a hint's form, origin, arguments and text. Those lower in their turn."""
    for name, constant in (_CONSTANTS | _TYPING_FORMS).items():
        if value is constant:
            return Tagged(Tag.CLASS, name)
    if isinstance(value, type):
        if not _is_data(value):
            raise Refusal(f"is the class {name_of(value)}; casstore.register it to store it")
        return Tagged(Tag.CLASS, class_name(value))
    origin, arguments = typing.get_origin(value), list(typing.get_args(value))
    if origin is None:
        return None
    text = repr(value)
    if isinstance(value, types.UnionType):
        form, origin = "|", None
    elif isinstance(value, types.GenericAlias):
        form = "alias"
    elif isinstance(origin, type) and issubclass(origin, typing.Generic):
        form = "generic"
    else:
        form, origin = text.partition("[")[0].replace("typing.Optional", "typing.Union"), None
        if form not in _TYPING_FORMS:
            raise Refusal(f"is a type hint of the unsupported form {form}")
    return Tagged(Tag.CLASS, [form, origin, arguments, text])


def build_type(payload: Any) -> Any:
    if type(payload) is str:
        if (known := (_CONSTANTS | _TYPING_FORMS).get(payload)) is not None:
            return known
        import_if_framework(payload)
        return model_class(payload) if payload.endswith("]") else find_class(payload, _is_data)
    form, origin, listed, _text = expect(list, payload)
    arguments = tuple(expect(list, listed))
    if form == "|":
        return reduce(operator.or_, arguments)
    if form == "alias":
        return types.GenericAlias(origin, arguments)
    if form == "generic":
        return subscript(origin, arguments)
    return _TYPING_FORMS[form][arguments]


def _is_data(cls: type) -> bool:
    return is_framework_class(cls) or is_value_class(cls)
