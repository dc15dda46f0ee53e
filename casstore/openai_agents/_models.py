"""Records the calls of a model, whole or streamed."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import fields
from functools import partial
from typing import Any, cast

from agents import FunctionTool, Model, ModelProvider, ModelResponse, ModelSettings, Tool
from openai import APIConnectionError, InternalServerError, RateLimitError

from .._adapter import AgentCall, arecord_call, fingerprint
from ._agent_run import AgentRun, current_run

_PARAMETERS = inspect.signature(Model.get_response)
_TRANSIENT = (APIConnectionError, InternalServerError, RateLimitError)
# These say how to send a request, and may hold credentials. The SDK makes up the cache key.
_UNLOGGED = ("extra_headers", "extra_query", "retry", "timeout", "api_key", "prompt_cache_key")


def recorded_model(model: Any) -> Any:
    """A name, or None for the default, is left to `RecordedProvider`."""
    is_plain = isinstance(model, Model) and type(cast(object, model)) is not RecordedModel
    return RecordedModel(model) if is_plain else model


class RecordedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Model:
        return cast(Model, recorded_model(self._provider.get_model(model_name)))

    async def aclose(self) -> None:
        await self._provider.aclose()


class RecordedModel:
    """It passes for its model, since the SDK's behaviour depends on a model's class."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def _reports_dispatch(self, *, stream: bool) -> bool:
        """A replayed call sends nothing, so the runner must not wait to hear that it has."""
        return False

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        respond = partial(self._model.get_response, *args, **kwargs)
        if (run := current_run.get()) is None:
            return await respond()
        return await arecord_call(run.scope, await self._call(run, args, kwargs), respond)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async def start() -> AsyncIterator[Any]:
            return self._model.stream_response(*args, **kwargs)

        if run := current_run.get():
            call = await self._call(run, args, kwargs, stream=True)
            events = await arecord_call(run.scope, call, start)
        else:
            events = await start()
        async with aclosing(cast(AsyncGenerator[Any], events)):
            async for event in events:
                yield event

    async def _call(
        self, run: AgentRun, args: tuple[Any, ...], kwargs: dict[str, Any], *, stream: bool = False
    ) -> AgentCall:
        given = _PARAMETERS.bind(self._model, *args, **kwargs).arguments
        name, output = getattr(self._model, "model", None), given["output_schema"]
        request = {
            "agent_run": await run.part(),
            "model": name if isinstance(name, str) else None,
            "instructions": given["system_instructions"],
            "input": given["input"],
            "settings": _settings(given["model_settings"]),
            "tools": list(map(_definition, given["tools"])),
            "handoffs": [
                [handoff.tool_name, handoff.tool_description, handoff.input_json_schema]
                for handoff in given["handoffs"]
            ],
            "output": output.json_schema() if output and not output.is_plain_text() else None,
            "previous_response_id": given["previous_response_id"],
            "conversation_id": given["conversation_id"],
            "prompt": given["prompt"],
            "stream": stream,
        }
        arguments = {name: value for name, value in request.items() if value}
        return AgentCall("model", arguments, transient=_TRANSIENT)


def _settings(settings: ModelSettings) -> dict[str, Any]:
    own = {field.name: getattr(settings, field.name) for field in fields(settings)}
    own["extra_args"] = _logged(own["extra_args"] or {}) or None
    # A provider's credentials go by many names in these, so only a digest is stored.
    digests = {k: fingerprint(own[k]).hex() for k in ("extra_args", "extra_body") if own[k]}
    return _logged(own | digests)


def _logged(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if v is not None and k not in _UNLOGGED}


def _definition(tool: Tool) -> list[Any]:
    """A hosted tool counts by its name alone, since its configuration may hold credentials."""
    if isinstance(tool, FunctionTool):
        return [tool.qualified_name, tool.description, tool.params_json_schema]
    return [tool.name]
