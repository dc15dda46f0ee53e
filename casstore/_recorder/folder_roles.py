"""Finds the folders in arguments, a result or a state, each by the keys that lead to it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import ormsgpack

from .._errors import Unserializable
from .._format.tags import Tag
from .._values.encode import Encoder, folders_in
from .._values.folder import Folder
from .._values.naming import Refusal
from .._values.references import lower_reference
from .._values.tree import SCALARS, children, contents, key_text

Role = tuple[str, ...]  # the keys as a contract's paths spell them


def by_role(fields: Mapping[str, Any]) -> dict[Role, Folder]:
    """It passes over a field that cannot be stored."""
    found: dict[Role, Folder] = {}
    for name, value in fields.items():
        with suppress(Unserializable):
            if folders_in(value):  # far quicker than the walk
                found.update(_walk(value, (name,), Encoder(ormsgpack.Fragment, lower_reference)))
    return found


def nested(folders: Mapping[Role, Folder]) -> dict[str, Any]:
    """The reverse of `by_role`, so that a contract reaches each folder by its own path."""
    top: dict[str, Any] = {}
    for (*keys, last), folder in folders.items():
        parent = top
        for key in keys:
            parent = parent.setdefault(key, {})
        parent[last] = folder
    return top


def _walk(value: Any, role: Role, encoder: Encoder) -> Iterator[tuple[Role, Folder]]:
    if type(value) is Folder:
        yield role, value
    elif (pairs := children(value)) is not None:
        for number, (key, child) in enumerate(pairs):
            yield from _walk(child, (*role, key_text(key) or f"*{number}"), encoder)
    elif type(value) not in SCALARS:
        for content in _contents(value, encoder):
            yield from _walk(content, role, encoder)


def _contents(value: Any, encoder: Encoder) -> Iterable[Any]:
    try:
        node = encoder.lower(value)
    except Refusal:  # msgpack has a type for it
        return ()
    if node.tag in (Tag.SET, Tag.FROZENSET):  # whose order differs between processes
        return [sorted(node.payload, key=repr)]
    return contents(node) or ()
