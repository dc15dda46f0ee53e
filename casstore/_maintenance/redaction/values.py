"""Replaces a text in an encoded value. It takes apart only what may hold the text."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ormsgpack

from ..._errors import MissingKey
from ..._format.folders import MARK
from ..._format.framing import parsing
from ..._format.tags import CONTENT_INDEX, RAW_TAGS, Tag
from ..._secrets.sealing import Sealer
from ..._values.encode import Encoder, container_header, encode_in_memory
from ..._values.python_gc import without_collections
from ..._values.tree import Path, read_tree
from .files import FileRedactor
from .replacement import Replacement
from .streams import redact_items

NEEDS_KEY = "it is encrypted, and may hold the text; redact again with its key"
IN_CODE_NAME = "the text is in the name of a class, an attribute, an enum's member or a time zone"
IN_SEALED_PIECES = "the text is spread over stream items that are encrypted one by one"

# A seal is an array of four or six items that starts with the eight bytes of a key's id.
_SEAL_OR_FOLDER = re.compile(b"%c[\x94\x96]\xc4\x08" % Tag.SEALED), re.compile(MARK.encode())
_KNOWN_TAGS = frozenset(Tag)
_RAW_TEXTS = {Tag.SURROGATE_TEXT, Tag.ARRAY, Tag.ARRAY_SCALAR}
_CODE_NAMES = {Tag.ENUM, Tag.CLASS, Tag.REFERENCE, Tag.ZONE_INFO, Tag.OTHER_ZONE, Tag.ZONED_TIME}
_OBJECTS = {
    *(Tag.NAMED_TUPLE, Tag.DATACLASS, Tag.PYDANTIC, Tag.ATTRS, Tag.EXCEPTION, Tag.HTTP_MESSAGE),
    *(Tag.FRAMEWORK_OBJECT, Tag.LANGGRAPH_KWARGS),
    *(Tag.LANGGRAPH_PYDANTIC_V1, Tag.LANGGRAPH_PYDANTIC_V2),
}
# How many of a payload's first items name its class.
_CLASS_ITEMS: dict[int, int] = {
    **dict.fromkeys((Tag.LANGGRAPH_SINGLE_ARG, Tag.LANGGRAPH_ARGS, Tag.LANGGRAPH_METHOD), 2),
    **dict.fromkeys((Tag.DEFAULT_DICT, Tag.REGISTERED, Tag.SECRET, Tag.LANGGRAPH_TYPED), 1),
    Tag.TEXTUAL: 2,
}
_ANY_TEXT_PACKAGES = ("pathlib", "collections")  # unlike a URL or an IP address, they take a marker


class ValueRedactor:
    def __init__(
        self,
        replacement: Replacement,
        sealer: Sealer | None = None,
        files: FileRedactor | None = None,
    ) -> None:
        self._replacement = replacement
        self._sealer = sealer
        self._files = files
        self._streams: Collection[Path] = ()
        self._problems: set[str] = set()

    def redact(self, data: bytes, streams: Collection[Path] = ()) -> tuple[bytes, set[str]]:
        """The new value, and why the text may still be in it. A list in `streams` is a stream's."""
        self._streams, self._problems = streams, set()
        with parsing("a stored value"):
            return without_collections(lambda: self._value(data, ())), self._problems

    def _value(self, data: bytes, path: Path) -> bytes:
        if not self._may_change(data, path):
            return data
        value = _unpack(data)
        if type(value) is list and path in self._streams:
            value = _unpack(self._stream(data))
        if type(value) is str:
            return _pack(self._replacement.in_text(value))
        if type(value) is bytes:
            return _pack(self._replacement.in_bytes(value))
        if type(value) is list:
            return _array(self._value(_pack(item), (*path, at)) for at, item in enumerate(value))
        if type(value) is dict:
            return self._map(value, path, are_keys_data=True)
        if type(value) is _Extension:
            return self._extension(value.tag, value.payload, path)
        return data

    def _may_change(self, data: bytes, path: Path) -> bool:
        return (
            self._replacement.is_in(data)
            or any(pattern.search(data) for pattern in _SEAL_OR_FOLDER)
            or any(stream[: len(path)] == path for stream in self._streams)
        )

    def _stream(self, data: bytes) -> bytes:
        items = redact_items(read_tree(data), self._replacement)
        data = data if items is None else encode_in_memory(items)
        if self._sealer and _SEAL_OR_FOLDER[0].search(data):
            with suppress(MissingKey):  # the seal itself reports that
                opened = self._value_in_clear(data)
                if redact_items(opened, self._replacement) is not None:
                    self._problems.add(IN_SEALED_PIECES)
        return data

    def _value_in_clear(self, data: bytes) -> Any:
        """Without the texts that lie whole in one item, since those are replaced."""
        assert self._sealer is not None
        clear = encode_in_memory(read_tree(data, self._sealer.unseal))
        return read_tree(ValueRedactor(self._replacement).redact(clear)[0])

    def _map(self, value: dict[Any, Any], path: Path, *, are_keys_data: bool) -> bytes:
        """If a new key is there already, from an earlier redaction, the later item stays."""
        items = {}
        for key, item in value.items():
            packed = self._value(_pack(key), (*path, None)) if are_keys_data else self._name(key)
            items[packed] = packed + self._value(_pack(item), (*path, key))
        return b"".join([container_header(0x80, len(items)), *items.values()])

    def _name(self, name: Any) -> bytes:
        """It stays, since a value could not be restored with another."""
        if self._replacement.is_in(packed := _pack(name)):
            self._problems.add(IN_CODE_NAME)
        return packed

    def _extension(self, tag: int, payload: bytes, path: Path) -> bytes:
        if tag == Tag.SEALED:
            return self._sealed(payload, path)
        if tag == Tag.FOLDER and self._files:
            folder, has_unopened = self._files.redact(_unpack(payload))
            self._problems |= {NEEDS_KEY} if has_unopened else set()
            self._name(folder.rules)
            payload = _pack(list(folder))
        elif tag in _RAW_TEXTS or tag not in _KNOWN_TAGS:
            payload = self._replacement.in_bytes(payload)
        elif tag in _CODE_NAMES or tag in RAW_TAGS:
            self._name(payload)
        elif tag in _OBJECTS:
            payload = self._object(_unpack(payload), CONTENT_INDEX[tag], path)
        elif tag in _CLASS_ITEMS:
            items, count = _unpack(payload), _CLASS_ITEMS[tag]
            has_syntax = tag == Tag.TEXTUAL and items[0] not in _ANY_TEXT_PACKAGES
            if has_syntax and (text := self._replacement.in_text(items[2])) != items[2]:
                return _pack(text)
            data = (self._value(_pack(item), path) for item in items[count:])
            payload = _array([*map(self._name, items[:count]), *data])
        elif tag in (Tag.SET, Tag.FROZENSET):
            members = {self._value(_pack(member), (*path, None)) for member in _unpack(payload)}
            payload = _array(sorted(members))
        elif (new := self._value(payload, path)) != payload and tag == Tag.DECIMAL:
            return new
        else:
            payload = new
        return _pack(_Extension(tag, payload))

    def _object(self, items: list[Any], content: int | None, path: Path) -> bytes:
        return _array(
            self._attributes(item, path) if at == content else self._name(item)
            for at, item in enumerate(items)
        )

    def _attributes(self, value: Any, path: Path) -> bytes:
        if type(value) is dict:
            return self._map(value, path, are_keys_data=False)
        return self._value(_pack(value), path)

    def _sealed(self, payload: bytes, path: Path) -> bytes:
        seal, sealer = _unpack(payload), self._sealer
        try:
            clear = sealer.unseal(seal) if sealer else None
        except MissingKey:
            clear = None
        if sealer is None or clear is None:
            self._problems.add(NEEDS_KEY)
        elif (new := self._value(clear, path)) != clear:
            encoder = Encoder(ormsgpack.Fragment)
            return encoder.pack(sealer.seal(read_tree(new), seal[1], encoder))
        return _pack(_Extension(Tag.SEALED, payload))


@dataclass(frozen=True, slots=True)
class _Extension:
    """One whose payload has not been unpacked."""

    tag: int
    payload: bytes


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_Extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _pack(value: Any) -> bytes:
    option = ormsgpack.OPT_NON_STR_KEYS | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    return ormsgpack.packb(value, lambda node: ormsgpack.Ext(node.tag, node.payload), option)


def _array(items: Iterable[bytes]) -> bytes:
    packed = list(items)
    return b"".join([container_header(0x90, len(packed)), *packed])
