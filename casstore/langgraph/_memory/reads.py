"""Answers a search or a listing, reading no further than its limit."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice, takewhile
from typing import TypeVar

from langgraph.store.base import ListNamespacesOp, SearchOp

from ..._adapter import Memories, StoredMemory, passing_over_damage
from .filters import WILDCARD, fits, passes

T = TypeVar("T")


def search(memories: Memories, op: SearchOp) -> list[StoredMemory]:
    addresses = memories.addresses(op.namespace_prefix)
    if not op.filter:  # then the memories before the offset need not be loaded
        return list(_page(_loaded(memories, islice(addresses, op.offset, None)), 0, op.limit))
    found = (memory for memory in _loaded(memories, addresses) if passes(memory.value, op.filter))
    return list(_page(found, op.offset, op.limit))


def _loaded(
    memories: Memories, addresses: Iterable[tuple[tuple[str, ...], str]]
) -> Iterator[StoredMemory]:
    """Leaves out a memory that is damaged, or was deleted after it was listed."""
    for namespace, key in addresses:
        with passing_over_damage():
            if memory := memories.get(namespace, key):
                yield memory


def list_namespaces(memories: Memories, op: ListNamespacesOp) -> list[tuple[str, ...]]:
    conditions = op.match_conditions or ()
    prefixes = [condition.path for condition in conditions if condition.match_type == "prefix"]
    start = max((tuple(takewhile(WILDCARD.__ne__, p)) for p in prefixes), key=len, default=())
    depth = None  # how many of a namespace's labels decide its part in the answer
    if op.max_depth is not None and len(prefixes) == len(conditions):
        depth = max([op.max_depth, *map(len, prefixes)])
    found = (
        namespace[: op.max_depth]
        for namespace in memories.namespaces(start, depth)
        if all(fits(namespace, condition) for condition in conditions)
    )
    return list(_page((namespace for namespace, _ in groupby(found)), op.offset, op.limit))


def _page(items: Iterable[T], offset: int, limit: int) -> Iterator[T]:
    return islice(islice(items, offset, None), limit)
