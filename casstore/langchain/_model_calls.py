"""A model's request and response, as the log holds them."""

from typing import Any
from uuid import uuid4

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage

from .._adapter import AgentCall


def model_call(request: ModelRequest[Any]) -> AgentCall:
    """The thread has the messages. The system prompt may hold the time, so it does not count."""
    key = list(map(_identity, request.messages))
    return AgentCall("model", {"message_count": len(key)}, key)


def _identity(message: BaseMessage) -> list[Any]:
    """Without ids, which are made anew for the messages of a lost checkpoint."""
    calls = getattr(message, "tool_calls", ())
    return [message.type, message.content, [[call["name"], call["args"]] for call in calls]]


def stored_response(response: ModelResponse[Any]) -> dict[str, Any]:
    for message in response.result:
        message.id = message.id or str(uuid4())  # an effect's id is made from it
    return {"messages": response.result, "structured_response": response.structured_response}


def as_response(stored: dict[str, Any]) -> ModelResponse[Any]:
    return ModelResponse(stored["messages"], stored["structured_response"])
