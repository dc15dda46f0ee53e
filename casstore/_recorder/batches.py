"""Tells when an error that one of several concurrent calls raised can have reached other code."""

import asyncio
import sys
import weakref
from types import FrameType
from typing import Any, NamedTuple

from .safe_point import current_task

_COLLECTING = {("asyncio.tasks", "_wait"), ("asyncio.taskgroups", "__aexit__")}


class Batch(NamedTuple):
    """Tasks that are being collected together. Their errors are theirs until that wait ends."""

    waits: tuple["asyncio.Future[Any]", ...]
    is_certain: bool  # the failed task is known to be one of them

    @property
    def is_over(self) -> bool:
        return any(wait.done() for wait in self.waits)


class Batches:
    """asyncio has no public way to ask what a task waits for. Without one, there is no batch."""

    def __init__(self) -> None:
        self._of_task: weakref.WeakKeyDictionary[asyncio.Task[Any], Batch | None] = (
            weakref.WeakKeyDictionary()
        )

    def current(self) -> Batch | None:
        task = current_task()
        if task is None:
            return None
        known = self._of_task.get(task)
        if known is None or known.is_over:
            self._survey()
        return self._of_task[task]

    def _survey(self) -> None:
        tasks = asyncio.all_tasks()
        waits = [wait for task in tasks if (wait := _collecting_wait(task)) is not None]
        batch = Batch(tuple(waits), is_certain=False) if waits else None
        self._of_task.update(dict.fromkeys(tasks, batch))
        for wait in waits:
            gathered = tasks.intersection(getattr(wait, "_children", ()))
            self._of_task.update(dict.fromkeys(gathered, Batch((wait,), is_certain=True)))


def _collecting_wait(task: "asyncio.Task[Any]") -> "asyncio.Future[Any] | None":
    """The future on which `task` waits in gather, wait or a TaskGroup."""
    wait = getattr(task, "_fut_waiter", None)
    frame, awaited = None, task.get_coro()
    while hasattr(awaited, "cr_frame"):
        frame, awaited = awaited.cr_frame, awaited.cr_await  # type: ignore[union-attr]
    where = frame and (frame.f_globals.get("__name__"), frame.f_code.co_name)
    if frame and where == ("asyncio.tasks", "wait_for"):  # before Python 3.12
        wait = frame.f_locals.get("fut")
    return wait if hasattr(wait, "_children") or where in _COLLECTING else None


def running_frames() -> list[FrameType]:
    """Innermost first."""
    frames, frame = [], sys._getframe().f_back
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames
