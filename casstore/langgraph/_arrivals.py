"""Lets a task wait for a checkpoint that LangGraph is saving in the background."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from weakref import WeakValueDictionary

_REMEMBERED_FAILURES = 100


class Arrivals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._awaited: WeakValueDictionary[str, Future[None]] = WeakValueDictionary()
        self._failed: dict[str, Future[None]] = {}

    def expect(self, checkpoint_id: str) -> Future[None]:
        """It ends with the next save of this id, or with the error of one that has failed."""
        with self._lock:
            failed = self._failed.get(checkpoint_id)
            return failed or self._awaited.setdefault(checkpoint_id, Future())

    @contextmanager
    def saving(self, checkpoint_id: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            with self._lock:
                failed = self._failed[checkpoint_id] = self._awaited.pop(checkpoint_id, Future())
                if len(self._failed) > _REMEMBERED_FAILURES:
                    del self._failed[next(iter(self._failed))]
            failed.set_exception(error)
            raise
        with self._lock:
            awaited = self._awaited.pop(checkpoint_id, None)
        if awaited:
            awaited.set_result(None)
