"""Commits a thread's records in as few flushes as it can."""

import os
import threading

from .._chain.writer import Append, Draft
from .._engine import Engine
from .._format import heads
from ._prompts import system_prompt

_LINGER_SECONDS = 0.0003  # long enough for a thread that is ready to encode its checkpoint


class Batch:
    def __init__(self, name: str) -> None:
        self.name = name
        self.drafts: list[Draft] = []
        self.is_final = False
        self.failure: BaseException | None = None
        self.pending = threading.Lock()  # held until it is committed; far cheaper than a Future
        self.pending.acquire()


class Commits:
    """LangGraph hands over a task's writes and the next checkpoint at once, on two threads."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._open: dict[tuple[int, str], Batch] = {}  # by process too, in case of a fork

    def add(self, name: str, draft: Draft, *, is_final: bool = False) -> Batch:
        slot = os.getpid(), name
        with self._lock:
            batch = self._open.get(slot)
            if batch is None:
                batch = self._open[slot] = Batch(name)
            batch.drafts.append(draft)
            batch.is_final |= is_final
        return batch

    def linger(self, batch: Batch) -> None:
        """Let the checkpoint that follows, on another thread, join the batch."""
        if batch.pending.acquire(timeout=_LINGER_SECONDS):
            batch.pending.release()

    def flush(self, batch: Batch) -> None:
        """Returns when the batch is durable. The first of its callers commits it for all."""
        slot = os.getpid(), batch.name
        with self._lock:
            if is_first := self._open.get(slot) is batch:
                del self._open[slot]
        if is_first:
            try:
                commit(self._engine, batch.name, batch.drafts, is_final=batch.is_final)
            except BaseException as error:
                batch.failure = error
                raise
            finally:
                batch.pending.release()
        else:
            with batch.pending:
                if batch.failure:
                    raise batch.failure


def commit(engine: Engine, name: str, drafts: list[Draft], *, is_final: bool = False) -> None:
    key = heads.run_key(name)
    edit = engine.editor(key, name, heads.LANGGRAPH)
    engine.writer.write(Append(key, edit, drafts, pack=system_prompt if is_final else None))
