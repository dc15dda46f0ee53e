"""One run of an agent in a recording: the ids of its effects, and the error that stops it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, TypeVar

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart, UserPromptPart

from .. import Error, InDoubt, NotApplied
from .._adapter import AgentCall, AgentRunName, Scope, arecord_call, check_no_doubt, scope_for
from ._content import Conversation, as_json

T = TypeVar("T")


class _Ids:
    """Numbers what an agent run, or one of its tool calls, starts."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.effects: Counter[str] = Counter()
        self.effect_lock = asyncio.Lock()
        self._others: Counter[str] = Counter()

    def next(self, name: str) -> str:
        self._others[name] += 1
        return f"{self.prefix}/{name}.{self._others[name]}"


class _ToolCall(NamedTuple):
    run: "AgentRun"
    scope: Scope | None
    ids: _Ids


_tool_call: ContextVar[_ToolCall | None] = ContextVar("casstore_tool_call", default=None)


class AgentRun:
    def __init__(
        self, name: AgentRunName, id: str, effects: frozenset[str], outer: "AgentRun | None"
    ) -> None:
        self.name = name
        self.effects = effects
        self.unmatched = set(effects)  # those that no tool has been seen to have
        self.conversation = Conversation()
        self._scope = name.scope
        self._outer = outer  # the run whose tool started this one
        self._ids = _Ids(id)
        self._step = -1
        self._step_ids: dict[str, str] = {}  # by the tool-call ids of that step's response
        self._error: Error | None = None
        self._was_cancelled = False

    @classmethod
    async def begin(
        cls, scope: Scope, agent: str, effects: frozenset[str], ctx: RunContext[Any]
    ) -> Self:
        caller = _tool_call.get()
        if caller and caller.run._scope.session is not scope.session:
            caller = None
        proposed = _id_from_caller(scope, agent, caller)
        name = AgentRunName(scope, agent, _task(ctx, effects), ctx.deps, proposed=proposed)
        return cls(name, await name.id(), effects, caller.run if caller else None)

    async def record(self, call: AgentCall, function: Callable[[], Awaitable[T]]) -> T:
        await self.check()
        # Tools read the run's dependencies, so two runs never share a call.
        call = call._replace(key=(self._ids.prefix, call.key))
        try:
            return await arecord_call(scope_for(call.name) or self._scope, call, function)
        except Error as error:
            if not isinstance(error, NotApplied):
                self.stop(error)
            raise
        except asyncio.CancelledError:
            self._was_cancelled = True
            raise

    def stop(self, error: Error) -> None:
        """Hooks and tools can turn an error into text for a model, so it is kept to raise again."""
        self._error = self._error or error
        if self._outer:
            self._outer.stop(error)

    async def check(self) -> None:
        if self._was_cancelled:  # a hook's timeout may have interrupted an effect
            self._was_cancelled = False
            try:
                await asyncio.to_thread(check_no_doubt, self._scope.session)
            except InDoubt as doubt:
                self.stop(doubt)
        if self._error:
            raise self._error

    @asynccontextmanager
    async def effect_id(self, name: str) -> AsyncIterator[str]:
        """Only a call that returns uses up its number, so that the model's retry gets the same."""
        ids = self._ids_here()
        async with ids.effect_lock:  # a tool that calls other tools may run them in parallel
            yield f"{ids.prefix}/{ids.effects[name] + 1}"
            ids.effects[name] += 1

    def tool_call_id(self, ctx: RunContext[Any], name: str) -> str:
        """Parallel calls can start in any order, so they are numbered as the model gave them."""
        if (ids := self._ids_here()) is not self._ids:
            return ids.next(name)
        if ctx.run_step != self._step:
            self._step, calls = ctx.run_step, _last_calls(ctx)
            self._step_ids = {call.tool_call_id: ids.next(call.tool_name) for call in calls}
        return self._step_ids.get(ctx.tool_call_id or "") or ids.next(name)

    @contextmanager
    def inside_tool(self, name: str, id: str) -> Iterator[None]:
        token = _tool_call.set(_ToolCall(self, scope_for(name), _Ids(id)))
        try:
            yield
        finally:
            _tool_call.reset(token)

    def _ids_here(self) -> _Ids:
        """A tool that replays does not make the calls inside it, so those are counted apart."""
        caller = _tool_call.get()
        return caller.ids if caller and caller.run is self else self._ids


def _id_from_caller(scope: Scope, agent: str, caller: _ToolCall | None) -> str | None:
    """A new tool call names its sub-agents after itself, since a model may reword their prompts.

    One that is resumed finds their ids in the log, whatever order it starts them in.
    """
    if caller is None or caller.scope != scope or scope.call is None or scope.call.slot:
        return None
    return caller.ids.next(agent)


def _task(ctx: RunContext[Any], effects: frozenset[str]) -> object:
    """What the agent was asked. The model's words are left out, since a resume may change them.

    It is JSON, as a history may have been, and no digest, which would hide `redact`'s markers.
    """
    counted = effects.union(call.tool_name for call in _last_calls(ctx))
    prompts, applied = [], 0
    for part in (part for message in ctx.messages for part in message.parts):
        if isinstance(part, UserPromptPart):
            prompts.append(part.content)
            applied = 0
        elif isinstance(part, ToolReturnPart) and part.tool_name in counted:
            applied += part.outcome == "success"
    # Runs that go on after an approval have no prompt, and differ only in how far they have come.
    return as_json([prompts, applied if ctx.prompt is None else ctx.prompt])


def _last_calls(ctx: RunContext[Any]) -> list[ToolCallPart]:
    responses = (m for m in reversed(ctx.messages) if isinstance(m, ModelResponse))
    return next((response.tool_calls for response in responses), [])
