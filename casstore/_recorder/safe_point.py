"""Tells whether a snapshot is a safe boundary: whether it can reflect every call made so far."""

import asyncio
import weakref
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class _Delivery:
    is_vouched_for: bool = False


_last_delivery: ContextVar[_Delivery | None] = ContextVar("casstore_delivery", default=None)


class Activity:
    """Not safe for threads; the session's lock guards it."""

    def __init__(self) -> None:
        self.started = 0  # calls and maps, ever
        self.running: set[object] = set()
        # A task that has a result may not have put it into the state yet.
        self._deliveries: weakref.WeakKeyDictionary[asyncio.Task[object], _Delivery] = (
            weakref.WeakKeyDictionary()
        )

    def begin(self, work: object) -> None:
        self.started += 1
        self.running.add(work)

    def end(self, work: object) -> None:
        if work not in self.running:
            return
        self.running.remove(work)
        if task := current_task():
            _vouch()
            delivery = self._deliveries[task] = _Delivery()
            _last_delivery.set(delivery)

    def is_quiet(self) -> bool:
        if self.running:
            return False
        _vouch()
        ours = current_task()
        for task, delivery in list(self._deliveries.items()):
            if not (task.done() or task is ours or delivery.is_vouched_for):
                return False
            del self._deliveries[task]
        return True


def _vouch() -> None:
    """Code that runs on from a result, even in a task or thread begun since, has dealt with it."""
    if delivery := _last_delivery.get():
        delivery.is_vouched_for = True


def current_task() -> "asyncio.Task[object] | None":
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None
