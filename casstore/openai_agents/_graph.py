"""Finds the agents and tools that an agent can reach."""

from collections.abc import Iterable
from typing import Any

from agents import Agent, FunctionTool, Handoff, Tool


def target_of(link: object) -> Agent[Any] | None:
    """The agent behind a handoff or a tool. A hand-made `Handoff` names none until it is used."""
    if isinstance(link, Handoff):
        link = link._agent_ref and link._agent_ref()
    elif isinstance(link, FunctionTool):
        link = link._agent_instance
    return link if isinstance(link, Agent) else None


def reachable(agent: Agent[Any]) -> list[Agent[Any]]:
    """It comes first itself."""
    found, seen = [agent], {id(agent)}
    for each in found:
        for link in (*each.handoffs, *each.tools):
            if (target := target_of(link)) and id(target) not in seen:
                seen.add(id(target))
                found.append(target)
    return found


def names_of(tools: Iterable[Tool]) -> set[str]:
    """The names by which `effects` can mean these tools. Only function tools are recorded."""
    functions = (t for t in tools if isinstance(t, FunctionTool) and not t._is_agent_tool)
    return {name for tool in functions for name in (tool.name, tool.qualified_name)}


def may_apply(agent: Agent[Any], effects: frozenset[str]) -> bool:
    return bool(effects) and any(
        effects & names_of(each.tools) or each.mcp_servers or not all(map(target_of, each.handoffs))
        for each in reachable(agent)
    )
