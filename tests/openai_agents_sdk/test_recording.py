"""What a recorded agent logs and replays."""

import asyncio
import os
from copy import copy

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    Handoff,
    ModelProvider,
    ModelSettings,
    RunConfig,
    Runner,
    UserError,
    function_tool,
    handoff,
    input_guardrail,
)
from agents.mcp import MCPServer
from agents.run import AgentRunner
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from mcp import types as mcp
from pydantic import BaseModel

import casstore
from casstore.openai_agents import CasstoreSession, recorded

from .support import PAY, answer, clerk, paying, payments, scripted, streamed, whole

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")


def twice(store, tally, job):
    """The job's result, once a second start and a strict replay have repeated nothing."""
    with store.record("job"):
        first = job()
    lines = tally.lines()
    for recording in (store.record, store.replay):
        with recording("job"):
            assert job().final_output == first.final_output
    assert tally.lines() == lines
    return first


def names(store):
    return [call.name for call in store.run("job").calls()]


def test_calls_are_logged_under_their_own_names(any_store, tally, ask):
    twice(any_store, tally, lambda: ask(clerk(tally, [PAY], effects=[])))
    assert names(any_store) == ["agent run", "model", "pay", "model"]
    [call] = any_store.run("job").calls(name="pay")
    assert (call.kind, call.args, call.result) == ("tool", {"cents": 500}, "paid 500")


def test_the_given_agent_is_unchanged_and_the_copy_is_ordinary_outside(store, tally, ask):
    tool = paying(tally, timeout=5)
    other = Agent("other", tools=[tool])
    tools = [tool, other.as_tool("other", "Other")]
    agent = Agent("clerk", model=scripted([PAY]), tools=tools, handoffs=[other])
    given = [agent, other, *tools]
    before = [{k: copy(v) if type(v) is list else v for k, v in vars(x).items()} for x in given]
    duplicate = recorded(agent, effects=["pay"])
    assert list(map(vars, given)) == before
    assert (duplicate.model, duplicate.tools[0].timeout_seconds) == (agent.model, 5)
    assert ask(duplicate).tool_input_guardrail_results == []
    with store.record("job"):
        ask(agent)
    assert (payments(tally), names(store)) == ([500, 500], [])


def by_hand(agent):
    async def choose(context, text):
        return agent

    return Handoff(f"transfer_to_{agent.name}", "", {}, choose, agent.name)


@pytest.mark.parametrize("link", [lambda agent: agent, handoff, by_hand])
def test_handoffs_are_followed_round_a_cycle(store, tally, ask, link):
    turns = [("transfer_to_back", {})], [PAY], [("transfer_to_front", {})], [PAY]
    model = scripted(*turns, tally=tally)
    front = Agent("front", model=model, tools=[paying(tally)])
    back = Agent("back", model=model, tools=[paying(tally)], handoffs=[link(front)])
    front.handoffs.append(link(back))
    result = twice(store, tally, lambda: ask(recorded(front, effects=["pay"])))
    assert result.last_agent.name == "front"
    assert [call.kind for call in store.run("job").calls(name="pay")] == ["effect"] * 2


def test_agents_in_tools_and_guardrails_are_recorded(store, tally, ask):
    @input_guardrail
    async def polite(context, agent, input):
        await Runner.run(Agent("judge", model=scripted(tally=tally)), input)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    teller = Agent("teller", model=scripted([PAY], tally=tally), tools=[paying(tally)])
    tools = [teller.as_tool("teller", "Pays", on_stream=print if ask is streamed else None)]
    agent = clerk(tally, [("teller", {"input": "Pay"})], tools=tools, input_guardrails=[polite])
    twice(store, tally, lambda: ask(agent))
    assert names(store).count("model") == 5


@pytest.mark.parametrize("own", [None, "named"])
@pytest.mark.parametrize("setting", ["model", "model_provider"])
def test_a_model_from_the_run_config_is_recorded(store, tally, ask, own, setting):
    class Provider(ModelProvider):
        def get_model(self, name):
            assert name == own
            return model

    model = scripted([PAY], tally=tally)
    config = RunConfig(**{setting: model if setting == "model" else Provider()})
    agent = recorded(Agent("clerk", model=own, tools=[paying(tally)]))
    twice(store, tally, lambda: ask(agent, run_config=config))
    assert names(store).count("model") == 2


