"""Commits a thread's records in as few flushes as it can."""

import os
import threading
from collections import defaultdict

from .._chain.writer import Append, Draft
from .._engine import Engine
from .._errors import Unserializable
from .._format import heads
from ._prompts import system_prompt

_LINGER_SECONDS = 0.0005  # long enough for a checkpoint that is on its way


class Batch:
    def __init__(self, name: str) -> None:
        self.name = name
        self.drafts: list[Draft] = []
        self.is_final = False
        self.is_taken = False  # by the caller who commits it
        self.failure: BaseException | None = None
        self.pending = threading.Lock()  # held until it is committed; far cheaper than a Future
        self.pending.acquire()


class Commits:
    """LangGraph hands over a task's writes and the next checkpoint at once, on two threads."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # By process, since a forked child has none of the threads that were using them.
        self._locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
        self._open: dict[tuple[int, str], Batch] = {}

    def add(self, name: str, draft: Draft, *, is_final: bool = False) -> Batch:
        slot = os.getpid(), name
        with self._locks[slot[0]]:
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

    def close(self, name: str) -> None:
        """Keep later records out of the batch that is open."""
        slot = os.getpid(), name
        with self._locks[slot[0]]:
            self._open.pop(slot, None)

    def flush(self, batch: Batch, draft: Draft) -> None:
        """Returns when the draft is durable. The batch's first caller commits it for all."""
        slot = os.getpid(), batch.name
        with self._locks[slot[0]]:
            is_first, batch.is_taken = not batch.is_taken, True
            if self._open.get(slot) is batch:
                del self._open[slot]
        if is_first:
            try:
                commit(self._engine, batch.name, batch.drafts, is_final=batch.is_final)
            except BaseException as error:
                batch.failure = error
            finally:
                batch.pending.release()
        else:
            with batch.pending:
                pass
        if batch.failure is not None:
            if len(batch.drafts) == 1 or not isinstance(batch.failure, Unserializable):
                raise batch.failure
            commit(self._engine, batch.name, [draft])  # another one may be what is too large


def commit(engine: Engine, name: str, drafts: list[Draft], *, is_final: bool = False) -> None:
    key = heads.run_key(name)
    edit = engine.editor(key, name, heads.LANGGRAPH)
    engine.writer.write(Append(key, edit, drafts, pack=system_prompt if is_final else None))
