"""Copies an agent, and all that it can reach, into agents whose calls are recorded."""

import weakref
from copy import copy
from functools import cache, partial
from typing import Any, ClassVar, cast

from agents import Agent, FunctionTool, Handoff, RunContextWrapper, Tool

from .. import InvalidInput
from ._agent_run import WhileRecording, current_run, run_for
from ._errors import raise_if_ours
from ._graph import may_apply, names_of, reachable, target_of
from ._models import recorded_model
from ._tools import RecordedTool, recorded_tool


class RecordedAgent(Agent[Any]):
    _effects: ClassVar[frozenset[str]]  # on the class, which is all that `clone` keeps
    _plain_class: ClassVar[type]
    _named_effects: frozenset[str] = frozenset()  # by the `recorded` that returned this agent
    _copied_from: tuple[Agent[Any], ...] = ()
    model = WhileRecording(recorded_model)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        run = current_run.get()
        if run and not run.has_checked_effects:
            await _check_mcp_effects(run.agent, run_context)
            run.has_checked_effects = True
        tools = await super().get_all_tools(run_context)
        return [t if isinstance(t, RecordedTool) else _copy_tool(t, self._effects) for t in tools]

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        run_for(self.name)  # the model is about to be called
        return await super().get_system_prompt(run_context)

    def as_tool(self, *args: Any, **kwargs: Any) -> FunctionTool:
        """An agent that is not recorded must not read this one's `InDoubt` as text."""
        return cast(FunctionTool, _copy_tool(super().as_tool(*args, **kwargs), self._effects))


@cache
def _subclass(base: type, effects: frozenset[str]) -> type[RecordedAgent]:
    members = {"_effects": effects, "_plain_class": base, "__module__": base.__module__}
    return type(base.__name__, (RecordedAgent, base), members)


def effects_of(agent: Agent[Any]) -> frozenset[str]:
    return agent._effects if isinstance(agent, RecordedAgent) else frozenset()


def copy_agents(agent: Agent[Any], effects: frozenset[str]) -> RecordedAgent:
    """What is an effect for one of the agents becomes an effect for them all."""
    originals = reachable(agent)
    effects = effects.union(*map(effects_of, originals))
    copies = {id(original): _copy_agent(original, effects) for original in originals}
    for each in copies.values():
        each.handoffs = [_copy_handoff(link, copies, effects) for link in each.handoffs]
        each.tools = [_copy_tool(tool, effects) for tool in each.tools]
        for tool in each.tools:
            if isinstance(tool, FunctionTool) and tool._agent_instance:
                tool._agent_instance = copies[id(tool._agent_instance)]
    return copies[id(agent)]


def _copy_agent(agent: Agent[Any], effects: frozenset[str]) -> RecordedAgent:
    base: type = getattr(agent, "_plain_class", type(agent))
    duplicate = object.__new__(_subclass(base, effects))
    for name, value in vars(agent).items():
        vars(duplicate)[name] = copy(value) if type(value) in (list, dict) else value
    duplicate._copied_from = (*duplicate._copied_from, agent)
    return duplicate


def _copy_tool(tool: Tool, effects: frozenset[str]) -> Tool:
    if not isinstance(tool, FunctionTool):
        return tool
    is_effect, agent = bool(effects & names_of([tool])), target_of(tool)
    takes_turns = may_apply(agent, effects) if agent else is_effect
    return recorded_tool(tool, is_effect=is_effect, takes_turns=takes_turns)


def _copy_handoff(
    link: Agent[Any] | Handoff[Any, Any], copies: dict[int, RecordedAgent], effects: frozenset[str]
) -> Agent[Any] | Handoff[Any, Any]:
    if not isinstance(link, Handoff):
        return copies[id(link)]
    duplicate = copy(link)
    duplicate.on_invoke_handoff = partial(_hand_off, link, copies, effects)
    if target := target_of(link):
        duplicate._agent_ref = weakref.ref(copies[id(target)])
    if link.failure_error_function:
        duplicate.failure_error_function = partial(_handle_failure, link.failure_error_function)
    return duplicate


async def _hand_off(
    link: Handoff[Any, Any],
    copies: dict[int, RecordedAgent],
    effects: frozenset[str],
    *arguments: Any,
) -> RecordedAgent:
    target = await link.on_invoke_handoff(*arguments)
    return copies.get(id(target)) or copy_agents(target, effects)


def _handle_failure(handler: Any, context: RunContextWrapper[Any], error: Exception) -> Any:
    raise_if_ours(error)
    return handler(context, error)


def check_effects(agent: Agent[Any], effects: frozenset[str]) -> None:
    """An MCP server's tools are known only once a run has begun."""
    agents = reachable(agent)
    if not any(each.mcp_servers for each in agents):
        _refuse(_not_among(agents, effects))


async def _check_mcp_effects(agent: Agent[Any], context: RunContextWrapper[Any]) -> None:
    agents = reachable(agent)
    missing = _not_among(agents, getattr(agent, "_named_effects", frozenset()))
    for each in agents:
        if missing and each.mcp_servers:
            missing -= names_of(await each.get_mcp_tools(context))
    _refuse(missing)


def _not_among(agents: list[Agent[Any]], effects: frozenset[str]) -> frozenset[str]:
    return effects - names_of(tool for agent in agents for tool in agent.tools)


def _refuse(missing: frozenset[str]) -> None:
    if missing:
        raise InvalidInput(
            f"effects names {min(missing)!r}, but no function tool or MCP tool that the agent can"
            " reach has that name. For an agent that is used as a tool, name its tools; an agent"
            " behind a hand-made Handoff needs a `recorded` of its own"
        )
