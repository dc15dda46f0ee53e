"""Records a model's requests. A streamed one is logged as its whole response."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any

import anyio
from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel, serving_wrapper_scope
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from .._adapter import AgentCall
from ._agent_run import AgentRun


class _Unfinished(Exception):
    """A stream failed or was left partway, so it has no outcome. The cause is its error, if any."""


class RecordedModel(WrapperModel):
    def __init__(self, wrapped: Model, run: AgentRun, borrowed: Model | None = None) -> None:
        super().__init__(wrapped)
        self._run = run
        self._borrowed = borrowed or wrapped  # the model inside other capabilities' wrappers

    def _with_serving_wrapper(self, wrap: Callable[[Model], Model]) -> Model:
        """Those wrappers go inside, since one that sends batches never calls what it wraps."""
        return RecordedModel(wrap(self.wrapped), self._run, self.wrapped)

    def _serving(self) -> AbstractAsyncContextManager[Model]:
        if self.wrapped is self._borrowed:
            return nullcontext(self.wrapped)
        return serving_wrapper_scope(self.wrapped, self._borrowed)

    def _call(
        self, name: str, messages: list[ModelMessage], parameters: ModelRequestParameters
    ) -> AgentCall:
        arguments, key = self._run.conversation.describe(self.wrapped, messages, parameters)
        return AgentCall(name, arguments, key, transient=(_Unfinished,))

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async def request() -> ModelResponse:
            async with self._serving() as model:
                return await model.request(messages, model_settings, model_request_parameters)

        call = self._call("model", messages, model_request_parameters)
        return await self._run.record(call, request)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        """The recorded call is a task that holds the model's stream open while the caller reads."""
        loop = asyncio.get_running_loop()
        opened: asyncio.Future[StreamedResponse] = loop.create_future()
        released: asyncio.Future[Exception | None] = loop.create_future()

        async def hold_open() -> ModelResponse:
            try:
                async with (
                    self._serving() as model,
                    model.request_stream(
                        messages, model_settings, model_request_parameters, run_context
                    ) as stream,
                ):
                    opened.set_result(stream)
                    if (error := await released) is not None:
                        raise error  # the model may map it to an error of its own
            except Exception as error:
                if opened.done():
                    raise _Unfinished from error
                raise
            if (response := stream.get()).state in ("incomplete", "interrupted"):
                raise _Unfinished
            return response

        call = self._call("model", messages, model_request_parameters)
        task = asyncio.create_task(self._run.record(call, hold_open))
        try:
            await asyncio.wait((opened, task), return_when=asyncio.FIRST_COMPLETED)
            if not opened.done():
                yield self._replayed(task.result(), model_settings, model_request_parameters)
                return
            try:
                yield opened.result()
            except Exception as error:
                released.set_result(error)
            else:
                released.set_result(None)
            await _closed(task)
        finally:
            if task.cancel():
                with anyio.CancelScope(shield=True):
                    await asyncio.gather(task, return_exceptions=True)

    def _replayed(
        self,
        response: ModelResponse,
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> StreamedResponse:
        # In a FallbackModel, the model that answered decides which part is the final output.
        _, prepared = self._model_for_response(response).prepare_request(settings, parameters)
        return CompletedStreamedResponse(
            response, model_request_parameters=prepared, replay_events=True
        )

    async def count_tokens(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        async def count() -> RequestUsage:
            async with self._serving() as model:
                return await model.count_tokens(messages, model_settings, model_request_parameters)

        call = self._call("model token count", messages, model_request_parameters)
        return await self._run.record(call, count)

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        parameters = request_context.model_request_parameters
        call = self._call("model compaction", request_context.messages, parameters)
        return await self._run.record(
            call._replace(key=(call.key, instructions)),
            lambda: self.wrapped.compact_messages(request_context, instructions=instructions),
        )


async def _closed(task: asyncio.Task[ModelResponse]) -> None:
    try:
        await task
        return
    except _Unfinished as unfinished:
        error = unfinished.__cause__
    if error is not None:
        raise error
