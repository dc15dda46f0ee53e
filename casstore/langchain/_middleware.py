"""The middleware."""

import asyncio
import warnings
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain_core.messages import RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt.tool_node import ToolCallRequest

from .. import InvalidInput, Store
from .._adapter import (
    Scope,
    arecord_call,
    check_no_doubt,
    effect_names,
    is_in_store,
    record_call,
    scope_for,
)
from ._lost_results import last_effect_calls, with_lost_results
from ._model_calls import as_response, model_call, stored_response
from ._tool_calls import NotRun, Reply, ToolRun


class CasstoreMiddleware(AgentMiddleware[Any, Any, Any]):
    """Logs an agent's model and tool calls in its thread, and replays them when it resumes.

    `store` is that of the agent's `CasstoreSaver`. `effects` names the tools that are irreversible.
    The model's calls are logged as `model`, and a changed system prompt does not repeat them.

    - An effect waits until the checkpoint with its request is saved, so `durability="exit"` is
      refused.
    - An effect that is killed, raises or calls `interrupt()` stops the agent with `InDoubt`, also
      at a new message. Resolve it with what the tool would have returned, and resume with `None`.
      `NotApplied` and invalid arguments are ordinary tool errors.
    - If a new message comes before the agent has an effect's result, that result is added first.
    - A subagent that LangGraph starts afresh, after new input or under a retry policy, can repeat
      an effect. `@casstore.effect(id=...)` prevents that.
    - deepagents gives subagents the tools but not the middleware, and an effect there raises
      `InvalidInput`. Pass `subagents=[{**GENERAL_PURPOSE_SUBAGENT, "middleware": middleware}]`.
    """

    def __init__(self, store: Store, *, effects: Iterable[str] = ()) -> None:
        if not isinstance(store, Store):
            raise InvalidInput("CasstoreMiddleware takes an open store, such as saver.store")
        self._store = store
        self._effects = self._unchecked = effect_names(effects)

    def before_agent(self, state: Any, runtime: object) -> dict[str, Any] | None:
        scope = self._scope()
        if not is_in_store(scope, self._store):
            raise InvalidInput("CasstoreMiddleware and CasstoreSaver must be given the same store")
        messages = with_lost_results(scope, state["messages"], self._effects)
        return None if messages is None else {"messages": [_REMOVE_ALL, *messages]}

    async def abefore_agent(self, state: Any, runtime: object) -> dict[str, Any] | None:
        return await asyncio.to_thread(self.before_agent, state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        scope = self._scope()
        self._check_names(request)
        mended = self._mended(scope, request)

        def ask() -> dict[str, Any]:
            if scope.session.head.doubts:
                check_no_doubt(scope.session)
            return stored_response(handler(mended))

        return as_response(record_call(scope, model_call(mended), ask), request, mended)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        scope, mended = self._scope(), request
        self._check_names(request)
        if last_effect_calls(request.messages, self._effects)[1]:
            mended = await asyncio.to_thread(self._mended, scope, request)

        async def ask() -> dict[str, Any]:
            if scope.session.head.doubts:
                await asyncio.to_thread(check_no_doubt, scope.session)
            return stored_response(await handler(mended))

        return as_response(await arecord_call(scope, model_call(mended), ask), request, mended)

    def _mended(self, scope: Scope, request: ModelRequest[Any]) -> ModelRequest[Any]:
        messages = with_lost_results(scope, request.messages, self._effects)
        return request if messages is None else request.override(messages=messages)

    def _check_names(self, request: ModelRequest[Any]) -> None:
        """A misspelt name would protect nothing. A tool may also be added later, so this warns."""
        unchecked, self._unchecked = self._unchecked, frozenset()
        if unknown := unchecked - {getattr(tool, "name", None) for tool in request.tools}:
            problem = f"effects names {min(unknown)!r}, but the agent has no such tool"
            warnings.warn(problem, stacklevel=1)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Reply]
    ) -> Reply:
        run = ToolRun(request, self._effects)

        def call() -> Reply:
            with run.watching():
                return run.checked(handler(request))

        try:
            return run.as_reply(record_call(self._scope(), run.call, call))
        except NotRun as refusal:
            return run.as_refusal(refusal)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Reply]]
    ) -> Reply:
        run = ToolRun(request, self._effects)

        async def call() -> Reply:
            with run.watching():
                return run.checked(await handler(request))

        try:
            return run.as_reply(await arecord_call(self._scope(), run.call, call))
        except NotRun as refusal:
            return run.as_refusal(refusal)

    @staticmethod
    def _scope() -> Scope:
        scope = scope_for("CasstoreMiddleware", prefer_task=True)
        if scope is None or scope.task is None or scope.task.session is None:
            raise InvalidInput(
                "CasstoreMiddleware logs calls in the agent's thread, so the agent needs"
                " checkpointer=CasstoreSaver(store)"
            )
        return scope


_REMOVE_ALL = RemoveMessage(id=REMOVE_ALL_MESSAGES)
