"""Which recording, and which call in it, the running code belongs to."""

import os
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from .._errors import InvalidInput

if TYPE_CHECKING:
    from .call import Call
    from .driving import Driver
    from .session import Session


class Task:
    """A framework's unit of work, which runs again from its start after a crash or a pause."""

    session: "Session | None" = None  # None if its checkpoints are not kept in a casstore
    fatal_error: type[Exception]  # the framework never turns one of these into text for a model

    async def wait_for_checkpoints(self, driver: "Driver", *, own: bool) -> None:
        """Until those that a restart needs to find its calls are stored, if saves can lag.

        With `own`, a restart must also give the task the very same input.
        """

    def skip(self, used: Mapping[str, int]) -> None:
        """A call was replayed. When it ran, `count_use` counted these."""


class Scope(NamedTuple):
    session: "Session"
    call: "Call | None" = None
    task: Task | None = None


current: ContextVar[Scope | None] = ContextVar("casstore_scope", default=None)

# Each recording that is under way in this process, with the thread that began it.
under_way: dict["Session", int] = {}

# Each adapter that is imported adds the function that gives its framework's running task.
task_finders: list[Callable[[], Task | None]] = []


def scope_for(name: str, *, prefer_task: bool = False) -> Scope | None:
    """None means that the function is simply called. A recording goes before a task in it."""
    scope = current.get()
    task = next(filter(None, (find() for find in task_finders)), None)
    if task and (session := task.session) and (not scope or _gives_way(scope, prefer_task)):
        scope = scope if scope and scope.session is session else Scope(session)
    if scope is not None:
        scope.session.check_open(name)
        return scope._replace(task=task)
    thread = threading.current_thread()
    owners = [ident for session, ident in list(under_way.items()) if session.pid == os.getpid()]
    if owners and thread is not threading.main_thread() and thread.ident not in owners:
        raise InvalidInput(
            f"{name!r} was called from a thread that is outside the recording under way, so it"
            " would go unrecorded; start threads with run.map, or in a copy of the caller's context"
        )
    return None


def _gives_way(scope: Scope, prefer_task: bool) -> bool:
    """To a task inside it, as a subgraph's, which resumes from checkpoints of its own."""
    is_never_replayed = scope.call is not None and scope.call.holds_handle
    return (prefer_task or scope.session.is_task) and not is_never_replayed


def count_use(task: Task, counter: str) -> None:
    """The running calls of `task` have advanced one of its counters."""
    scope = current.get()
    for call in [*scope.call.ancestors(), scope.call] if scope and scope.call else ():
        if call.task is task:
            used = call.marks.get("used", {})
            call.marks["used"] = used | {counter: used.get(counter, 0) + 1}
