"""Streams, and models that fail."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import ModelHTTPError, ModelResponse, TextPart, UsageLimits
from pydantic_ai.capabilities import AbstractCapability, Hooks, ModelFallback
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel as SchemaModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import RequestUsage

import casstore
from casstore.http import AsyncClient
from docs.examples.mock_models import Answer, MockModels

from .agents import PAY, answer, clerk, payer, record, scripted

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")


def speaking(tally, between):
    async def stream(messages, info):
        tally.add("model")
        yield "one"
        await between()
        yield " two"

    return clerk(FunctionModel(stream_function=stream))


async def no_wait():
    pass


def test_a_live_stream_reaches_the_caller_as_it_comes(store, tally):
    heard_first = asyncio.Event()
    agent = speaking(tally, heard_first.wait)

    async def listen():
        texts = []
        async with asyncio.timeout(20), store.record("job"), agent.run_stream("go") as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                texts.append(text)
                heard_first.set()
        return texts

    assert asyncio.run(listen()) == ["one", " two"]
    assert asyncio.run(listen()) == ["one two"]
    assert tally["model"] == 1


def test_an_event_handler_sees_the_same_tool_calls_on_a_resume(store, tally):
    seen = []

    async def handler(ctx, events):
        seen.extend([event.event_kind async for event in events if "tool" in event.event_kind])

    agent = clerk(scripted(tally, [PAY]), payer(tally))
    for _ in range(2):
        assert record(store, agent, event_stream_handler=handler) == "paid 500"
    assert seen == ["function_tool_call", "function_tool_result"] * 2
    assert max(tally.counts().values()) == 1


@pytest.mark.parametrize("ending", ["break", "cancel", "error", "timeout"])
def test_a_stream_that_was_left_partway_is_never_passed_off_as_whole(store, tally, ending):
    async def leave():
        agent = speaking(tally, asyncio.Event().wait)
        limit = asyncio.timeout(None)
        async with store.record("job"), limit, agent.run_stream("go") as result:
            async for _ in result.stream_text(debounce_by=None):
                if ending == "error":
                    raise KeyError
                if ending == "timeout":
                    limit.reschedule(0)
                    continue
                if ending == "cancel":
                    await result.cancel()
                break

    if error := {"error": KeyError, "timeout": TimeoutError}.get(ending):
        with pytest.raises(error):
            asyncio.run(leave())
    else:
        asyncio.run(leave())
    assert record(store, speaking(tally, no_wait), streams=True) == "one two"


def test_a_stream_that_fails_partway_raises_its_own_error_and_heals(store, tally):
    async def fail():
        raise ModelHTTPError(500, "model")

    with pytest.raises(ModelHTTPError):
        record(store, speaking(tally, fail), streams=True)
    assert record(store, speaking(tally, no_wait), streams=True) == "one two"


def failing(tally):
    def fail(label):
        raise ModelHTTPError(503, "model", {"error": "overloaded"})

    return scripted(tally, on_request=fail)


def test_an_outage_heals_at_the_next_start(store, tally, streams):
    with pytest.raises(ModelHTTPError):
        record(store, clerk(failing(tally)), streams=streams)
    assert record(store, clerk(scripted(tally)), streams=streams) == "nothing to do"


@pytest.mark.parametrize("by", ["model", "capability"])
def test_a_fallback_replays_without_asking_either_model(store, tally, streams, by):
    first, spare = failing(tally), scripted(tally, [PAY], name="spare")
    if by == "model":
        agent = clerk(FallbackModel(first, spare), payer(tally))
    else:
        agent = clerk(first, payer(tally), hooks=[ModelFallback(spare)])
    record(store, agent, streams=streams)
    before = tally.lines()
    with store.replay("job"):
        assert answer(agent, streams=streams) == "paid 500"
    assert tally.lines() == before


class Total(BaseModel):
    cents: int


def test_structured_output_streams_from_a_model_given_to_the_run(store, tally):
    agent = clerk(scripted(tally), output_type=Total)

    async def total(cents):
        model = FallbackModel(SchemaModel(custom_output_args={"cents": cents}))
        async with store.record("job"), agent.run_stream("go", model=model) as result:
            return await result.get_output(), result.usage

    assert asyncio.run(total(5)) == asyncio.run(total(6))


def test_token_counts_replay(store, tally):
    class Counting(FunctionModel):
        async def count_tokens(self, *request):
            tally.add("count")
            return RequestUsage(input_tokens=5)

    agent = clerk(Counting(scripted(tally).function))
    for _ in range(2):
        record(store, agent, usage_limits=UsageLimits(count_tokens_before_request=True))
    assert tally.counts() == {"count": 1, "model 0": 1}


def test_a_changed_request_is_paid_for_with_a_warning(store, tally):
    record(store, clerk(scripted(tally), instructions="It is 10:00"))
    with pytest.warns(casstore.ReplayWarning, match="'model' is paid for again.*instructions"):
        record(store, clerk(scripted(tally), instructions="It is 10:01"))


@pytest.mark.parametrize("records_http", [False, True])
def test_a_provider_s_model_replays_with_its_server_gone(store, tally, streams, records_http):
    def model(request):
        is_first = request["messages"][-1]["role"] == "user"
        return Answer('{"cents": 500}', tool="pay") if is_first else Answer("It is paid.")

    def agent():
        client = AsyncClient() if records_http else None
        provider = OpenAIProvider(f"{server.url}/v1", "none", http_client=client)
        return clerk(OpenAIChatModel("mock", provider=provider), payer(tally))

    with MockModels(model) as server:
        assert record(store, agent(), streams=streams) == "It is paid."
    with store.replay("job"):
        assert answer(agent(), streams=streams) == "It is paid."


def test_a_wrapper_that_answers_for_its_model_is_entered_and_recorded(store, tally):
    class Batching(WrapperModel):
        async def __aenter__(self):
            tally.add("entered")
            return await super().__aenter__()

        async def request(self, *request):
            return ModelResponse([TextPart("from a batch")])

    class Batches(AbstractCapability):
        def get_wrapper_model(self, model):
            return Batching(model)

    agent = clerk(scripted(tally), hooks=[Batches()])
    assert record(store, agent) == record(store, agent) == "from a batch"
    assert tally.lines() == ["entered"]


def test_a_compaction_replays(store, tally):
    class Compacting(FunctionModel):
        async def compact_messages(self, request_context, *, instructions=None):
            tally.add("compact")
            return ModelResponse([TextPart("in short")])

    async def compact(ctx, request):
        assert (await request.model.compact_messages(request)).text == "in short"
        return request

    agent = clerk(Compacting(scripted(tally).function), hooks=[Hooks(before_model_request=compact)])
    assert record(store, agent) == record(store, agent)
    assert tally.counts() == {"compact": 1, "model 0": 1}
