"""What a request says, without the times and ids that are new in each attempt."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_core import PydanticSerializationError, to_jsonable_python

from .. import Unserializable
from .._adapter import encode_in_memory, fingerprint

# Listing the fields that count keeps a log valid when Pydantic AI adds others.
_PART_FIELDS = (
    "part_kind",
    "content",
    "transcript",
    "tool_name",
    "args",
    "outcome",
    "tools_added",
    "tools_removed",
)
# Headers hold credentials, and a time limit does not change what is asked.
_IGNORED_SETTINGS = {"extra_headers", "timeout", "request_timeout", "first_event_timeout"}


def storable(value: Any) -> Any:
    """Each part that casstore cannot store becomes the JSON that a model would see of it."""
    # The recorder's own error names the path, also of a value that holds itself.
    with suppress(PydanticSerializationError, RecursionError):
        return _converted(value)
    return value


def _converted(value: Any) -> Any:
    with suppress(Unserializable):
        if type(value) is not str:
            encode_in_memory(value)
        return value
    if isinstance(value, ToolReturn):  # as JSON, its metadata would reach the model
        parts = {name: _converted(getattr(value, name)) for name in ("return_value", "metadata")}
        return replace(value, **parts)
    if type(value) is dict:
        return {key: _converted(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_converted, value))
    return to_jsonable_python(value, bytes_mode="base64")


def digest(value: Any) -> bytes:
    try:
        return fingerprint(value)
    except Unserializable:
        return fingerprint(as_json(value))


def as_json(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=_type_name)


def _type_name(value: object) -> str:
    return type(value).__qualname__


def content_of(message: ModelMessage) -> list[dict[str, Any]]:
    """A prompt counts as its JSON, since a history that was loaded from that has other objects."""
    return [
        as_json(_fields(part)) if isinstance(part, UserPromptPart) else _fields(part)
        for part in message.parts
    ]


def _fields(part: object) -> dict[str, Any]:
    return {
        name: value for name in _PART_FIELDS if (value := getattr(part, name, None)) is not None
    }


def settings_of(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    kept = {name: v for name, v in (settings or {}).items() if name not in _IGNORED_SETTINGS}
    if "extra_body" in kept:  # it may hold a provider's credentials
        kept["extra_body"] = digest(kept["extra_body"]).hex()
    return kept


class Conversation:
    """Identifies the requests of one agent run. It reads only what is new since the last one."""

    def __init__(self) -> None:
        self.settings: Mapping[str, Any] | None = None  # before capabilities add credentials
        self._seen: list[tuple[ModelMessage, bytes]] = []  # each with the digest up to it
        self._setup: dict[str, Any] = {}
        self._setup_digest = b""

    def describe(
        self, model: Model, messages: Sequence[ModelMessage], parameters: ModelRequestParameters
    ) -> tuple[dict[str, Any], bytes]:
        """The arguments to log for a request, and its identity."""
        last = messages[-1]
        request = last if isinstance(last, ModelRequest) else ModelRequest([])
        instructions = [part.content for part in parameters.instruction_parts or ()]
        setup = {
            "model": model.model_id,
            "instructions": instructions or request.instructions,
            "settings": settings_of(model.settings) | settings_of(self.settings),
            **_offered(parameters),
        }
        changed = {name: value for name, value in setup.items() if value != self._setup.get(name)}
        if changed:
            self._setup, self._setup_digest = setup, digest(setup)
        # A tool's result is left to its own call, where the contract's rules for it apply.
        prompt = [_fields(part) for part in request.parts if not isinstance(part, ToolReturnPart)]
        shown = {name: storable(v) for name, v in (changed | {"prompt": prompt}).items() if v}
        return {"messages": len(messages), **shown}, self._setup_digest + self._digest(messages)

    def _digest(self, messages: Sequence[ModelMessage]) -> bytes:
        same = 0
        for (seen, _), message in zip(self._seen, messages, strict=False):
            if seen is not message and seen != message:
                break
            same += 1
        del self._seen[same:]
        for message in messages[same:]:
            before = self._seen[-1][1] if self._seen else b""
            self._seen.append((message, digest([before, content_of(message)])))
        return self._seen[-1][1]


def _offered(parameters: ModelRequestParameters) -> dict[str, Any]:
    tools = [*parameters.function_tools, *parameters.output_tools]
    output = parameters.output_object
    return {
        "tools": {tool.name: [tool.description, tool.parameters_json_schema] for tool in tools},
        "native_tools": [tool.kind for tool in parameters.native_tools],
        "output": output and output.json_schema,
    }
