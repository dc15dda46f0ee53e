"""What the calls of one `Runner.run` inside a recording share."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from agents import Agent

from .. import Error, InvalidInput
from .._adapter import AgentRunName, Scope, fingerprint, scope_for


class Progress(TypedDict):
    """It is JSON, since a `RunState` takes it to whichever process continues the run."""

    id: str  # empty until it is first needed
    task: str  # by which a retry from the prompt finds the run, if it fails after a pause
    pauses: int
    applied: dict[str, int]  # calls, by the effect's name
    # The numbers of effects whose agent then failed as a tool, by their digests. The calling model
    # hears only of the failure, so a like call is its retry.
    unreported: dict[str, list[int]]
    writes: dict[str, int]  # by the session's id


def new_progress() -> Progress:
    return Progress(id="", task="", pauses=0, applied={}, unreported={}, writes={})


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
    name: AgentRunName
    progress: Progress
    is_nested: bool = False  # another agent uses it as a tool, and shares its name and counts
    effects: list[tuple[str, int]] = field(default_factory=list)  # by digest and number
    tool_calls: Counter[bytes] = field(default_factory=Counter)  # by their digests
    has_checked_effects: bool = False
    turns: Turns = field(default_factory=Turns)
    _naming: asyncio.Task[None] | None = None  # the loop holds a task only weakly

    async def id(self) -> str:
        self.progress["id"] = await self.name.id()
        self.progress["task"] = self.name.task
        return self.progress["id"]

    def start_naming(self) -> None:
        """For a caller that cannot wait. The run's first call meets any error again."""

        async def name() -> None:
            with suppress(Error):
                await self.id()

        self._naming = asyncio.get_running_loop().create_task(name())

    def fail(self) -> None:
        if not self.is_nested:
            self.name.fail()

    def nested(self, agent: Agent[Any]) -> "AgentRun":
        return replace(self, agent=agent, is_nested=True, has_checked_effects=False, turns=Turns())

    @contextmanager
    def noting_unreported(self) -> Iterator[None]:
        """Around an agent that is used as a tool. It has the turn, so new effects are its own."""
        start = len(self.effects)
        try:
            yield
        except BaseException:
            for digest, number in self.effects[start:]:
                self.progress["unreported"].setdefault(digest, []).append(number)
            del self.effects[start:]
            raise

    async def part(self) -> str:
        """Names the stretch since the last pause, whose calls must not replay earlier ones."""
        return f"{await self.id()}.{self.progress['pauses']}"


current_run: ContextVar[AgentRun | None] = ContextVar("casstore_agent_run", default=None)


@dataclass
class ToolBody:
    """Names the runs that a tool starts after its call, so that a retry finds their effects."""

    id: str
    scope: Scope | None
    _runs: Counter[bytes] = field(default_factory=Counter)

    def next_id(self, agent: str, asked: object) -> str:
        self._runs[task := fingerprint([agent, asked])] += 1
        return fingerprint([self.id, task, self._runs[task]]).hex()[:16]


current_tool: ContextVar[ToolBody | None] = ContextVar("casstore_tool_body", default=None)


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
