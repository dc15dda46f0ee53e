"""New input makes LangGraph give up a thread's unfinished tool calls, and some may have applied."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from .. import ABSENT
from .._adapter import Scope, applied_result
from ._tool_calls import as_reply, effect_id


def with_lost_results(
    scope: Scope, messages: Sequence[BaseMessage], effects: frozenset[str]
) -> list[BaseMessage] | None:
    """The messages with the results of those effects, or None if they lack none."""
    asked = [(at, m) for at, m in enumerate(messages, 1) if isinstance(m, AIMessage)]
    if not asked:
        return None
    end, asking = asked[-1]
    later = messages[end:]
    # deepagents answers a call that was given up with an error.
    answered = {m.tool_call_id for m in later if isinstance(m, ToolMessage) and m.status != "error"}
    calls = [c for c in asking.tool_calls if c["name"] in effects and c["id"] not in answered]
    found = {c["id"]: reply for c in calls if (reply := _reply(scope, c, asking))}
    if not found:
        return None
    others = (m for m in later if getattr(m, "tool_call_id", None) not in found)
    return [*messages[:end], *found.values(), *others]


def _reply(scope: Scope, call: ToolCall, asking: AIMessage) -> ToolMessage | None:
    result = applied_result(scope, call["name"], effect_id(call, [asking]))
    if result is ABSENT:
        return None
    reply = as_reply(call, result)
    if isinstance(reply, ToolMessage):
        return reply
    return ToolMessage("Done.", name=call["name"], tool_call_id=call["id"])  # it gave a Command
