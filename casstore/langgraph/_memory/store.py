"""The store that a graph is compiled with."""

import asyncio
from collections.abc import Iterable
from typing import TypeVar

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from ... import Store
from ..._adapter import Location, Memories, MemoryWrite, StoredMemory, StoreUser
from .checks import check_op, check_ttl_config, no_vector_search
from .reads import list_namespaces, search

AnyItem = TypeVar("AnyItem", bound=Item)


class CasstoreStore(StoreUser, BaseStore):
    """Keeps each long-term memory as a run, under the store's contract.

    `store` is an open store, or a location to open. `close` closes it only in the second case.
    `ttl` is LangGraph's `TTLConfig`, in minutes from the last put, get or search. Each such refresh
    is a commit, which `refresh_ttl=False` avoids. An expired memory is never returned. There is no
    vector search, so an `index` or a `query` is refused.

    - Results come in order of namespace and key. Both of an item's times are those of its last put.
    - A search leaves out a damaged memory, and logs a warning. A filter loads each memory under the
      prefix. `$gt`, `$gte`, `$lt` and `$lte` match only numbers. Up to 100 puts of a batch commit
      atomically.
    - A contract reaches a field as `email`, `users.*.email` (namespace and field) or
      `users.*.profile.email` (with the key). Namespaces, keys and top-level names are never sealed.
    - A memory's run is named like `langgraph-store#users#ann##profile`. Listings slow down where
      many such names share over 180 bytes.
    - Every gc erases deleted, overwritten and expired values. A dead memory's name stays, so that
      `copy` carries its deletion to a backup. `idle` removes those too, and no live memory; give it
      longer than the time between two copies.
    """

    supports_ttl = True

    def __init__(
        self,
        store: Store | Location,
        *,
        ttl: TTLConfig | None = None,
        index: IndexConfig | None = None,
    ) -> None:
        if index is not None:
            raise no_vector_search("index")
        if ttl is not None:
            check_ttl_config(ttl)
        self.ttl_config = ttl
        self._use(store)
        self._memories = Memories(self.store)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads see the store as it was before the batch. Its puts are durable on return."""
        ops = list(ops)
        return self._run(ops, self._prepare(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Like `batch`. Values are encoded on the event loop, before this first yields."""
        ops = list(ops)
        return await asyncio.to_thread(self._run, ops, self._prepare(ops))

    def _prepare(self, ops: list[Op]) -> list[MemoryWrite]:
        """Of several puts to one memory, the last counts."""
        for op in ops:
            check_op(op)
        puts = (op for op in ops if isinstance(op, PutOp))
        writes = (self._memories.draft(op.namespace, op.key, op.value, op.ttl) for op in puts)
        return list({write.key: write for write in writes}.values())

    def _run(self, ops: list[Op], writes: list[MemoryWrite]) -> list[Result]:
        results: list[Result] = []
        refreshed: list[StoredMemory] = []
        for op in ops:
            if isinstance(op, GetOp):
                memory = self._memories.get(op.namespace, op.key)
                results.append(_item(Item, memory) if memory else None)
                refreshed += [memory] if memory and op.refresh_ttl else []
            elif isinstance(op, SearchOp):
                found = search(self._memories, op)
                results.append([_item(SearchItem, memory) for memory in found])
                refreshed += found if op.refresh_ttl else []
            elif isinstance(op, ListNamespacesOp):
                results.append(list_namespaces(self._memories, op))
            else:
                results.append(None)
        self._memories.refresh(refreshed)
        self._memories.commit(writes)
        return results


def _item(kind: type[AnyItem], memory: StoredMemory) -> AnyItem:
    """A put makes a new item, as in `InMemoryStore`, so both of its times are the put's."""
    _, namespace, key, value, time = memory
    return kind(value=value, key=key, namespace=namespace, created_at=time, updated_at=time)
