"""A call's exception in the log, and the exceptions behind one."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .._errors import Error, NotApplied, ReplayWarning, Unserializable
from .._log.notes import Note
from .._values import exceptions
from .._values.naming import Refusal, class_name, find_class
from .._values.tree import expect

# Frameworks raise these to pause or redirect an agent. They say nothing of how a call ended.
CONTROL_FLOW = frozenset(
    {
        "langgraph.errors:GraphBubbleUp",
        "pydantic_ai.exceptions:ApprovalRequired",
        "pydantic_ai.exceptions:CallDeferred",
    }
)


def is_control_flow(error: BaseException | None) -> bool:
    if error is None or isinstance(error, Error):
        return False
    return not CONTROL_FLOW.isdisjoint(names_of(type(error).__mro__))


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


def certain_causes(error: BaseException) -> list[BaseException]:
    return [cause for cause, is_certain in causes(error) if is_certain]


def is_our_own(error: BaseException) -> bool:
    """Such an error says something about the store, and nothing about the call."""
    return any(
        isinstance(cause, Error | ReplayWarning) and not isinstance(cause, NotApplied)
        for cause in certain_causes(error)
    )


def names_of(classes: Iterable[type]) -> list[str]:
    """Of the exception classes among them that have a name to store."""
    names = []
    for cls in classes:
        if issubclass(cls, Exception):
            with suppress(Refusal):
                names.append(class_name(cls))
    return names


def describe(error: Exception) -> tuple[Note, dict[str, Any]]:
    """What its entry's note says of it, and its data."""
    names = names_of(type(error).__mro__)
    data, is_whole = exceptions.describe(error)
    note: Note = {"raised": names} | ({} if is_whole else {"lossy": True})
    if type(rebuild_nearest(names, data)) is not type(error):
        note["partial"] = True
    return note, data


def rebuild(name: str, data: dict[str, Any] | None) -> BaseException:
    data = {"args": ["(the contract dropped this error's details)"]} | expect(dict, data or {})
    return exceptions.rebuild(find_class(name, lambda cls: issubclass(cls, Exception)), data)


def rebuild_nearest(names: list[str], data: dict[str, Any] | None) -> BaseException:
    """An `except` clause can name only a class that is loaded, so the nearest such base serves."""
    for name in names:
        with suppress(Unserializable):
            return rebuild(name, data)
    return Exception(*(data or {}).get("args", ()))
