"""Stored values as inert trees of lists, dicts, scalars and `Tagged` nodes.

A tree needs none of the user's classes, and encodes back to the bytes that it came from. Contracts,
diffs and the CLI work on trees.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from itertools import chain, starmap
from typing import Any, NamedTuple, TypeVar

import ormsgpack

from .._errors import Corrupt
from .._format.framing import from_utf8, parsing
from .._format.tags import CONTENT_INDEX, PACKED_TAGS, Tag
from .._limits import MAX_OBJECT_DEPTH

T = TypeVar("T")
Encoded = bytes | bytearray | memoryview
Unseal = Callable[[Any], bytes]  # from the payload of a sealed node to the encoded clear value
Hook = Callable[[int, bytes], Any]  # builds an extension from its tag and payload
Path = tuple[object, ...]
Lower = Callable[[Any], "Tagged | None"]  # takes one level of an object apart, if it can

SCALARS = frozenset({type(None), bool, int, float, str, bytes, bytearray, memoryview})

_ANY_KEYS = ormsgpack.OPT_NON_STR_KEYS
_NESTED_UNPACKS = 4  # each can take half a megabyte of the C stack

_LEAST_ITEMS: dict[int, int] = {
    **{tag: index + 1 for tag, index in CONTENT_INDEX.items() if index is not None},
    **dict.fromkeys((Tag.SET, Tag.FROZENSET, Tag.MAP, Tag.CHAIN_MAP), 0),
    Tag.ENUM: 2,
    Tag.SECRET: 2,
    Tag.SEALED: 4,
}

_LANGGRAPH_SECRETS = (
    ["casstore", "Secret"],
    ["pydantic.types", "SecretStr"],
    ["pydantic.types", "SecretBytes"],
    ["pydantic.types", "Secret"],
    ["pydantic.v1.types", "SecretStr"],
    ["pydantic.v1.types", "SecretBytes"],
)


class Tagged(NamedTuple):
    """A msgpack extension. Lowering a live object gives one whose payload holds live objects."""

    tag: int
    payload: Any


class Unpacker:
    """Unpacks nested extensions, and keeps the errors that ormsgpack would replace with its own."""

    def __init__(self, unseal: Unseal | None = None) -> None:
        self._unseal = unseal
        self._depth = 0
        self._failure: BaseException | None = None

    def unpack(self, data: Encoded) -> Any:
        return self._unpack_with(data, self._hook)

    def _unpack_with(self, data: Encoded, hook: Hook) -> Any:
        try:
            if self._depth < _NESTED_UNPACKS:
                return ormsgpack.unpackb(data, ext_hook=hook, option=_ANY_KEYS)
            # Deep down, extensions are built between two passes, off the native unpacker's stack.
            found: list[tuple[int, bytes]] = []
            value = ormsgpack.unpackb(data, ext_hook=lambda *e: found.append(e), option=_ANY_KEYS)
            if not found:
                return value
            built = iter(list(starmap(hook, found)))
            return ormsgpack.unpackb(data, ext_hook=lambda *_: next(built), option=_ANY_KEYS)
        except ormsgpack.MsgpackDecodeError as error:
            failure, self._failure = self._failure, None
            if failure is not None:
                raise failure from failure.__cause__
            raise Corrupt("a stored value is malformed") from error

    def build(self, tag: int, payload: Any) -> Any:
        """Whatever passes here is safe to walk and to encode again."""
        is_short = tag in _LEAST_ITEMS and len(expect(list, payload)) < _LEAST_ITEMS[tag]
        if tag < 0 or is_short or (tag == Tag.MAP and len(payload) % 2):
            raise Corrupt("a stored value is malformed")
        return Tagged(tag, payload)

    def _hook(self, tag: int, data: Encoded) -> Any:
        self._depth += 1
        try:
            if self._depth > 2 * MAX_OBJECT_DEPTH:  # sealing can add a level to each
                raise Corrupt("a stored value nests too deeply")
            payload = self.unpack(data) if tag in PACKED_TAGS else data
            if tag == Tag.SEALED and self._unseal:
                return self.unpack(self._unseal(payload))
            return self.build(tag, payload)
        except BaseException as error:
            self._failure = error
            raise
        finally:
            self._depth -= 1


def read_tree(data: Encoded, unseal: Unseal | None = None) -> Any:
    with parsing("a stored value"):
        return Unpacker(unseal).unpack(data)


def expect(kind: type[T], value: object) -> T:
    """Stored bytes could put a range of 10**18 items where a list is to be copied."""
    if type(value) is not kind:
        raise Corrupt("a stored value is malformed")
    return value


def is_sealed(value: object) -> bool:
    return type(value) is Tagged and value.tag == Tag.SEALED


def is_secret(node: Tagged) -> bool:
    if node.tag == Tag.LANGGRAPH_SINGLE_ARG:
        return node.payload[:2] in _LANGGRAPH_SECRETS
    return node.tag == Tag.SECRET


def contents(node: Tagged) -> Sequence[Any] | None:
    """What a wrapper holds at its own path. None for a node that paths do not pass through."""
    if node.tag == Tag.CHAIN_MAP:
        return list(node.payload)
    if node.tag not in CONTENT_INDEX or is_secret(node):
        return None
    index = CONTENT_INDEX[node.tag]
    return [node.payload if index is None else node.payload[index]]


def with_contents(node: Tagged, new: Sequence[Any]) -> Tagged:
    if node.tag == Tag.CHAIN_MAP:
        return Tagged(node.tag, list(new))
    index = CONTENT_INDEX[node.tag]
    if index is None:
        return Tagged(node.tag, new[0])
    return Tagged(node.tag, [*node.payload[:index], new[0], *node.payload[index + 1 :]])


def children(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The keys or indexes of a list or mapping, with their values."""
    if type(value) is dict:
        return value.items()
    if type(value) is list:
        return enumerate(value)
    if type(value) is Tagged and value.tag == Tag.MAP:
        return zip(value.payload[::2], value.payload[1::2], strict=True)
    return None


