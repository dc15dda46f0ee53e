"""Decides whether two encoded values are the same argument. Nothing made here is ever stored.

Values are brought to one form: dicts and sets in one order, secrets in clear, classes under their
present names, and objects with their present defaults and without their caches.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any, Literal

import ormsgpack
from blake3 import blake3

from .._errors import MissingKey
from .._format.folders import StoredFolder
from .._format.framing import parsing
from .._format.tags import Tag
from .decode import decode
from .encode import memory_packer
from .fields import Field, cached_names, fields_of
from .hints import renamed
from .kinds import kind_of
from .present import Present, PresentNames
from .references import lower_reference
from .tree import Encoded, Tagged, Unpacker, Unseal, expect

Mode = Literal["strict", "lenient", "loose"]

_MEMO_BYTES = 64 << 20
_ENTRY_BYTES = 1024  # about what a small node takes, on top of twice its payload
_LARGEST_MEMOIZED = 64 << 10  # a larger payload is seldom repeated, but its parts are
_NODE = ormsgpack.Ext(Tag.TUPLE, b"")  # stands for any node, whose own digest follows
_SORTED = ormsgpack.OPT_SORT_KEYS | ormsgpack.OPT_PASSTHROUGH_TUPLE
_OBJECTS = (Tag.DATACLASS, Tag.ATTRS, Tag.PYDANTIC, Tag.REGISTERED, Tag.NAMED_TUPLE)


class Comparer:
    """Threads may share one. Its trees share nodes, so they must not be changed.

    "strict" counts all but cached properties. "lenient" also leaves out what is probably a cache.
    "loose" is lenient, and ignores which module a class is in.
    """

    def __init__(self, mode: Mode) -> None:
        self._is_strict = mode == "strict"
        self._names = PresentNames(without_modules=mode == "loose")
        self._defaults: dict[tuple[type | None, str], list[Any]] = {}
        self._nodes: dict[tuple[int, Encoded], Any] = {}
        self._digests: dict[int, tuple[Tagged, bytes]] = {}  # holding a node reserves its id
        self._memo_bytes = 0

    def tree(self, data: Encoded, unseal: Unseal | None = None) -> Any:
        with parsing("a stored value"):
            return _in_order(self._read(data, unseal))

    def digest(self, data: Encoded, unseal: Unseal | None = None) -> bytes:
        with parsing("a stored value"):
            return self.digest_of(self._read(data, unseal))

    def digest_of(self, tree: Any) -> bytes:
        """For what `tree` returned, a part of that, or a list or dict of such parts."""
        packed, nodes = _pack_sorted(tree)
        known = self._digests.get
        digests = [(known(id(node)) or self._with_digest(node))[1] for node in nodes]
        return blake3(packed).update(b"".join(digests)).digest(16)

    def _with_digest(self, node: Tagged) -> tuple[Tagged, bytes]:
        return node, self.digest_of(list(node))

    def _read(self, data: Encoded, unseal: Unseal | None) -> Any:
        if self._memo_bytes > _MEMO_BYTES:
            self._nodes, self._digests, self._memo_bytes = {}, {}, 0
        return _Reader(self, unseal or _no_key).unpack(data)

    def _remember(self, tag: int, data: Encoded, node: Any) -> None:
        if len(data) <= _LARGEST_MEMOIZED and self._memo_bytes <= _MEMO_BYTES:
            self._memo_bytes += 2 * len(data) + _ENTRY_BYTES
            self._nodes[tag, data] = node
            if type(node) is Tagged:
                self._digests[id(node)] = self._with_digest(node)

    def _normal(self, node: Tagged, live: Callable[[], Any]) -> Tagged:
        """The nodes inside it are in their normal form already."""
        tag, payload = node
        if tag in _OBJECTS:
            tag, payload = self._object(tag, payload, live)
        elif tag in (Tag.SET, Tag.FROZENSET):
            payload = sorted(payload, key=self.digest_of)
        elif tag == Tag.MAP:
            pairs = map(list, zip(payload[::2], payload[1::2], strict=True))
            payload = list(chain.from_iterable(sorted(pairs, key=self.digest_of)))
        elif tag == Tag.FOLDER:  # neither where it was nor when its files were written
            stored = StoredFolder.of(payload)
            payload = [stored.listing, stored.chunks]
        elif tag == Tag.REFERENCE:
            payload = renamed(payload, self._names.rename)
        elif tag in (Tag.ENUM, Tag.EXCEPTION, Tag.DEFAULT_DICT) and payload[0] is not None:
            payload = [renamed(payload[0], self._names.rename), *payload[1:]]
        return Tagged(tag, _in_order(payload))

    def _object(self, tag: int, payload: list[Any], live: Callable[[], Any]) -> Tagged:
        name, stored, *more = payload
        if tag == Tag.REGISTERED:
            present = self._names.of_registered(name)
        else:
            present = self._names.of_class(name, *more[3:])
        if present.has_functions or type(stored) is not dict:
            return Tagged(tag, [present.name, stored])
        values, extra, private = _flat(stored, *more[1:3])
        cls = present.cls
        fields = fields_of(cls) if cls else {}
        left_out = set(cached_names(cls or object))
        if not self._is_strict:
            left_out |= {*private, *(name for name, field in fields.items() if field.is_cache)}
            if kind_of(cls) if cls else tag == Tag.PYDANTIC:
                undeclared = values.keys() - fields.keys() - set(extra)
                left_out |= {name for name in undeclared if name.startswith("_")}
        for name, field in fields.items():
            if name not in values and name not in left_out:
                for default in self._default(present, name, field, live):
                    values[name] = default
        kept = {name: value for name, value in values.items() if name not in left_out}
        return Tagged(tag if tag == Tag.NAMED_TUPLE else Tag.DATACLASS, [present.name, kept])

    def _default(
        self, present: Present, name: str, field: Field, live: Callable[[], Any]
    ) -> list[Any]:
        """Empty if the field has none that can be stored."""
        if field.default is None:
            return []
        if field.reads_instance:
            return self._tree_of(lambda: getattr(live(), name))
        key, default = (present.cls, name), field.default
        if key not in self._defaults:
            self._defaults.setdefault(key, self._tree_of(lambda: default(None)))
        return self._defaults[key]

    def _tree_of(self, make: Callable[[], Any]) -> list[Any]:
        with suppress(Exception):  # the class's own code runs here
            return [self.tree(memory_packer(lower_reference)(make()))]
        return []


class _Reader(Unpacker):
    def __init__(self, comparer: Comparer, unseal: Unseal) -> None:
        super().__init__(unseal)
        self._comparer = comparer
        self._known = comparer._nodes.get

    def _hook(self, tag: int, data: Encoded) -> Any:
        if len(data) <= _LARGEST_MEMOIZED and (node := self._known((tag, data))) is not None:
            return node
        try:
            if tag == Tag.ORDERED_DICT:
                node = self._ordered(data)
            elif (node := super()._hook(tag, data)) is not None and tag != Tag.SEALED:
                node = self._comparer._normal(node, lambda: self._live(tag, data))
            self._comparer._remember(tag, data, node)
        except BaseException as error:
            self._failure = error
            raise
        return node

    def _ordered(self, data: Encoded) -> Tagged:
        """Reads the items as a flat list, as a mapping would be sorted."""
        outer = ormsgpack.unpackb(data, ext_hook=Tagged)
        if type(outer) is Tagged:
            flat = super()._hook(Tag.MAP, outer.payload).payload
        else:
            items = super()._hook(Tag.ORDERED_DICT, data).payload.items()
            flat = list(chain.from_iterable(items))
        return Tagged(Tag.ORDERED_DICT, Tagged(Tag.MAP, _in_order(flat)))

    def _live(self, tag: int, data: Encoded) -> Any:
        return decode(ormsgpack.packb(ormsgpack.Ext(tag, bytes(data))), self._unseal)


def _flat(
    stored: dict[str, Any], extra: Any = None, private: Any = None
) -> tuple[dict[str, Any], list[str], list[str]]:
    """An object's values, and which are a model's extra and private ones.

    A model that was stored by its attributes holds those two kinds in dicts of their own.
    """
    values = dict(stored)
    values.pop("__pydantic_fields_set__", None)
    held = [values.pop(f"__pydantic_{kind}__", None) or {} for kind in ("extra", "private")]
    values |= expect(dict, held[0]) | expect(dict, held[1])
    return values, expect(list, extra or list(held[0])), expect(list, private or list(held[1]))


def _pack_sorted(tree: Any) -> tuple[bytes, list[Tagged]]:
    nodes: list[Tagged] = []

    def note(node: Any) -> ormsgpack.Ext:
        nodes.append(expect(Tagged, node))
        return _NODE

    return ormsgpack.packb(tree, note, _SORTED), nodes


def _in_order(tree: Any) -> Any:
    """With its dicts sorted, so that a diff finds no difference in their order."""
    if type(tree) not in (list, dict):
        return tree
    packed, nodes = _pack_sorted(tree)
    take = iter(nodes).__next__
    return ormsgpack.unpackb(packed, ext_hook=lambda *_: take())


def _no_key(payload: Any) -> bytes:
    raise MissingKey("the value is encrypted; open the store with key=")
