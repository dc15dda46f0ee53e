"""Applies a contract to what LangGraph's serializer wrote, with none of its classes at hand."""

from typing import Any, NamedTuple

import ormsgpack

from ..._errors import ContractViolation
from ..._format.tags import Tag
from ..._log.notes import Note
from ..._secrets.enforcing import Enforcer
from ..._secrets.patterns import Cursor, Rule
from ..._values.tree import Path, Tagged, children, contents, key_text, read_tree
from ..task_calls import WHOLE
from . import paths
from .frames import frame_key, inside_frames
from .paths import Shape, named_parts

_SECRET_SIGNS = (b"casstore", b"pydantic.types", b"pydantic.v1.types", bytes([Tag.SECRET, 0x92]))
_LEAF_TYPES = ("bytes", "bytearray")


class Serialized(NamedTuple):
    """A field that is already msgpack. It is stored as it is if the contract has no say."""

    data: bytes
    is_plain: bool = False  # known to hold no secret, which spares a search
    has_own_tags: bool = False  # some of casstore's, which the serializer cannot load


class ContractFilter:
    def __init__(self, enforcer: Enforcer, root: Cursor, note: Note) -> None:
        self._enforcer = enforcer
        self._root = root
        self._note = note
        self._has_key = enforcer.has_key

    def encode(self, name: str, value: Any) -> bytes | None:
        """`value` is `Serialized` or a tree. None if it is dropped."""
        if self._root.idle and type(value) is Serialized and value.is_plain:
            return value.data
        shape, cursor = paths.rules_for(self._root, self._note, name)
        channel = paths.channel_of(self._note, name)
        path = (channel,)
        if cursor.dropped_by:
            return self._enforcer.encode(None, cursor, path)
        if type(value) is Serialized:
            if _is_untouched(value, shape, cursor):
                return value.data
            if value.is_plain and cursor.encrypted_by and not cursor.may_drop:
                # It is sealed whole, so its objects need not be opened.
                value = ormsgpack.unpackb(value.data, ext_hook=ormsgpack.Ext)
            else:
                value = read_tree(value.data)
        if _is_opaque(value):
            value = self._opaque(value, shape, cursor, path)
        elif shape is Shape.STATE or cursor.idle:
            value = self._enforcer.filter(value, cursor, path)
        else:
            value = self._loose(value, shape, cursor, channel)
        return self._enforcer.encoder.encode(value, path)

    def _opaque(self, value: Tagged, shape: Shape, cursor: Cursor, path: Path) -> Any:
        kind, data = value.payload
        if cursor.may_drop:
            raise ContractViolation(
                f"the contract drops parts of {path[0]!r}, but the serializer stored it as"
                f" {kind!r}, which no rule can see into; nothing was stored"
            )
        is_carried = shape is Shape.CARRIER and self._has_key and not cursor.idle
        if cursor.may_encrypt or is_carried or _may_hold_secret(data):
            return self._seal(value, cursor, path)
        return self._enforcer.filter(value, cursor, path)

    def _loose(self, value: Any, shape: Shape, cursor: Cursor, channel: str) -> Any:
        path, keep = (channel,), self._enforcer.filter
        if channel == paths.START:
            self._check_input(value)
        value = inside_frames(value, lambda inner: keep(inner, cursor.only_drops(), path))
        if cursor.encrypted_by or (shape is Shape.CARRIER and self._has_key):
            return self._seal(value, cursor, path)
        if rule := self._evaded_rule(value, channel, nested=shape is Shape.CARRIER):
            if self._has_key:
                return self._seal(value, cursor, path)
            raise ContractViolation(
                f"the contract drops {rule.text!r}, but a value for {channel!r} does not name its"
                " parts; use message objects or dicts, or open the store with key= to seal it"
            )
        if channel in (paths.ERROR, paths.EXTRAS):
            return value  # a refusal would hide the user's error, or break on a newer LangGraph
        names_decide = shape is Shape.CARRIER and channel not in paths.RESULTS
        return inside_frames(
            value,
            lambda inner: (
                inner if names_decide and not _has_names(inner) else keep(inner, cursor, path)
            ),
        )

    def _check_input(self, value: Any) -> None:
        """An input's keys are channels, so one that is not allowed is refused even if sealed."""
        root = self._root
        if type(fields := _unwrapped(value)) is dict and not root.allowed:
            cursor = root | root.step(paths.START) | root.step(paths.ROOT)
            self._enforcer.filter(dict.fromkeys(fields), cursor, (paths.START,))

    def _evaded_rule(self, value: Any, channel: str | None, *, nested: bool) -> Rule | None:
        """A drop rule that may mean a part of this update which it cannot find by name."""
        if not self._root.may_drop:
            return None
        for rule, rest in self._root.step(channel).remaining():
            if rule.action == "drop" and channel and _may_evade(value, channel, rule, rest):
                return rule
        for key, child in (children(_unwrapped(value)) or ()) if nested else ():
            if found := self._evaded_rule(child, key_text(key), nested=True):
                return found
        return None

    def _seal(self, value: Any, cursor: Cursor, path: Path) -> Any:
        text = cursor.encrypted_by[0] if cursor.encrypted_by else WHOLE.text
        sealing = Cursor.root([WHOLE._replace(text=text)], allow_all=True)
        return self._enforcer.filter(value, sealing, path)


def _is_untouched(value: Serialized, shape: Shape, cursor: Cursor) -> bool:
    data = value.data
    if not value.is_plain and _may_hold_secret(data):
        return False
    if cursor.idle:
        return True
    if shape is not Shape.STATE or cursor.encrypted_by or cursor.needles is None:
        return False
    is_extension = data[0] in b"\xc7\xc8\xc9\xd4\xd5\xd6\xd7\xd8"  # so it may be opaque
    # With its header a key is not mistaken for a word in some text.
    keys = (ormsgpack.packb(key) for name in cursor.needles for key in (name, name.decode()))
    return not (is_extension or any(key in data for key in keys))


def _may_hold_secret(data: bytes) -> bool:
    return b"Secret" in data and any(sign in data for sign in _SECRET_SIGNS)


def _is_opaque(value: Any) -> bool:
    is_typed = type(value) is Tagged and value.tag == Tag.LANGGRAPH_TYPED
    return is_typed and value.payload[0] not in _LEAF_TYPES


def _unwrapped(value: Any) -> Any:
    while type(value) is Tagged and (inner := contents(value)):
        value = inner[0][key] if (key := frame_key(value)) else inner[0]
    return value


def _has_names(value: Any) -> bool:
    value = _unwrapped(value)
    return any(map(_has_names, value)) if type(value) is list else children(value) is not None


def _has_unnamed_text(value: Any) -> bool:
    value = _unwrapped(value)
    if type(value) is dict and "__overwrite__" in value:
        return _has_unnamed_text(value["__overwrite__"])
    if type(value) is dict and value.get("type") == "__overwrite__":  # one that went through JSON
        return _has_unnamed_text(value.get("value"))
    if type(value) is list:
        return any(map(_has_unnamed_text, value))
    return type(value) in (str, bytes)


def _may_evade(value: Any, channel: str, rule: Rule, rest: tuple[Any, ...]) -> bool:
    if rule.parts[0] != channel:
        # `add_messages` turns bare text, and (role, text) pairs, into a message's content.
        means_content = rest[-1:] == ("content",) and "message" in channel.lower()
        return means_content and _has_unnamed_text(value)
    counts_items = not named_parts(rest) and any(type(part) is str for part in rest)
    return counts_items or _has_unnamed_text(value)