def with_children(value: Any, pairs: Iterable[tuple[Any, Any]]) -> Any:
    if type(value) is dict:
        return dict(pairs)
    if type(value) is list:
        return [child for _, child in pairs]
    return Tagged(Tag.MAP, list(chain.from_iterable(pairs)))


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each scalar, opaque node and empty container of a tree, with its path."""
    if type(value) is Tagged and (inner := contents(value)):
        for content in inner:
            yield from leaves(content, path)
    elif pairs := list(children(value) or ()):
        for key, child in pairs:
            yield from leaves(child, (*path, key))
    else:
        yield path, value


def is_stored_by_value(member: Enum) -> bool:
    """Else by name: other values may not be storable, or may not lead back to the member."""
    cls, value = type(member), member._value_
    if type(value) not in (str, int):
        return False
    is_listed = cls.__members__.get(member._name_) is member  # unlike one that _missing_ made
    return not is_listed or cls._value2member_map_.get(value) is member


def key_text(key: Any) -> str | None:
    """How a pattern spells a key. Other keys, such as dates, match only a wildcard."""
    if type(key) is str:
        return key
    if isinstance(key, Enum):
        return key_text(key._value_ if is_stored_by_value(key) else key._name_)
    if type(key) is Tagged:
        if key.tag == Tag.ENUM:
            return key_text(key.payload[1])
        return from_utf8(key.payload) if key.tag == Tag.SURROGATE_TEXT else None
    if type(key) is bytes:
        return key.decode("utf-8", "replace")
    return str(key) if type(key) is int and key.bit_length() <= 64 else None


def path_text(path: Path) -> str:
    return ".".join("*" if (text := key_text(key)) is None else text for key in path)
