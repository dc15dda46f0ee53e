"""Tells when an effect's id cannot be an earlier one that other code spelled another way.

An id's digest changes when its class moves or gains a field, and finding the effect then means
reading all of the family's. So the family notes the shape of each id: its classes, with the names
of their attributes. While all the ids of a function have one shape, the digest alone decides.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from .._format import heads
from .._format.framing import parsing, utf8
from .._format.heads import Head
from .._format.tags import Tag
from .._log.operations import Write
from .._values.comparable import Comparer
from .._values.tree import Encoded, Tagged, read_tree
from .identity import no_key
from .session import Session

ID_SHAPES = "id-shapes"
OF_A_CLASS = {Tag.ENUM, Tag.NAMED_TUPLE, Tag.DATACLASS, Tag.PYDANTIC, Tag.ATTRS, Tag.REGISTERED}

_NAMING_A_CLASS = OF_A_CLASS | {Tag.EXCEPTION, Tag.DEFAULT_DICT}
# It sorts after the effects, so a copy that has taken an effect will also come to its shape.
_PREFIX = b"\xff" * heads.TOKEN_BYTES
_DIGEST_BYTES = 7


class IdShapes:
    """Those of one function's effects. The family must have its salt."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name = session, name
        self._unseal = session.engine.guard.unseal or no_key
        self._prefix = heads.effect_key(session.head.family, _PREFIX + self._digest(""))

    def are_all_like(self, business_id: Encoded) -> bool:
        """Whether an equal id would also have the same digest."""
        noted = [key for key, _ in self._session.engine.backend.heads(self._prefix, b"", 2)]
        if noted != [self._key(business_id)]:
            return False
        # An attribute that looks like a cache is in the digest, but does not tell ids apart.
        trees = read_tree(business_id), Comparer("loose").tree(business_id, self._unseal)
        stored, compared = (sorted(names for _, names in _objects(tree)) for tree in trees)
        return stored == compared

    def note(self, ids: Iterable[Encoded]) -> None:
        """An id, before its effect begins. The first time, all the stored ids must come with it."""
        log = self._session.engine.log
        keys = set(filter(None, map(self._key, ids)))
        if new := sorted(key for key in keys if log.view(key).find_head() is None):
            head = Head("id shape", family=self._session.head.family, features=(ID_SHAPES,))
            log.header.add(ID_SHAPES)
            log.append(*(Write(key, new=head, cache=False) for key in new))

    def _key(self, business_id: Encoded) -> bytes | None:
        with parsing("an effect's id"):
            shape = sorted(set(_objects(read_tree(business_id, self._unseal))))
        return self._prefix + self._digest(repr(shape)) if shape else None

    def _digest(self, text: str) -> bytes:
        """It is salted, since the attributes' names may be those of a sealed value."""
        data = utf8(f"shape {text}")
        key = self._session.ledger.key_of(self._name, data, create=False, secret=False)
        assert key is not None
        return key[-_DIGEST_BYTES:]


def _objects(tree: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The class of each, and the names of its attributes."""
    if type(tree) is Tagged:
        if tree.tag in _NAMING_A_CLASS:
            name, stored, *more = tree.payload
            names = tuple(sorted(stored)) if type(stored) is dict else ()
            yield repr([int(tree.tag), name, more[3:]]), names
        yield from _objects(tree.payload)
    elif type(tree) in (list, dict):
        for child in tree.values() if type(tree) is dict else tree:
            yield from _objects(child)
