"""The SDK's own model classes, against a local server."""

import json

import pytest
from agents import Agent, ModelSettings, OpenAIProvider, OpenAIResponsesModel, RunConfig
from agents.models import _openai_shared
from openai import APIError, AsyncOpenAI

from casstore import ReplayMiss
from casstore.openai_agents import recorded
from casstore.testing import assert_contract
from docs.examples.mock_models import Answer, MockModels

from .support import paying, payments, scripted, streamed

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")

SECRET = "sk-not-to-be-stored"


@pytest.fixture
def server(tally):
    def model(request):
        tally.add("request")
        if "paid 500" not in json.dumps(request):
            return Answer('{"cents": 500}', tool="pay")
        return server.failures.pop() if server.failures else Answer("It is paid")

    with MockModels(model) as server:
        server.failures = []
        yield server


@pytest.fixture(params=[True, False], ids=["responses", "chat"])
def provider(request, server):
    def make():
        client = AsyncOpenAI(base_url=server.url, api_key=SECRET, max_retries=0)
        return OpenAIProvider(openai_client=client, use_responses=request.param)

    return make


def clerk(tally, model):
    settings = ModelSettings(extra_headers={"x-token": SECRET}, reasoning={"effort": "low"})
    agent = Agent("clerk", model=model, tools=[paying(tally)], model_settings=settings)
    return recorded(agent, effects=["pay"])


@pytest.mark.parametrize("is_named", [False, True])
def test_a_run_replays_whole(store, tally, ask, provider, is_named):
    results = []
    for recording in (store.record, store.record, store.replay):
        agent = clerk(tally, "mock" if is_named else provider().get_model("mock"))
        with recording("job"):
            results.append(ask(agent, run_config=RunConfig(model_provider=provider())))
    first = results[0]
    assert (first.final_output, first.context_wrapper.usage.requests) == ("It is paid", 2)
    assert all(result.raw_responses == first.raw_responses for result in results)
    assert tally.lines() == ["request", "pay 500", "request"]
    assert SECRET not in repr([(call.args, call.result) for call in store.run("job").calls()])


@pytest.mark.parametrize("setting", ["extra_args", "extra_body"])
def test_a_providers_own_settings_are_compared_and_not_stored(store, ask, setting):
    def agent(secret):
        settings = ModelSettings(**{setting: {"aws_secret_access_key": secret}})
        return recorded(Agent("clerk", model=scripted(), model_settings=settings))

    with store.record("job"):
        ask(agent(SECRET))
    assert_contract(store, canaries=[SECRET])
    with store.replay("job"):
        ask(agent(SECRET))
    with pytest.raises(ReplayMiss, match="settings"), store.replay("job"):
        ask(agent("another"))


def test_the_default_model_is_recorded(store, tally, ask, server, monkeypatch):
    """The SDK gives OpenAI's own host a new cache key in each run."""
    monkeypatch.setattr(OpenAIResponsesModel, "_supports_default_prompt_cache_key", lambda _: True)
    for _ in range(2):
        client = AsyncOpenAI(base_url=server.url, api_key=SECRET)
        monkeypatch.setattr(_openai_shared, "_default_openai_client", client)
        with store.record("job"):
            assert ask(clerk(tally, None)).final_output == "It is paid"
    assert tally["request"] == 2


@pytest.mark.parametrize("failure", [Answer(status=500), Answer("a b c d e", fails_midway=True)])
def test_a_failed_request_is_made_again(store, tally, server, provider, failure):
    server.failures.append(failure)
    with pytest.raises(APIError), store.record("job"):
        streamed(clerk(tally, provider().get_model("mock")))
    with store.record("job"):
        assert streamed(clerk(tally, provider().get_model("mock"))).final_output == "It is paid"
    assert (tally["request"], payments(tally)) == (3, [500])
