"""Encodes a value at native speed, leaving to Python only what msgpack would change."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import ormsgpack

from .._errors import Error, MissingKey, Unserializable
from .._format.framing import utf8
from .._format.tags import PACKED_TAGS, Tag
from .._limits import MAX_DEPTH, MAX_OBJECT_DEPTH, MAX_STATE_BYTES
from .arrays import lower_array
from .classes import lower_instance, lower_registered
from .models import lower_model
from .naming import Refusal
from .standard import lower_standard
from .tree import SCALARS, Path, Tagged, children, contents, is_secret, path_text

Lower = Callable[[Any], Tagged | None]
Packed = ormsgpack.Ext | ormsgpack.Fragment

_PASS_THROUGH = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_TOO_DEEP = f"nests deeper than {MAX_DEPTH} levels, or {MAX_OBJECT_DEPTH} levels of objects"
_NEEDS_KEY = "is a secret, and the store has no key; open it with key="
_SHOWN_KEYS = 12
_STRINGS = (str, bytes, bytearray)
_NAMED_TAGS = frozenset({Tag.ENUM, Tag.NAMED_TUPLE, Tag.DATACLASS, Tag.PYDANTIC})


class Encoder:
    """Not for use by two threads at once.

    `seal` turns the encoding of a secret into what is stored in its place. `extra` lowers
    types that are not otherwise supported.
    """

    def __init__(
        self, seal: Callable[[bytes], Packed] | None = None, extra: Lower | None = None
    ) -> None:
        self._seal = seal
        self._extra = extra
        self._depth = self._slow_depth = 0
        self._failure: BaseException | None = None
        # Filled once a native attempt has failed, or each level would encode those below it twice.
        self._encoded: dict[tuple[int, int], tuple[object, Packed]] | None = None
        self._classes: dict[str, type] = {}

    def encode(self, value: Any, path: Path = ()) -> bytes:
        try:
            if type(value) in _STRINGS and len(value) > MAX_STATE_BYTES:
                raise Refusal(f"is longer than the limit of {MAX_STATE_BYTES:,} bytes")
            return self.pack(value)
        except (Refusal, RecursionError) as refusal:
            where, problem = self._locate(value, path) or (path, _problem(refusal))
            raise refused(where, problem) from refusal.__cause__
        finally:
            self._encoded = None

    def lower(self, value: Any) -> Tagged:
        """One level of an object that msgpack has no type for."""
        if type(value) is Tagged:
            return value
        try:
            node = (
                lower_registered(value)
                or lower_standard(value)
                or lower_model(value)
                or lower_instance(value)
                or lower_array(value)
                or (self._extra and self._extra(value))
            )
        except (Refusal, Error, RecursionError):
            raise
        except Exception as error:
            raise Refusal(f"is a {_type_name(value)} that could not be taken apart") from error
        if not node:
            raise Refusal(
                f"has the unsupported type {_type_name(value)}; convert it or casstore.register it"
            )
        if node.tag in _NAMED_TAGS:
            name = node.payload[0]
            if self._classes.setdefault(name, type(value)) is not type(value):
                raise Refusal(f"is of one of two different classes that are both named {name}")
        return node

    def pack(self, value: Any) -> bytes:
        """Like `encode`, but faster to call, and its refusals name no path."""
        try:
            return ormsgpack.packb(value, default=self._hook, option=_PASS_THROUGH)
        except ormsgpack.MsgpackEncodeError as error:
            failure, self._failure = self._failure, None
            if failure is not None:
                raise failure from failure.__cause__
            if "Recursion" in str(error) or self._slow_depth >= MAX_DEPTH:
                raise Refusal(_TOO_DEEP) from None
        if self._encoded is None:
            self._encoded = {}
        self._slow_depth += 1
        try:
            return self._pack_in_parts(value)
        finally:
            self._slow_depth -= 1
            self._failure = None

    def _pack_in_parts(self, value: Any) -> bytes:
        """Somewhere in `value` is a key that is not text, or text that is not UTF-8."""
        pack = self.pack
        if type(value) is list:
            return container_header(0x90, len(value)) + b"".join(map(pack, value))
        if type(value) is dict:
            flat = chain.from_iterable(value.items())
            if has_plain_keys(value):
                return container_header(0x80, len(value)) + b"".join(map(pack, flat))
            return ormsgpack.packb(self._hook(Tagged(Tag.MAP, list(flat))))
        if type(value) is str:
            return ormsgpack.packb(ormsgpack.Ext(Tag.SURROGATE_TEXT, utf8(value)))
        if type(value) is memoryview:
            return ormsgpack.packb(value.tobytes())
        raise Refusal(f"is a {_type_name(value)} that msgpack cannot hold")

    def _hook(self, value: Any) -> Packed:
        place = id(value), self._depth  # an object that fits at one depth may not at another
        if self._encoded and place in self._encoded:
            return self._encoded[place][1]
        self._depth += 1
        try:
            if self._depth > MAX_OBJECT_DEPTH:
                raise Refusal(_TOO_DEEP)
            node = self.lower(value)
            extension: Packed = self._extension(node)
            if is_secret(node):
                if self._seal is None:
                    raise Refusal(_NEEDS_KEY)
                extension = self._seal(ormsgpack.packb(extension))
            if self._encoded is not None:
                self._encoded[place] = value, extension
            return extension
        except BaseException as error:
            self._failure = error  # ormsgpack would replace it with an error of its own
            raise
        finally:
            self._depth -= 1

    def _extension(self, node: Tagged) -> ormsgpack.Ext:
        tag, payload = node
        if tag in (Tag.SET, Tag.FROZENSET):
            # A set's order differs between processes; its stored bytes must not.
            items = sorted(map(self.pack, payload))
            return ormsgpack.Ext(tag, container_header(0x90, len(items)) + b"".join(items))
        return ormsgpack.Ext(tag, self.pack(payload) if tag in PACKED_TAGS else payload)

    def _locate(self, value: Any, path: Path) -> tuple[Path, str] | None:
        """Walk slowly to what made the encoding fail."""
        pending: list[tuple[Any, Path, tuple[Any, ...], int]] = [(value, path, (), 0)]
        while pending:
            value, path, ancestors, objects = pending.pop()
            if type(value) in SCALARS:
                continue
            if any(value is ancestor for ancestor in ancestors):
                return path, f"is a {_type_name(value)} that contains itself (a cycle)"
            if len(ancestors) - objects > MAX_DEPTH or objects > MAX_OBJECT_DEPTH:
                return path, _TOO_DEEP
            ancestors += (value,)
            if (pairs := children(value)) is not None:
                for key, child in reversed(list(pairs)):
                    pending += (child, (*path, key), ancestors, objects), (key, path, (), objects)
                continue
            try:
                node = self.lower(value)
            except Refusal as refusal:
                return path, str(refusal)
            if is_secret(node) and self._seal is None:
                return path, _NEEDS_KEY
            if is_secret(node):  # its keys are secret too, so the path ends here
                if found := self._locate(node.payload[-1], ()):
                    return path, found[1]
                continue
            inner = contents(node) or [node.payload]
            pending += [(content, path, ancestors, objects + 1) for content in inner]
        return None


def encode_in_memory(tree: Any) -> bytes:
    """Leaves secrets in clear, so the result must never be stored."""
    return Encoder(seal=ormsgpack.Fragment).encode(tree)


def refused(path: Path, problem: str) -> Error:
    where = path_text(path[:_SHOWN_KEYS]) + ("..." if len(path) > _SHOWN_KEYS else "")
    error = MissingKey if problem == _NEEDS_KEY else Unserializable
    return error(f"the value at {where!r} {problem}")


def _problem(refusal: BaseException) -> str:
    return _TOO_DEEP if isinstance(refusal, RecursionError) else str(refusal)


def has_plain_keys(mapping: dict[Any, Any]) -> bool:
    try:
        ormsgpack.packb(dict.fromkeys(mapping))
    except ormsgpack.MsgpackEncodeError:
        return False
    return True


def container_header(fixed: int, count: int) -> bytes:
    """`fixed` is 0x90 for an array and 0x80 for a map."""
    if count < 16:
        return bytes([fixed | count])
    marker = 0xDC if fixed == 0x90 else 0xDE
    if count < 1 << 16:
        return bytes([marker]) + count.to_bytes(2)
    return bytes([marker + 1]) + count.to_bytes(4)


def _type_name(value: object) -> str:
    cls = type(value)
    return (
        cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"
    )
