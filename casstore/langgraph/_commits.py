"""Commits a thread's records in as few flushes as it can."""

import os
import threading
from concurrent.futures import Future
from typing import NamedTuple

from .._chain.writer import Append, Draft
from .._engine import Engine
from .._format import heads


class Batch(NamedTuple):
    name: str
    drafts: list[Draft]
    done: Future[None]


class Commits:
    """LangGraph hands over a task's writes and the next checkpoint at once, on two threads."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._open: dict[tuple[int, str], Batch] = {}  # by process too, in case of a fork

    def add(self, name: str, draft: Draft) -> Batch:
        slot = os.getpid(), name
        with self._lock:
            batch = self._open.get(slot)
            if batch is None:
                batch = self._open[slot] = Batch(name, [], Future())
            batch.drafts.append(draft)
        return batch

    def flush(self, batch: Batch) -> None:
        """Returns when the batch is durable. The first of its callers commits it for all."""
        slot = os.getpid(), batch.name
        with self._lock:
            if is_first := self._open.get(slot) is batch:
                del self._open[slot]
        if is_first:
            try:
                commit(self._engine, batch.name, batch.drafts)
            except BaseException as error:
                batch.done.set_exception(error)
                raise
            batch.done.set_result(None)
        batch.done.result()


def commit(engine: Engine, name: str, drafts: list[Draft]) -> None:
    key = heads.run_key(name)
    engine.writer.write(Append(key, engine.editor(key, name, heads.LANGGRAPH), drafts))
