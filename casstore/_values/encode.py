"""Encodes a value at native speed, leaving to Python only what msgpack would change."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

import ormsgpack

from .._errors import Error, MissingKey, Unserializable
from .._format.framing import utf8
from .._format.tags import PACKED_TAGS, Tag
from .._limits import MAX_DEPTH, MAX_OBJECT_DEPTH, MAX_STATE_BYTES
from .arrays import array_lowering
from .classes import registered_lowering
from .exception_filter import ExceptionFilter
from .folder import Folder
from .holes import HOLE, LeftOut
from .models import model_lowering
from .naming import Refusal, are_one_class
from .objects import object_lowering
from .pandas import pandas_lowering
from .references import lower_reference
from .size import is_plainly_oversized
from .standard import standard_lowering
from .tree import SCALARS, Path, Tagged, children, contents, is_secret, path_text
from .tree import Lower as Lower
from .zones import zone_lowering

_LOWERINGS = (
    registered_lowering,
    zone_lowering,
    standard_lowering,
    model_lowering,
    object_lowering,
    array_lowering,
    pandas_lowering,
)
_PASS_THROUGH = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_pack_plain = partial(ormsgpack.packb, option=_PASS_THROUGH)  # fails on any other value
_TOO_DEEP = f"nests deeper than {MAX_DEPTH} levels, or {MAX_OBJECT_DEPTH} levels of objects"
_TOO_LARGE = f"is larger than the limit of {MAX_STATE_BYTES:,} bytes"
_NEEDS_KEY = "is a secret, and the store has no key; open it with key="
_SHOWN_KEYS = 12
_SLICES = 16  # tried natively, to find the few items of a long container that need Python
_CONSTANTS = frozenset({Tag.TIMEZONE, Tag.ZONE_INFO, Tag.ENUM})  # few, immutable and much repeated
_SETS = frozenset({Tag.SET, Tag.FROZENSET})
_NAMED_TAGS = frozenset(
    {Tag.ENUM, Tag.NAMED_TUPLE, Tag.DATACLASS, Tag.PYDANTIC, Tag.ATTRS, Tag.EXCEPTION}
)


class Encoder:
    """Not for use by two threads at once.

    `seal` turns the encoding of a secret into what is stored in its place. `extra` lowers
    types that are not otherwise supported. `tags` holds the tags that it has lowered so far.
    """

    def __init__(
        self,
        seal: Callable[[bytes], ormsgpack.Fragment] | None = None,
        extra: Lower | None = None,
        lower_folder: Lower | None = None,
    ) -> None:
        self._lower_folder = lower_folder
        self._secret_depth = 0
        self.tags: set[int] = set()
        self._seal = seal
        self._extra = extra
        self._depth = self._slow_depth = 0
        self._left_out = LeftOut()
        self._hook = self._left_out.hook()
        self._lowerings: dict[type, Lower] = {}
        self._constants: dict[tuple[int, int], tuple[object, bytes]] = {}
        self._classes: dict[str, type] = {}

    def encode(self, value: Any, path: Path = ()) -> bytes:
        try:
            if is_plainly_oversized(value):
                raise Refusal(_TOO_LARGE)
            return self.pack(value)
        except (Refusal, RecursionError) as refusal:
            problem = _TOO_DEEP if isinstance(refusal, RecursionError) else str(refusal)
            if problem != _TOO_LARGE:
                path, problem = self._locate(value, path) or (path, problem)
            raise refused(path, problem) from refusal.__cause__

    def lower(self, value: Any) -> Tagged:
        """One level of an object that msgpack has no type for."""
        cls = type(value)
        if cls is Tagged:
            self.tags.add(value.tag)
            return value  # type: ignore[no-any-return]
        if cls is Folder and self._secret_depth:
            raise Refusal("holds a Folder, whose files only a contract can encrypt")
        known = self._lowerings.get(cls)
        try:
            lower = known or self._lowering(cls)
            node = lower(value)
        except (Refusal, Error, RecursionError):
            raise
        except Exception as error:
            raise Refusal(f"is a {_type_name(value)} that could not be taken apart") from error
        if not node:
            raise Refusal(
                f"has the unsupported type {_type_name(value)}; convert it or casstore.register it"
            )
        if not known:
            if node.tag in _NAMED_TAGS:
                self._check_name(node.payload[0], cls)
            self._lowerings[cls] = lower
        self.tags.add(node.tag)
        return node

    def _lowering(self, cls: type) -> Lower:
        if cls is Folder and self._lower_folder:
            return self._lower_folder
        lower = next(filter(None, (lowering(cls) for lowering in _LOWERINGS)), None)
        if lower is None and issubclass(cls, BaseException):
            return partial(_lower_exception, self._extra)
        return lower or self._extra or (lambda _: None)

    def _check_name(self, name: str, cls: type) -> None:
        other = self._classes.setdefault(name, cls)
        if other is not cls and not are_one_class(other, cls):
            raise Refusal(f"is of one of two different classes that are both named {name}")

    def pack(self, value: Any) -> bytes:
        """Like `encode`, but faster to call, and its refusals name no path."""
        return self._pack_natively(value) or self._pack_in_parts(value)

    def pack_each(self, values: list[Any]) -> list[bytes]:
        try:
            return list(map(_pack_plain, values))
        except ormsgpack.MsgpackEncodeError:
            return list(map(self.pack, values))

    def _pack_natively(self, value: Any) -> bytes | None:
        """None if somewhere in `value` is a key that is not text, or text that is not UTF-8."""
        try:
            data = ormsgpack.packb(value, self._hook, _PASS_THROUGH)
        except ormsgpack.MsgpackEncodeError as error:
            self._left_out.clear()
            if "Recursion" in str(error):
                raise Refusal(_TOO_DEEP) from None
            return None
        if not self._left_out:
            return data
        size, between = len(data), data.split(HOLE)
        del data  # it may be huge
        parts = between[:1]
        for item, after in zip(self._left_out.take(), between[1:], strict=True):
            parts += (packed := self._pack_object(item)), after
            size += len(packed) - len(HOLE)
            if size > MAX_STATE_BYTES:
                raise Refusal(_TOO_LARGE)
        return b"".join(parts)

    def _pack_in_parts(self, value: Any) -> bytes:
        if type(value) is str:
            return ormsgpack.packb(ormsgpack.Ext(Tag.SURROGATE_TEXT, utf8(value)))
        if type(value) is memoryview:
            return ormsgpack.packb(value.tobytes())
        if type(value) not in (list, dict):
            raise Refusal(f"is a {_type_name(value)} that msgpack cannot hold")
        items = value = value.copy()  # other threads run from here on
        if type(value) is dict:
            items = list(chain.from_iterable(value.items()))
            if not has_plain_keys(value):
                return self._pack_object(Tagged(Tag.MAP, items))
        if self._slow_depth >= MAX_DEPTH:
            raise Refusal(_TOO_DEEP)
        self._slow_depth += 1
        try:
            header = container_header(0x90 if type(value) is list else 0x80, len(value))
            return b"".join([header, *self._pack_items(items)])
        finally:
            self._slow_depth -= 1

    def _pack_items(self, items: list[Any]) -> Iterable[bytes]:
        if len(items) <= 4 * _SLICES:
            return map(self.pack, items)
        parts: list[bytes] = []
        step = len(items) // _SLICES
        for start in range(0, len(items), step):
            some = items[start : start + step]
            data = self._pack_natively(some)
            skip = len(container_header(0x90, len(some)))
            parts += [data[skip:]] if data else self._pack_items(some)
        return parts

    def _pack_object(self, value: Any) -> bytes:
        place = id(value), self._depth  # an object that fits at one depth may not at another
        if place in self._constants:
            return self._constants[place][1]
        if self._depth >= MAX_OBJECT_DEPTH:
            raise Refusal(_TOO_DEEP)
        self._depth += 1
        secret_depth = self._secret_depth
        try:
            tag, payload = node = self.lower(value)
            self._secret_depth += tag == Tag.SECRET
            if tag in _SETS:
                # A set's order differs between processes; its stored bytes must not.
                members = sorted(map(self.pack, payload))
                payload = b"".join([container_header(0x90, len(members)), *members])
            elif tag in PACKED_TAGS:
                payload = self.pack(payload)
        finally:
            self._depth, self._secret_depth = self._depth - 1, secret_depth
        packed = ormsgpack.packb(ormsgpack.Ext(tag, payload))
        if tag in _CONSTANTS:
            self._constants[place] = value, packed  # holding it keeps its id from being reused
        if not is_secret(node):
            return packed
        if self._seal is None:
            raise Refusal(_NEEDS_KEY)
        return ormsgpack.packb(self._seal(packed))

    def _locate(self, value: Any, path: Path) -> tuple[Path, str] | None:
        """Walk slowly to what made the encoding fail."""
        pending: list[tuple[Any, Path, tuple[Any, ...], int]] = [(value, path, (), 0)]
        while pending:
            value, path, ancestors, objects = pending.pop()
            if type(value) in SCALARS or type(value) is ormsgpack.Fragment:
                continue
            if type(value) is Folder and self._lower_folder:  # lowering it would read its files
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


def _lower_exception(extra: Lower | None, error: BaseException) -> Tagged | None:
    """`extra` comes first: through it, a filter sees the exceptions inside the one it works on."""
    return (extra and extra(error)) or ExceptionFilter(memory_packer, extra).lower(error)


def memory_packer(extra: Lower) -> Callable[[Any], bytes]:
    """Leaves secrets in clear, so its results must never be stored."""
    return Encoder(ormsgpack.Fragment, extra).pack


def encode_in_memory(tree: Any) -> bytes:
    """Leaves secrets in clear, so the result must never be stored."""
    return Encoder(seal=ormsgpack.Fragment).encode(tree)


def folders_in(value: Any) -> list[Folder]:
    found: list[Folder] = []

    def note(folder: Folder) -> Tagged | None:
        found.append(folder)
        return lower_reference(folder)

    Encoder(ormsgpack.Fragment, lower_reference, note).encode(value)
    return found


def refused(path: Path, problem: str) -> Error:
    where = path_text(path[:_SHOWN_KEYS]) + ("..." if len(path) > _SHOWN_KEYS else "")
    error = MissingKey if problem == _NEEDS_KEY else Unserializable
    return error(f"the value at {where!r} {problem}")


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
