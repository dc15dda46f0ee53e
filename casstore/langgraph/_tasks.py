"""Records the calls that a graph's nodes make.

A crash can lose the last checkpoints, and their tasks then run again under new ids. So a task's
calls are found by its namespace, its superstep and its path, which stay the same.
"""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config

from .. import InvalidInput, NotFound, StorageError
from .._adapter import Driver, Runs, Task, TaskSessions, count_use, task_finders
from ._arrivals import Arrivals
from ._records import thread_name

# LangGraph numbers a task's interrupts, subgraphs and functional tasks in the order of their use.
_INTERRUPTS = "interrupt_counter"
_COUNTERS = (_INTERRUPTS, "subgraph_counter", "call_counter")

_OWN_WAIT_SECONDS = 30
_PARENT_WAIT_SECONDS = 2

_lock = threading.Lock()


class GraphTasks:
    """What the tasks of one saver share."""

    def __init__(self, runs: Runs) -> None:
        self.runs = runs
        self.sessions = TaskSessions(runs)
        self.arrivals = Arrivals()

    def unsaved(self, thread: str, checkpoints: Mapping[str, str]) -> list[Future[None]]:
        """`checkpoints` are ids by namespace."""
        expected = {lane: self.arrivals.expect(key) for lane, key in checkpoints.items()}
        with suppress(NotFound):
            index = self.runs.index(thread)
            return [f for lane, f in expected.items() if not index.find(lane, checkpoints[lane])[0]]
        return list(expected.values())


class GraphTask(Task):
    def __init__(self, config: RunnableConfig) -> None:
        from langgraph.errors import GraphBubbleUp  # the saver alone needs only its own package

        self.fatal_error = GraphBubbleUp
        settings = config["configurable"]
        self._scratchpad = settings["__pregel_scratchpad"]
        self._checkpoints: dict[str, str] = settings["checkpoint_map"]
        self._lane: str = settings["checkpoint_ns"].rpartition("|")[0]
        self._parents = {lane: key for lane, key in self._checkpoints.items() if lane != self._lane}
        self._saves_at_exit = settings.get("__pregel_durability") == "exit"
        shared = getattr(settings.get("__pregel_checkpointer"), "_tasks", None)
        if isinstance(shared, GraphTasks):
            self._shared = shared
            superstep, path = self._scratchpad.step, config["metadata"]["langgraph_path"]
            marks = {"lane": self._lane, "key": f"{superstep} {path}", "superstep": superstep}
            marks["checkpoint"] = self._checkpoints[self._lane]
            marks |= {"root": self._checkpoints[""]} if self._lane else {}
            self.session = shared.sessions.begin(thread_name(settings["thread_id"]), marks)
        for name in _COUNTERS:
            counter = _Counter(self, name, getattr(self._scratchpad, name))
            object.__setattr__(self._scratchpad, name, counter)

    async def wait_for_checkpoints(self, driver: Driver, *, own: bool) -> None:
        if own:
            await self._wait_for_own(driver)
        elif self._lane and not self._saves_at_exit and not driver.blocks_event_loop:
            # A subgraph's namespace holds the ids of the tasks around it. Should these be lost, a
            # restart repeats tools, which is better than a graph that hangs.
            with suppress(TimeoutError):
                await self._wait(driver, self._parents, _PARENT_WAIT_SECONDS)

    async def _wait_for_own(self, driver: Driver) -> None:
        if self._saves_at_exit:
            raise InvalidInput(
                "with durability='exit' a crash would lose the step that asked for this effect, and"
                " the model could ask again; use 'async' or 'sync'"
            )
        try:
            if driver.blocks_event_loop:  # which may be the one that is to save them
                await self._wait(driver, self._parents, _PARENT_WAIT_SECONDS)
            await self._wait(driver, self._checkpoints, _OWN_WAIT_SECONDS)
        except TimeoutError:
            raise StorageError(
                "the effect did not run, as the checkpoint before it was not saved. A subgraph"
                " needs checkpoints of its own, and an async node must call it with ainvoke"
            ) from None

    async def _wait(self, driver: Driver, checkpoints: Mapping[str, str], seconds: float) -> None:
        if session := self.session:
            for saved in await driver.store(
                lambda: self._shared.unsaved(session.name, checkpoints)
            ):
                await driver.wait(saved, seconds)

    def skip(self, used: Mapping[str, int]) -> None:
        from langgraph.types import interrupt

        for name in _COUNTERS:
            for _ in range(used.get(name, 0)):
                if name == _INTERRUPTS:  # takes the answer, which the next question must not get
                    interrupt(None)
                else:
                    getattr(self._scratchpad, name)()


class _Counter:
    def __init__(self, task: GraphTask, name: str, advance: Callable[[], int]) -> None:
        self.task, self._name, self._advance = task, name, advance

    def __call__(self) -> int:
        count_use(self.task, self._name)
        return self._advance()


def running_task() -> GraphTask | None:
    config: Any = var_child_runnable_config.get() or {}
    scratchpad = config.get("configurable", {}).get("__pregel_scratchpad")
    if scratchpad is None:
        return None
    with _lock:  # each try of a task has its own counter of interrupts
        counter = getattr(scratchpad, _INTERRUPTS)
        return counter.task if isinstance(counter, _Counter) else GraphTask(config)


task_finders.insert(0, running_task)
