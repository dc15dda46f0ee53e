"""Gives the model the results of applied effects that its conversation lacks.

New input makes LangGraph give up a thread's unfinished tool calls, and other middleware may have
answered one with a message of its own.
"""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from .._adapter import Scope, applied_effect
from ._tool_calls import as_reply, effect_id


def last_effect_calls(
    messages: Sequence[AnyMessage], effects: frozenset[str]
) -> tuple[int, list[ToolCall]]:
    """The index of the model's last message, and its calls of effects."""
    for at in reversed(range(len(messages))):
        if isinstance(message := messages[at], AIMessage):
            return at, [call for call in message.tool_calls if call["name"] in effects]
    return 0, []


def with_lost_results(
    scope: Scope, messages: Sequence[AnyMessage], effects: frozenset[str]
) -> list[AnyMessage] | None:
    """None if the messages lack none. A result takes the id of the answer that it replaces."""
    at, calls = last_effect_calls(messages, effects)
    later = messages[at + 1 :]
    answers = {m.tool_call_id: m for m in later if isinstance(m, ToolMessage)}
    lost = (_lost(scope, call, messages[at], answers.get(str(call["id"]))) for call in calls)
    found = {reply.tool_call_id: reply for reply in lost if reply}
    if not found:
        return None
    others = (m for m in later if getattr(m, "tool_call_id", None) not in found)
    return [*messages[: at + 1], *found.values(), *others]


def _lost(
    scope: Scope, call: ToolCall, asking: AnyMessage, answer: ToolMessage | None
) -> ToolMessage | None:
    applied = applied_effect(scope, call["name"], effect_id(call, [asking]))
    if applied is None:
        return None
    reply = as_reply(call, applied.result)
    if not isinstance(reply, ToolMessage):  # it is a Command
        reply = ToolMessage("Done.", name=call["name"], tool_call_id=call["id"])
    # Middleware may have edited a result that it was given, but none was given one in doubt.
    is_own = answer and (answer.content == reply.content or not applied.was_resolved)
    if answer and is_own and answer.status != "error":
        return None
    return reply.model_copy(update={"id": answer and answer.id})