def test_a_clone_is_recorded_too(store, tally):
    agent = clerk(tally, [PAY]).clone(instructions="Be brief", tools=[paying(tally)])
    twice(store, tally, lambda: whole(agent))
    assert [call.kind for call in store.run("job").calls(name="pay")] == ["effect"]


def test_what_would_go_unrecorded_is_refused(store, tally):
    agent, plain = clerk(tally, [PAY]), Agent("plain", model=scripted([("transfer_to_clerk", {})]))
    with store.record("job"):
        with pytest.raises(casstore.InvalidInput, match="starts with"):
            whole(plain.clone(handoffs=[agent]))
        with pytest.raises(casstore.InvalidInput, match="set_default_agent_runner"):
            asyncio.run(AgentRunner().run(agent, "Go"))
        with pytest.raises(casstore.InvalidInput, match="again"):
            whole(agent.clone(handoffs=[plain]))
    with pytest.raises(casstore.InvalidInput, match="takes an Agent"):
        recorded("clerk")
    assert tally.lines() == []


class Bank(MCPServer):
    name = "bank"

    def __init__(self, tally):
        super().__init__()
        self.tally = tally

    async def list_tools(self, *_):
        schema = {"type": "object", "properties": {"cents": {}}, "required": ["cents"]}
        return [mcp.Tool(name="pay", inputSchema=schema)]

    async def call_tool(self, name, arguments, meta=None):
        self.tally.add(f"pay {arguments['cents']}")
        if arguments["cents"] != 500:
            raise ConnectionError
        return mcp.CallToolResult(content=[mcp.TextContent(type="text", text="paid")])

    connect = cleanup = list_prompts = get_prompt = None


def banker(tally, *turns, effects):
    agent = Agent("banker", model=scripted(*turns, tally=tally), mcp_servers=[Bank(tally)])
    return recorded(agent, effects=effects)


@pytest.mark.parametrize("effects", [[], ["pay"]])
def test_mcp_tools_are_recorded(store, tally, ask, effects):
    twice(store, tally, lambda: ask(banker(tally, [("pay", {})], [PAY], effects=effects)))
    *_, call = store.run("job").calls(name="pay")
    assert (call.kind == "effect", payments(tally)) == (bool(effects), [500])


def test_mcp_effects_are_checked_and_can_be_in_doubt(store, tally):
    with pytest.raises(casstore.InvalidInput, match="'py'"), store.record("job"):
        whole(banker(tally, [PAY], effects=["py"]))
    assert tally.lines() == []
    with pytest.raises(casstore.InDoubt), store.record("job"):
        whole(banker(tally, [("pay", {"cents": 1})], effects=["pay"]))


async def fails(cents):
    raise ValueError("no such account")


async def hangs(cents):
    await asyncio.sleep(60)


class Receipt(BaseModel):
    cents: int


@pytest.mark.parametrize(
    ("then", "options"),
    [
        (fails, {}),
        (fails, {"failure_error_function": lambda _, error: repr(error)}),
        (hangs, {"timeout": 0.01}),
        (hangs, {"timeout": 0.01, "output_type": Receipt}),
        (hangs, {"timeout": 0.01, "timeout_error_function": lambda _, error: str(error)}),
    ],
)
def test_a_tools_error_becomes_the_usual_text_and_replays(store, tally, then, options):
    turn = [PAY, ("pay", {"cents": "many"}), ("pay", "{")]
    agent = Agent("clerk", model=scripted(turn), tools=[paying(tally, then, **options)])
    usual = answer(whole(agent))
    assert answer(twice(store, tally, lambda: whole(recorded(agent)))) == usual


def test_an_error_that_ended_the_run_is_tried_again(store, tally):
    tool = paying(tally, fails, failure_error_function=None)
    with pytest.raises(UserError, match="no such account"), store.record("job"):
        whole(clerk(tally, [PAY], tools=[tool], effects=[]))
    with store.record("job"):
        assert answer(whole(clerk(tally, [PAY], effects=[]))) == ["paid 500"]
    assert tally["model 0"] == 1


def test_a_tool_that_was_disabled_meanwhile_does_not_run(store, tally):
    tool = paying(tally, is_enabled=lambda *_: not tally.lines())
    with pytest.raises(Exception, match="disabled"), store.record("job"):
        whole(clerk(tally, [PAY], tools=[tool]))


