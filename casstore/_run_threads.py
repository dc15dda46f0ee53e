"""A thread for each run with async steps that must read before they write, to keep their order."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")


class RunThreads:
    def __init__(self) -> None:
        # By process too, since a forked child has none of these threads. Each ends with its work.
        self._executors: WeakValueDictionary[tuple[int, bytes], Executor] = WeakValueDictionary()

    def is_busy(self, key: bytes) -> bool:
        return (os.getpid(), key) in self._executors

    async def call(self, key: bytes, work: Callable[[], T]) -> T:
        """`work` runs after the run's earlier work, even if the caller is cancelled."""
        import asyncio  # which is slow to load, and loaded by now

        try:
            from concurrent.futures import ThreadPoolExecutor

            # The list keeps it in `_executors` until the work is done, and a traceback no longer.
            kept = [self._executors.setdefault((os.getpid(), key), ThreadPoolExecutor(1))]
            future = kept[0].submit(work)
        except RuntimeError:  # the store is closed, or the interpreter is shutting down
            return work()
        future.add_done_callback(lambda _: kept.clear())
        return await asyncio.shield(asyncio.wrap_future(future))

    def wait(self, key: bytes) -> None:
        """For the work that the run has been given so far."""
        if executor := self._executors.get((os.getpid(), key)):
            with suppress(RuntimeError):  # at shutdown, when that work is finished anyway
                executor.submit(lambda: None).result()

    def close(self, *, wait: bool = True) -> None:
        for (pid, _), executor in list(self._executors.items()):
            if pid == os.getpid():
                executor.shutdown(wait)
