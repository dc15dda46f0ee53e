"""Records the calls that a workflow's executors make.

A superstep runs again from the checkpoint before it. The framework saves or loads that checkpoint
in the task that drives the workflow, and the tasks of the executors inherit its context.
"""

import asyncio
from contextlib import suppress
from contextvars import ContextVar
from weakref import ref

from agent_framework import MiddlewareFailure, WorkflowCheckpoint

from .._adapter import Task, TaskSession, TaskSessions, task_finders

_current: ContextVar["Superstep | None"] = ContextVar("casstore_superstep", default=None)


class Superstep(Task):
    unhandled = MiddlewareFailure

    def __init__(self, session: TaskSession, outer: "Superstep | None") -> None:
        self.session = session
        self.outer = outer  # that of the executor in which this workflow runs
        self._driver = ref(task) if (task := asyncio.current_task()) else None

    def is_driven_here(self) -> bool:
        with suppress(RuntimeError):  # a sync executor has a thread, with no event loop
            return self._driver is not None and self._driver() is asyncio.current_task()
        return False


def begin_superstep(sessions: TaskSessions, checkpoint: WorkflowCheckpoint, lane: str) -> None:
    """The one that `checkpoint` leads to, if it has messages to deliver."""
    step = running_superstep()
    if any(checkpoint.messages.values()):
        marks = {"lane": lane, "key": checkpoint.checkpoint_id}
        step = Superstep(sessions.begin(checkpoint.workflow_name, marks), step)
    _current.set(step)


def running_superstep() -> Superstep | None:
    """The code that drives a workflow is no part of it."""
    step = _current.get()
    return step.outer if step and step.is_driven_here() else step


task_finders.append(running_superstep)
