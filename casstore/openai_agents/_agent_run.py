"""What the calls of one `Runner.run` inside a recording share."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypedDict

from agents import Agent

from .. import InvalidInput
from .._adapter import Scope, agent_run_id, scope_for


class Progress(TypedDict):
    """It is JSON, since a `RunState` takes it to whichever process continues the run."""

    id: str  # empty until it is first needed
    pauses: int
    applied: dict[str, int]  # calls, by the effect's name
    writes: dict[str, int]  # by the session's id


def new_progress() -> Progress:
    return Progress(id="", pauses=0, applied={}, writes={})


class Turns:
    """Lets tool calls go one at a time, in the order in which they ask."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._holder: object = None

    async def take(self, tool_call: object) -> None:
        """The turn lasts until the current task ends. The SDK gives each tool call its own."""
        task = asyncio.current_task()
        if task and self._holder is not tool_call:
            await self._lock.acquire()
            self._holder = tool_call
            task.add_done_callback(self._release)

    def _release(self, task: object) -> None:
        self._holder = None
        self._lock.release()


@dataclass
class AgentRun:
    scope: Scope
    agent: Agent[Any]  # the one that it starts with
    asked: object
    progress: Progress
    caller: "AgentRun | None" = None  # uses the agent as a tool, and shares its progress
    has_checked_effects: bool = False
    turns: Turns = field(default_factory=Turns)
    _naming: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def id(self) -> str:
        if self.caller:
            return await self.caller.id()
        async with self._naming:
            if not self.progress["id"]:
                self.progress["id"] = await agent_run_id(self.scope, self.agent.name, self.asked)
        return self.progress["id"]

    async def part(self) -> str:
        """Names the stretch since the last pause, whose calls must not replay earlier ones."""
        return f"{await self.id()}.{self.progress['pauses']}"


current_run: ContextVar[AgentRun | None] = ContextVar("casstore_agent_run", default=None)


def run_for(name: str) -> AgentRun | None:
    """None outside a recording."""
    run = current_run.get()
    if run is None and scope_for(name):
        raise InvalidInput(
            f"{name!r} would go unrecorded: give `recorded` the agent that the run starts with,"
            " start it with `Runner`, and call `set_default_agent_runner` only before `recorded`"
        )
    return run


class WhileRecording:
    """An attribute whose value goes through `change` for code that is inside a recorded run."""

    def __init__(self, change: Callable[[Any], Any]) -> None:
        self._change = change

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: object) -> None:
        vars(instance)[self._name] = value

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        value = vars(instance)[self._name]
        return self._change(value) if current_run.get() else value
