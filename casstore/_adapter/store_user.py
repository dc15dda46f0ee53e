"""The base of the adapters that take an open store, or a location to open."""

import asyncio
from typing import Self

from .._opening import Location
from .._store import Store, open


class StoreUser:
    store: Store

    def _use(self, store: Store | Location) -> None:
        self._owns_store = not isinstance(store, Store)
        self.store = store if isinstance(store, Store) else open(store)

    def close(self) -> None:
        """Close the store, if this object opened it."""
        if self._owns_store:
            self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await asyncio.to_thread(self.close)
