"""Stores an exception, and rebuilds it without running any code of its class."""

from contextlib import suppress
from typing import Any

from .._errors import Error, NotApplied, Unserializable
from .._values.classes import attributes_of
from .._values.naming import Refusal, class_name, find_class
from .identity import is_storable


def causes(error: BaseException) -> list[tuple[BaseException, bool]]:
    """`error` and those behind it, each with whether it is known to have led to `error`."""
    found, pending = {}, [(error, True)]
    while pending:
        current, is_certain = pending.pop()
        if id(current) not in found:
            found[id(current)] = current, is_certain
            if current.__context__ is not None:
                pending.append((current.__context__, False))
            if current.__cause__ is not None:
                pending.append((current.__cause__, is_certain))
            if isinstance(current, BaseExceptionGroup):
                pending += [(member, is_certain) for member in current.exceptions]
    return list(found.values())


def is_our_own(error: BaseException) -> bool:
    """Such an error says something about the store, and nothing about the call."""
    return any(
        isinstance(cause, Error) and not isinstance(cause, NotApplied)
        for cause, is_certain in causes(error)
        if is_certain
    )


def describe(error: Exception) -> tuple[list[str], dict[str, Any], bool]:
    """The names of its classes, its data, and whether its own class can be rebuilt from them."""
    names = []
    for cls in type(error).__mro__:
        if issubclass(cls, Exception):
            with suppress(Refusal):
                names.append(class_name(cls))
    # For an OSError, these include the file's name, which `args` does not.
    args = _built_in_base(type(error)).__reduce__(error)[1]
    data = {name: value for name, value in attributes_of(error).items() if is_storable(value)}
    data["args"] = [arg if is_storable(arg) else _text(arg) for arg in args]
    return names, data, type(rebuild(names, data)) is type(error)


def rebuild(names: list[str], data: dict[str, Any] | None) -> Exception:
    """An `except` clause can name only a class that is loaded, so the nearest such base serves."""
    data = dict(data or {})
    args = data.pop("args", ["(the contract dropped this error's details)"])
    for name in names:
        with suppress(Unserializable, TypeError, ValueError, AttributeError):
            cls = find_class(name, lambda cls: issubclass(cls, Exception))
            base = _built_in_base(cls)
            error: Exception = base.__new__(cls, *args)
            base.__init__(error, *args)
            for attribute, value in data.items():
                object.__setattr__(error, attribute, value)
            return error
    return Exception(*args)


def _built_in_base(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")


def _text(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"
