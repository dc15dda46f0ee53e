"""Records a function tool's calls, beneath the SDK's handling of its errors and timeouts."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from copy import copy
from functools import cache, cached_property, partial
from typing import Any, Self

from agents import (
    FunctionTool,
    ModelBehaviorError,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolTimeoutError,
)
from agents import tool as sdk
from agents.tool_context import ToolContext

from .._adapter import AgentCall, Scope, arecord_call, check_no_doubt, fingerprint, scope_for
from ._agent_run import AgentRun, ToolBody, WhileRecording, current_run, current_tool, run_for
from ._errors import output_for, raise_if_ours

Invoke = Callable[[], Awaitable[Any]]


async def _take_turn(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    if run := current_run.get():
        await run.turns.take(data.context.tool_call)
    return ToolGuardrailFunctionOutput.allow()


# Calls come to their first guardrail in the model's order. Later ones, and hooks, may reorder them.
_TURN = ToolInputGuardrail[Any](_take_turn, name="casstore turn")


class RecordedTool:
    _plain: FunctionTool
    timeout_seconds = WhileRecording(lambda _: None)  # it applies inside the recorded call


class _TakesTurns(RecordedTool):
    tool_input_guardrails = WhileRecording(lambda guardrails: [_TURN, *(guardrails or ())])


@cache
def _subclass(mixin: type, base: type) -> type[FunctionTool]:
    return type(base.__name__, (mixin, base), {})


def recorded_tool(tool: FunctionTool, *, is_effect: bool, takes_turns: bool) -> FunctionTool:
    """Calls that may apply an effect take turns, since effects are numbered as they are applied."""
    plain = tool._plain if isinstance(tool, RecordedTool) else tool
    mixin: type = _TakesTurns if takes_turns else RecordedTool
    base: type = type(plain)
    wrapper = object.__new__(_subclass(mixin, base))
    invoker = _Invoker(plain, is_effect=is_effect, takes_turns=takes_turns)
    vars(wrapper).update(vars(tool), _plain=plain, on_invoke_tool=invoker)
    return wrapper


class _Invoker(sdk._FailureHandlingFunctionToolInvoker):
    """The SDK validates arguments before an approval only through an invoker of this class."""

    def __init__(self, tool: FunctionTool, *, is_effect: bool, takes_turns: bool) -> None:
        self._tool = tool
        self._is_effect = is_effect
        self._takes_turns = takes_turns
        self._invoke_tool_impl = getattr(tool.on_invoke_tool, "_invoke_tool_impl", self)

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> Self:
        return self

    @cached_property
    def _raising(self) -> FunctionTool:
        """The tool, with its errors and timeouts raised instead of turned into text."""
        tool = sdk.set_function_tool_failure_error_function(copy(self._tool), None)
        tool.timeout_behavior = "raise_exception"
        return tool

    async def __call__(self, ctx: ToolContext[Any], input: str) -> Any:
        name = self._tool.qualified_name
        if (scope := scope_for(name)) is None:
            return await self._tool.on_invoke_tool(ctx, input)
        try:
            return await self._invoke(scope, ctx, input)
        except Exception as error:
            raise_if_ours(error)
            return await output_for(error, self._tool, ctx, input)

    async def _invoke(self, scope: Scope, ctx: ToolContext[Any], input: str) -> Any:
        name = self._tool.qualified_name
        invoke = partial(
            sdk.invoke_function_tool, function_tool=self._raising, context=ctx, arguments=input
        )
        run = current_run.get() if self._tool._is_agent_tool else run_for(name)
        if run and self._takes_turns:
            await run.turns.take(ctx.tool_call)
        try:
            # An agent is not logged as one call: it may pause, and its effects must be counted.
            if run is None or self._tool._is_agent_tool:
                with run.noting_unreported() if run and self._takes_turns else nullcontext():
                    return await invoke()
            if self._is_effect:
                return await self._apply(run, ctx, input, invoke)
            return await self._record(run, scope, input, invoke)
        except (ToolTimeoutError, asyncio.CancelledError):
            # The model would be told of this, though it may have cut an effect short.
            task = asyncio.current_task()
            if task and not task.cancelling():
                await asyncio.to_thread(check_no_doubt, scope.session)
            raise

    async def _record(self, run: AgentRun, scope: Scope, input: str, invoke: Invoke) -> Any:
        name, arguments = self._tool.qualified_name, _parsed(input)
        arguments = {"input": input} if arguments is None else arguments
        key = await run.part(), arguments
        run.tool_calls[digest := fingerprint([name, key])] += 1
        id = f"{digest.hex()}.{run.tool_calls[digest]}"

        async def call_live() -> Any:
            token = current_tool.set(ToolBody(id, scope_for(name)))
            try:
                return await invoke()
            finally:
                current_tool.reset(token)

        return await arecord_call(scope, AgentCall(name, arguments, key), call_live)

    async def _apply(self, run: AgentRun, ctx: ToolContext[Any], input: str, invoke: Invoke) -> Any:
        """Only applied calls count: a model that is asked again may not repeat its failed tries."""
        name, applied = self._tool.qualified_name, run.progress["applied"]
        arguments = self._validated(ctx, input)
        digest, unreported = fingerprint([name, arguments]).hex(), run.progress["unreported"]
        numbers = unreported.get(digest, [])
        number = numbers[0] if numbers else applied.get(name, 0) + 1
        call = AgentCall(name, arguments, effect_id=f"{await run.id()}/{number}")
        result = await arecord_call(run.scope, call, invoke)
        applied[name] = max(number, applied.get(name, 0))
        del numbers[:1]
        run.effects.append((digest, number))
        return result

    def _validated(self, ctx: ToolContext[Any], input: str) -> dict[str, Any]:
        """Once an effect has begun, an error about its arguments would leave it in doubt."""
        arguments, name = _parsed(input), self._tool.name
        if prepared := ctx._function_tool_arguments or self.prepare_arguments(input, name):
            validate: Any = prepared.owner
            ctx._function_tool_arguments = validate(input, name)
        elif arguments is not None and self._tool._mcp_tool_binding:
            required = self._tool.params_json_schema.get("required", ())
            if missing := [key for key in required if key not in arguments]:
                raise ModelBehaviorError(f"The input of tool {name} lacks {', '.join(missing)}")
        if arguments is None:
            raise ModelBehaviorError(f"The input of tool {name} is not a JSON object")
        return arguments


def _parsed(input: str) -> dict[str, Any] | None:
    try:
        arguments = json.loads(input or "{}")
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None
