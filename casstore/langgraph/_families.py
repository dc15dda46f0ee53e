"""Keeps a graph that is still running from bringing back a thread that was deleted.

A run gets a new family each time that it is created. The saver remembers the family of each root
checkpoint that it has read or saved, and the store refuses what builds on one of another family.
So it does not matter which process deleted the thread, and nothing of it stays in the store.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, get_checkpoint_id

from .._adapter import Deleted, Draft, Receipt

_GENERATION_ENTRIES = 50_000  # two generations are kept
_GONE = b"gone"  # no run has this family

_logger = logging.getLogger("casstore.langgraph")


class Families:
    """Threads may share one. With a checkpoint of None, an entry is the thread's last family."""

    def __init__(self) -> None:
        self._recent: dict[int, bytes | None] = {}
        self._older: dict[int, bytes | None] = {}

    def of(self, name: str, checkpoint: str | None) -> bytes | None:
        """The family that a root checkpoint's tasks belong to. None if any will do."""
        # Tasks may write before their checkpoint is saved.
        return self.known(name, checkpoint) or self.known(name, None)

    def known(self, name: str, checkpoint: str | None) -> bytes | None:
        key = hash((name, checkpoint))
        return self._recent.get(key, self._older.get(key))

    def add(self, name: str, checkpoint: str | None, family: bytes | None) -> None:
        if len(self._recent) >= _GENERATION_ENTRIES:
            self._older, self._recent = self._recent, {}
        self._recent[hash((name, checkpoint))] = family

    def read(
        self, name: str, config: RunnableConfig, family: bytes | None, found: CheckpointTuple | None
    ) -> None:
        """`family` is None if there is no such thread."""
        settings = config["configurable"]
        is_root = not settings.get("checkpoint_ns")
        if family:
            self.add(name, None, family)
        if is_root and found:
            self.add(name, get_checkpoint_id(found.config), family)
        elif is_root and "__pregel_runtime" in settings:
            # A graph is about to start afresh, which a mere look at the state does not mean.
            self.add(name, None, family)
            self.add(name, get_checkpoint_id(config), family)

    def deleted(self, name: str) -> None:
        if not self.known(name, None):
            self.add(name, None, _GONE)

    def expected(self, name: str, config: RunnableConfig, draft: Draft) -> bytes | None:
        """The family that the run must have for this record. None if it may create the run."""
        note = draft.note
        if note["lane"]:
            root = config["configurable"].get("checkpoint_map", {}).get("")
            is_first = draft.is_step and not root and "parent" not in note
            return None if is_first else self.of(name, root)
        if not draft.is_step:
            return self.of(name, note["key"])
        # To put back a checkpoint that was read is to restore the thread on purpose.
        is_free = "parent" not in note or self.known(name, note["key"]) not in (None, _GONE)
        return None if is_free else self.known(name, note["parent"])

    def saved(self, name: str, draft: Draft, receipt: Receipt) -> None:
        self.add(name, None, receipt.head.family)
        if not draft.note["lane"]:
            self.add(name, draft.note["key"], receipt.head.family)

    @contextmanager
    def refusable(self, name: str, draft: Draft) -> Iterator[None]:
        """What builds on a refused checkpoint is refused too."""
        try:
            yield
        except Deleted:
            if draft.is_step and not draft.note["lane"]:
                self.add(name, draft.note["key"], _GONE)
            _logger.warning("thread %r was deleted, so a late write to it is dropped", name)
            raise
