"""An exception as a dict of its attributes and "args", and back, with none of its class's code."""

import builtins
from collections.abc import Callable
from functools import lru_cache
from inspect import getattr_static
from typing import Any

from .._errors import Unserializable
from .._format.tags import Tag
from .classes import add_defaults, held_attributes, set_attributes
from .naming import find_class
from .tree import expect
from .validation_errors import is_validation_error, take_validation_error, validation_state

# What built-in exceptions hold outside `__dict__`. AttributeError's `obj` can be anything at all.
_NATIVE_NAMES: dict[type, tuple[str, ...]] = {
    OSError: ("errno", "strerror", "filename", "filename2", "characters_written"),
    ImportError: ("msg", "name", "path"),
    SyntaxError: ("msg", "filename", "lineno", "offset", "text", "end_lineno", "end_offset"),
    StopIteration: ("value",),
    SystemExit: ("code",),
    NameError: ("name",),
    AttributeError: ("name",),
    **dict.fromkeys(
        (UnicodeEncodeError, UnicodeDecodeError, UnicodeTranslateError),
        ("encoding", "object", "start", "end", "reason"),
    ),
}
_ARGS = vars(BaseException)["args"]
_GROUP = {name: vars(BaseExceptionGroup)[name] for name in ("message", "exceptions")}


def visible_state(error: BaseException) -> dict[str, Any]:
    # For an OSError, these include the file's name, which `args` does not.
    args = OSError.__reduce__(error)[1] if isinstance(error, OSError) else _ARGS.__get__(error)
    return held_attributes(error) | {"args": list(args)}


def state_of(error: BaseException) -> dict[str, Any]:
    """Native attributes are included only where the arguments do not lead to them."""
    cls: type = type(error)
    state = visible_state(error)
    if is_validation_error(cls):
        return validation_state(error) | state | {"args": []}  # any others are native objects
    if isinstance(error, BaseExceptionGroup):
        message, members = (member.__get__(error) for member in _GROUP.values())
        if state["args"] not in ([message, list(members)], [message, members]):
            state |= {"message": message, "exceptions": list(members)}
    try:
        blank = _take_blank(cls, dict(state))
    except TypeError as failure:
        raise Unserializable(f"a {cls.__qualname__} keeps state in native code") from failure
    for name, member in _native_members(cls).items():
        value, implied = _read(member, error), _read(member, blank)
        if value is not implied and not (type(value) is type(implied) is int and value == implied):
            state[name] = value
    return state


def _read(member: Any, error: BaseException) -> Any:
    try:
        return member.__get__(error)
    except AttributeError:
        return None


def with_state(cls: type, state: dict[str, Any]) -> BaseException:
    state = dict(state)
    try:
        error: BaseException = _take_blank(cls, state)
        for name, member in _native_members(cls).items():
            if name in state:
                value = state.pop(name)
                if value is None and isinstance(error, OSError):
                    member.__delete__(error)  # its text would show a None
                else:
                    member.__set__(error, value)
        set_attributes(error, state)
        add_defaults(error)
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as failure:
        raise Unserializable(f"a {cls.__qualname__} cannot be made from its data") from failure
    return error


def _take_blank(cls: Any, state: dict[str, Any]) -> Any:
    """An instance that has only what its constructor is given. Removes that from `state`."""
    args = tuple(expect(list, state.pop("args", [])))
    if is_validation_error(cls):
        _ARGS.__set__(error := take_validation_error(state), args)
        return error
    base = _built_in_base(cls)
    if issubclass(cls, BaseExceptionGroup):
        given = [state.pop(name) for name in _GROUP] if _GROUP.keys() <= state.keys() else args
        # A group cannot be empty, but a contract may have dropped its members.
        is_full = len(given) == 2 and type(given[1]) in (list, tuple) and given[1]
        error = base.__new__(cls, *(given if is_full else ("", [Exception("(dropped)")])))
        _ARGS.__set__(error, args)
        return error
    if type(error := base.__new__(cls, *args)) is not cls:  # OSError picks a class by the number
        error = base.__new__(cls)
        _ARGS.__set__(error, args)
    try:
        base.__init__(error, *args)
    except (TypeError, ValueError, IndexError):  # a subclass takes other arguments than its base
        _ARGS.__set__(error, args)
    return error


def _built_in_base(cls: Any) -> Any:
    while vars(builtins).get(cls.__name__) is not cls:
        cls = cls.__base__
    return cls


@lru_cache(maxsize=256)
def _native_members(cls: type) -> dict[str, Any]:
    return {
        name: vars(base)[name]
        for base in cls.__mro__
        for name in _NATIVE_NAMES.get(base, ())
        if getattr_static(cls, name) is vars(base)[name]
    }


def _is_exception(cls: type) -> bool:
    return issubclass(cls, BaseException)


def _build_exception(payload: list[Any]) -> Any:
    name, state = payload
    return with_state(find_class(name, _is_exception), expect(dict, state))


BUILDERS: dict[int, Callable[[Any], Any]] = {Tag.EXCEPTION: _build_exception}
