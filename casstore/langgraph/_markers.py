"""Secrets as LangGraph's serializer writes them: by the name of their class."""

from collections.abc import Iterator
from typing import Any

import pydantic
import pydantic.v1

from .. import Secret
from .._adapter import Serialized, Tag, Unpacker
from ._codec import extension, pack

_CLASSES = (
    Secret,
    pydantic.Secret,
    pydantic.SecretStr,
    pydantic.SecretBytes,
    pydantic.v1.SecretStr,
    pydantic.v1.SecretBytes,
)

SECRET_TYPES = [(cls.__module__, cls.__name__) for cls in _CLASSES]


def mark_secret_subclasses(field: Serialized) -> Serialized:
    """The guard knows only the classes above, so it is told which others are secrets."""
    names = [name for cls in _CLASSES for name in _subclass_names(cls)]
    if not any(pack(module) + pack(name) in field.data for module, name in names):
        return field
    return field._replace(data=pack(_Marker(names).unpack(field.data)))


def _subclass_names(cls: type) -> Iterator[list[str]]:
    subclass: type
    for subclass in cls.__subclasses__():
        yield [subclass.__module__, subclass.__name__]
        yield from _subclass_names(subclass)


class _Marker(Unpacker):
    def __init__(self, names: list[list[str]]) -> None:
        super().__init__()
        self._names = names

    def build(self, tag: int, payload: Any) -> Any:
        node = extension(tag, payload)
        if tag == Tag.LANGGRAPH_SINGLE_ARG and payload[:2] in self._names:
            return extension(Tag.SECRET, ["Secret", node])
        return node
