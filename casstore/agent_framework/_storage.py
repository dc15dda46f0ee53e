"""The framework's `CheckpointStorage` protocol."""

import asyncio
import logging
import os
from weakref import WeakValueDictionary

from agent_framework import WorkflowCheckpoint
from agent_framework.exceptions import WorkflowCheckpointException

from .. import Error, NotFound, Store
from .._adapter import Draft, StoreUser, TaskSessions
from ._checkpoints import Checkpoints
from ._supersteps import record_next_superstep

_logger = logging.getLogger("casstore.agent_framework")


class _NoCheckpoint(NotFound, WorkflowCheckpointException):
    pass


class CasstoreCheckpointStorage(StoreUser):
    """Keeps each workflow's checkpoints as the steps of a run with the workflow's name.

    `store` is an open store, or a location to open. `close` closes it only in the second case. The
    run cannot be forked; to branch, resume from an earlier checkpoint. gc keeps the latest
    checkpoint of each execution and branch.

    Nothing is pickled. `raw_representation` comes back as `None`, a subclass of `Message` needs
    `casstore.register`, and a `response_type` cannot be `Annotated`, `NewType` or `Callable`.
    Loading may import the framework's modules, but none of yours.

    Recorded calls in executors replay as those of a LangGraph node do. All executions of a workflow
    share its effects. Executors of one superstep that make the same call get its results in the
    order that they ask. In a functional workflow, a call is not recorded.

    A contract reaches the shared state by its keys, and the rest by `messages`, `requests`,
    `executors`, `kwargs`, `steps` and `metadata`. An allowlist must cover `messages`.
    `encrypt=["customer"]` does not cover that customer sent as a message, or quoted in a prompt;
    encrypt `messages` and `requests` too. The framework's `SecretString` is sealed like a `Secret`.
    """

    def __init__(self, store: Store | str | os.PathLike[str]) -> None:
        self._use(store)
        self._checkpoints = Checkpoints(self.store)
        self._sessions = TaskSessions(self._checkpoints.runs)
        self._saving: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        """Durable on return. The checkpoint is captured before anything is awaited."""
        try:
            draft = self._checkpoints.capture(checkpoint)
            lane = await asyncio.shield(self._commit(checkpoint.workflow_name, draft))
            record_next_superstep(self._sessions, checkpoint, lane)
            return str(draft.note["key"])
        except Error as error:
            # A graph workflow catches this and carries on, with nothing to resume from.
            name = getattr(checkpoint, "workflow_name", None)
            _logger.error("A checkpoint of workflow %r was NOT saved: %s", name, error)
            raise

    async def _commit(self, workflow: str, draft: Draft) -> str:
        """A checkpoint's lane depends on the saves before it, so a workflow's saves take turns."""
        async with self._saving.setdefault((asyncio.get_running_loop(), workflow), asyncio.Lock()):
            return await asyncio.to_thread(self._checkpoints.commit, workflow, draft)

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        """Finds the id in any workflow, or raises `WorkflowCheckpointException` and `NotFound`."""
        found = await asyncio.to_thread(self._checkpoints.load, checkpoint_id)
        if found is None:
            raise _NoCheckpoint(f"No checkpoint found with ID {checkpoint_id}")
        record_next_superstep(self._sessions, *found)
        return found.checkpoint

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        """In the order in which they were first saved. All are held in memory at once."""
        return await asyncio.to_thread(self._checkpoints.load_all, workflow_name)

    async def list_checkpoint_ids(self, *, workflow_name: str) -> list[str]:
        """In the order in which they were first saved. This decodes no state."""
        return list(await asyncio.to_thread(self._checkpoints.ranks, workflow_name))

    async def get_latest(self, *, workflow_name: str) -> WorkflowCheckpoint | None:
        """The one with the greatest timestamp. If it cannot be read, no older one is returned.

        In a tie, it takes one that no other continues, and then the greatest id.
        """
        found = await asyncio.to_thread(self._checkpoints.latest, workflow_name)
        return found.checkpoint if found else None

    async def delete(self, checkpoint_id: str) -> bool:
        """This rewrites the steps that follow, so use gc to remove many."""
        return await asyncio.to_thread(self._checkpoints.delete, checkpoint_id)
