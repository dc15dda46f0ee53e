"""One call of a tool. LangChain's callbacks show what the layers below do with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from blake3 import blake3
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolCall, ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest, msg_content_output
from langgraph.types import Command, Send
from pydantic import BaseModel, ValidationError

from .. import InvalidInput, NotApplied, register
from .._adapter import AgentCall, unhandled, utf8

Reply = ToolMessage | Command[Any]

_running: ContextVar["ToolRun | None"] = ContextVar("casstore_tool_run", default=None)
register_configure_hook(_running, inheritable=False)

# A tool may return a `Command` that holds these.
register(
    Send,
    lambda send: {name: getattr(send, name) for name in Send.__slots__},
    lambda parts: Send(**parts),
    name="casstore.langchain:Send",
)


class NotRun(NotApplied):
    """An effect's call was refused before its function began. The text is for the model."""


class ToolFailed(Exception):
    """An effect failed, and a layer below the middleware made a message of that."""


class ToolRun(BaseCallbackHandler):
    raise_error = run_inline = True

    def __init__(self, request: ToolCallRequest, effects: frozenset[str]) -> None:
        self._request = request
        self._name = name = request.tool_call["name"]
        self._is_effect = name in effects
        self._has_started = False
        outer = _running.get()  # the tool that runs this subagent
        self._effects: frozenset[str] = effects | (outer._effects if outer else frozenset())
        self._is_in_effect: bool = self._is_effect or bool(outer and outer._is_in_effect)
        messages = request.state["messages"] if self._is_effect else ()
        business_id = effect_id(request.tool_call, messages) if self._is_effect else None
        arguments = request.tool_call["args"]
        key = request.tool_call["id"], arguments  # the result holds the id
        self.call = AgentCall(name or "unnamed", arguments, key, business_id)

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = _running.set(self if self._effects else None)
        try:
            yield
        finally:
            _running.reset(token)

    def on_tool_start(self, serialized: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        name = serialized["name"]
        if self._is_effect and name == self._name:
            if self._has_started:
                raise _refusal(f"the effect {name!r} was retried; list CasstoreMiddleware last")
            self._has_started = True
        elif name in self._effects and not self._is_in_effect:
            raise _refusal(
                f"the effect {name!r} was called inside {self._name!r}, where it could be repeated."
                " Give the subagent this middleware too, or mark the function with casstore.effect"
            )

    def checked(self, reply: Reply) -> Reply:
        """To a model, an effect's failure would be a reason to try again."""
        if self._is_effect and isinstance(reply, ToolMessage) and reply.status == "error":
            if self._has_started and self._has_valid_arguments():
                raise ToolFailed(reply.text)
            raise NotRun(str(reply.text))
        return reply

    def _has_valid_arguments(self) -> bool:
        schema = self._request.tool.tool_call_schema if self._request.tool else None
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            try:
                schema.model_validate(self._request.tool_call["args"])
            except ValidationError:
                return False
        return True

    def as_reply(self, result: Any) -> Reply:
        return as_reply(self._request.tool_call, result)

    def as_refusal(self, refusal: NotRun) -> ToolMessage:
        call_id = self._request.tool_call["id"]
        return ToolMessage(str(refusal), name=self._name, tool_call_id=call_id, status="error")


def _refusal(message: str) -> Exception:
    return unhandled(InvalidInput(message), GraphBubbleUp)


def effect_id(call: ToolCall, messages: Sequence[BaseMessage]) -> str:
    """Some models use one call id in every turn, so the message that asked counts too."""
    asking = next(message for message in reversed(messages) if message.type == "ai")
    return f"{call['id']}@{blake3(utf8(str(asking.id))).hexdigest(6)}"


def as_reply(call: ToolCall, result: Any) -> Reply:
    """`casstore resolve` gives what the tool's function returned."""
    replies = result if type(result) is list and result else [result]
    if all(isinstance(reply, ToolMessage | Command) for reply in replies):
        return cast(Reply, result)
    content: Any = msg_content_output(result)
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"])
