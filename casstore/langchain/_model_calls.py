"""A model's request and response, as the log holds them."""

from typing import Any
from uuid import uuid4

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage
from langgraph.types import Command

from .._adapter import AgentCall


def model_call(request: ModelRequest[Any]) -> AgentCall:
    """The thread has the messages. The task tells calls apart, but for one with new input."""
    messages = request.messages
    asked = next((message for message in reversed(messages) if message.type == "human"), None)
    key = [len(messages), *(_identity(message) for message in (asked, *messages[-1:]) if message)]
    return AgentCall("model", {"message_count": len(messages)}, key)


def _identity(message: BaseMessage) -> list[Any]:
    """Without ids, which are made anew for the messages of a lost checkpoint."""
    return [message.type, message.content]


def stored_response(response: ModelResponse[Any]) -> dict[str, Any]:
    for message in response.result:
        message.id = message.id or str(uuid4())  # an effect's id is made from it
    return {"messages": response.result, "structured_response": response.structured_response}


def as_response(
    stored: dict[str, Any], request: ModelRequest[Any], mended: ModelRequest[Any]
) -> ExtendedModelResponse[Any]:
    """The messages that `mended` has replaced are replaced in the state too."""
    response = ModelResponse(stored["messages"], stored["structured_response"])
    given = set(map(id, request.messages)) if mended is not request else None
    replaced = [m for m in mended.messages if m.id and id(m) not in given] if given else []
    command: Command[Any] | None = Command(update={"messages": replaced}) if replaced else None
    return ExtendedModelResponse(response, command)
