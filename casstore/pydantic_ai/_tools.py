"""Records the calls of each toolset that runs tools, beneath any wrapper that asks for approval."""

import copy
import inspect
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai import ModelRetry, RunContext, ToolDefinition
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import (
    AbstractToolset,
    DynamicToolset,
    FunctionToolset,
    ToolsetFunc,
    ToolsetTool,
    WrapperToolset,
)

from .._adapter import AgentCall
from . import _side_effects
from ._agent_run import AgentRun
from ._content import digest, storable


def recorded_toolset(toolset: AbstractToolset[Any], run: AgentRun) -> AbstractToolset[Any]:
    return toolset.visit_and_replace(partial(_recorded_leaf, run))


def _recorded_leaf(run: AgentRun, leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
    if isinstance(leaf, FunctionToolset):  # some of its tools may never be offered
        run.unmatched.difference_update(leaf.tools)
    if not isinstance(leaf, DynamicToolset):
        return _RecordedToolset(leaf, run)
    dynamic = copy.copy(leaf)
    dynamic.toolset_func = _RecordedFactory(leaf.toolset_func, run)
    return dynamic


def in_order(tool: ToolDefinition) -> ToolDefinition:
    """An effect runs alone, so it is numbered as the model gave it, and no failure cancels it."""
    return replace(tool, sequential=True)


@dataclass
class _RecordedFactory:
    factory: ToolsetFunc[Any]
    run: AgentRun
    made: AbstractToolset[Any] | None = None
    recorded: AbstractToolset[Any] | None = None

    async def __call__(self, ctx: RunContext[Any]) -> AbstractToolset[Any] | None:
        try:
            made = self.factory(ctx)
            toolset = await made if inspect.isawaitable(made) else made
        except BaseException:  # it may be called before `wrap_run`, which sees other failures
            self.run.name.fail()
            raise
        if toolset is not self.made:  # a new object would reconnect an MCP server at every step
            self.made = toolset
            self.recorded = None if toolset is None else recorded_toolset(toolset, self.run)
        return self.recorded


@dataclass
class _RecordedToolset(WrapperToolset[Any]):
    run: AgentRun

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = dict(await super().get_tools(ctx))
        self.run.unmatched.difference_update(tools)
        for name in self.run.effects.intersection(tools):
            tools[name] = replace(tools[name], tool_def=in_order(tools[name].tool_def))
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        run, call_tool = self.run, partial(self.wrapped.call_tool, name, tool_args, tool=tool)
        called = ctx._tool_call.tool_name if ctx._tool_call else name  # with any prefix
        logged = called if called in run.effects else name
        if tool.tool_def.durable is False and logged not in run.effects:
            return await call_tool(ctx)
        id = run.tool_call_id(ctx, called)

        async def call_live() -> Any:
            with run.inside_tool(logged, id):
                return await _side_effects.collect(ctx, call_tool)

        arguments = {parameter: storable(value) for parameter, value in tool_args.items()}
        if logged in run.effects:
            async with run.effect_id(logged) as effect_id:
                call = AgentCall(logged, arguments, effect_id=effect_id)
                return await _side_effects.apply(ctx, run.record(call, call_live))
        call = AgentCall(logged, arguments, (called, ctx.tool_call_approved, digest(arguments)))
        try:
            return await _side_effects.apply(ctx, run.record(call, call_live))
        except (ModelRetry, ToolFailed):
            # An error replays only once a result builds on it, and the model's comes much later.
            await run.record(AgentCall("agent retry", {"tool": logged}, id), _nothing)
            raise


async def _nothing() -> None:
    pass
