"""The framework's own objects, taken apart and rebuilt without running any of their code."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

from agent_framework import AgentResponse, ChatResponse, Content, Message, SecretString

from .._adapter import BUILDERS as CORE_BUILDERS
from .._adapter import (
    Builders,
    Tag,
    Tagged,
    attributes_of,
    expect,
    find_class,
    is_plain_class,
    name_of,
    with_attributes,
)
from ._types import build_type, import_if_framework, is_framework_class, lower_type

_RAW = "raw_representation"  # a provider's live object, which the framework never persists

# These are mostly unset attributes, so only those that are set are stored.
_BLANKS: dict[type, dict[str, Any]] = {
    type(blank): vars(blank)
    for blank in (Content("text"), Message("user"), AgentResponse(), ChatResponse())
}
_ALWAYS_STORED = {
    cls: {name for name, value in blank.items() if value is not None}
    for cls, blank in _BLANKS.items()
}


def lower(value: Any) -> Tagged | None:
    cls = type(value)
    if (always := _ALWAYS_STORED.get(cls)) is not None:
        attributes = {k: v for k, v in vars(value).items() if v is not None or k in always}
        attributes.pop(_RAW, None)
        attributes.pop("__orig_class__", None)
        if cls is Content and value.annotations:
            attributes["annotations"] = list(map(_without_raw, value.annotations))
    elif cls is SecretString:
        return Tagged(Tag.SECRET, [cls.__name__, value.get_secret_value()])
    elif _is_rebuildable(cls):
        attributes = attributes_of(value)
        if _RAW in attributes:
            attributes[_RAW] = None
    else:
        return lower_type(value)
    return Tagged(Tag.FRAMEWORK_OBJECT, [name_of(cls), attributes])


def _without_raw(annotation: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in annotation.items() if key != _RAW}


def _is_rebuildable(cls: type) -> bool:
    return is_framework_class(cls) and is_plain_class(cls)


@cache
def _framework_class(name: str) -> Any:
    import_if_framework(name)
    return find_class(name, _is_rebuildable)


def _build_object(payload: list[Any]) -> Any:
    name, attributes = expect(list, payload)
    cls = _framework_class(expect(str, name))
    if cls not in _BLANKS:
        return with_attributes(cls, expect(dict, attributes))
    value, blank = object.__new__(cls), _BLANKS[cls]
    value.__dict__ = blank | expect(dict, attributes)
    for missing in _ALWAYS_STORED[cls].difference(attributes):  # a contract dropped it
        value.__dict__[missing] = copy.copy(blank[missing])
    return value


def _build_secret(payload: list[Any]) -> Any:
    if payload[0] != SecretString.__name__:
        return CORE_BUILDERS[Tag.SECRET](payload)
    return SecretString(expect(str, payload[1]))


def _importing(build: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The framework loads its modules lazily, so a new process may not have the class yet."""

    def build_after_import(payload: list[Any]) -> Any:
        import_if_framework(payload[0])
        return build(payload)

    return build_after_import


_NAMING_TAGS = (Tag.DATACLASS, Tag.ENUM, Tag.NAMED_TUPLE, Tag.PYDANTIC, Tag.EXCEPTION)

BUILDERS: Builders = {
    **CORE_BUILDERS,
    **{tag: _importing(CORE_BUILDERS[tag]) for tag in _NAMING_TAGS},
    Tag.SECRET: _build_secret,
    Tag.FRAMEWORK_OBJECT: _build_object,
    Tag.CLASS: build_type,
}