@pytest.mark.parametrize(
    "change",
    [
        {"instructions": "Be brief"},
        {"model_settings": ModelSettings(temperature=0)},
        {"model_settings": ModelSettings(reasoning={"effort": "low"})},
        {"output_type": list[str]},
    ],
)
def test_a_strict_replay_notices_a_changed_prompt(store, tally, ask, change):
    with store.record("job"):
        ask(clerk(tally, [PAY]))
    with pytest.raises(casstore.ReplayMiss, match="model"), store.replay("job"):
        ask(clerk(tally, [PAY], **change))
    with pytest.raises(casstore.ReplayMiss), store.replay("job"):
        ask(clerk(tally, [PAY]), "Stop")


def test_a_live_stream_arrives_as_it_comes(store):
    async def job():
        was_seen = asyncio.Event()

        class Waits(ScriptedModel):
            async def stream_response(self, *args, **kwargs):
                async for event in super().stream_response(*args, **kwargs):
                    yield event
                    if event.type == "response.output_text.delta":
                        await asyncio.wait_for(was_seen.wait(), 10)

        agent = recorded(Agent("talker", model=Waits([[assistant_message("Hello")]])))
        async with store.record("job"):
            events = []
            async for event in Runner.run_streamed(agent, "Go").stream_events():
                if event.type == "raw_response_event":
                    events.append(event.data)
                    if event.data.type == "response.output_text.delta":
                        was_seen.set()
            return events

    assert asyncio.run(job()) == asyncio.run(job())


def test_a_models_decision_to_go_on_replays(store, tally, ask):
    steps = [ModelStep([assistant_message("Wait")], end_turn=False), [assistant_message("Done")]]
    agent = recorded(Agent("talker", model=ScriptedModel(steps)))
    assert twice(store, tally, lambda: ask(agent)).final_output == "Done"


def test_a_contract_reaches_a_tools_arguments(path, tally):
    contract = casstore.Contract(encrypt=["pay.args.cents"])
    with casstore.open(path, contract=contract, key=b"k" * 32) as store:
        twice(store, tally, lambda: whole(clerk(tally, [PAY])))
    with casstore.open(path) as store, pytest.raises(casstore.MissingKey):
        _ = next(store.run("job").calls(name="pay")).args


def test_a_dropped_argument_does_not_stop_a_replay(path, tally):
    with casstore.open(path, contract=casstore.Contract(drop=["pay.args.cents"])) as store:
        for _ in range(2):
            with store.record("job"):
                whole(clerk(tally, [PAY], effects=[]))
        assert (next(store.run("job").calls(name="pay")).args, payments(tally)) == ({}, [500])


def test_a_violation_is_not_told_to_the_model(path, tally):
    contract = casstore.Contract(allow=["agent run", "model"])
    violation = pytest.raises(casstore.ContractViolation)
    with casstore.open(path, contract=contract) as store, violation, store.record("job"):
        whole(clerk(tally, [PAY], effects=[]))
    assert tally.lines() == ["model 0"]


@pytest.mark.parametrize("is_shared", [False, True])
def test_many_conversations_run_at_once(store, tally, is_shared):
    agent = clerk(tally, [PAY], [PAY], same_ids=True)

    async def talk(n):
        if is_shared:
            return await Runner.run(agent, "Go")
        async with store.record(f"job-{n}"):
            return await Runner.run(agent, "Go", session=CasstoreSession(f"chat-{n}", store))

    async def job():
        async with store.record("all"):
            return await asyncio.gather(*map(talk, range(12)))

    for _ in range(2):
        assert [answer(result) for result in asyncio.run(job())] == [["paid 500"] * 2] * 12
    assert (len(payments(tally)), tally["model 0"]) == (24, 12)


def test_a_call_costs_about_its_new_content(store, ask):
    @function_tool
    def read(page: int):
        return os.urandom(2000).hex()

    steps = [[function_call("read", {"page": n}, call_id=str(n))] for n in range(30)]
    model = ScriptedModel([*steps, [assistant_message("Done")]])
    agent = Agent("reader", instructions=os.urandom(4000).hex(), model=model, tools=[read])
    with store.record("job"):
        ask(recorded(agent), max_turns=40)
    assert store.stats().stored_bytes < 1.5 * (4000 + 30 * 2000)
