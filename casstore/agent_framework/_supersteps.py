"""Records the calls that a workflow's executors make.

A superstep runs again from the checkpoint before it. The framework has no hook around a superstep,
so the storage adds one to the runner that has just saved or loaded that checkpoint.
"""

import inspect
from contextvars import ContextVar
from functools import partial
from typing import Any

from agent_framework import MiddlewareFailure, WorkflowCheckpoint

from .._adapter import Task, TaskSession, TaskSessions, task_finders

_RUN_SUPERSTEP = "_run_iteration"

_current: ContextVar["Superstep | None"] = ContextVar("casstore_superstep", default=None)
task_finders.append(_current.get)


class Superstep(Task):
    fatal_error = MiddlewareFailure

    def __init__(self, session: TaskSession) -> None:
        self.session = session

    async def run(self, runner: Any) -> None:
        _current.set(self)  # the runner gives each superstep a task, and so a context, of its own
        await getattr(type(runner), _RUN_SUPERSTEP)(runner)


def record_next_superstep(
    sessions: TaskSessions, checkpoint: WorkflowCheckpoint, lane: str
) -> None:
    """Does nothing unless a workflow's runner is the caller."""
    if (runner := _calling_runner()) is None:
        return
    vars(runner).pop(_RUN_SUPERSTEP, None)
    if checkpoint.messages:
        marks = {"lane": lane, "key": checkpoint.checkpoint_id}
        step = Superstep(sessions.begin(checkpoint.workflow_name, marks))
        setattr(runner, _RUN_SUPERSTEP, partial(step.run, runner))


def _calling_runner() -> Any:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != "agent_framework._workflows._runner":
        frame = frame.f_back
    return frame and frame.f_locals["self"]
