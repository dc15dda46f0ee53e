"""CasstoreMiddleware, on LangChain's agents and on deepagents."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain.tools import ToolException, ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import casstore
from casstore.langchain import CasstoreMiddleware
from casstore.langgraph import CasstoreSaver
from casstore.testing import assert_contract
from docs.examples.mock_models import MockModels, weather_model
from tests.secrets.stored import KEY
from tests.support.crashing import die, killed
from tests.tasks.agents import Scripted, agent_on, calling, run_agent, say
from tests.tasks.support import BATCHES, CALLS, THREAD, check_kill

ANSWER = ", ".join(f"did {call}" for call in CALLS)
MODEL_CALLS = [f"model {turn}" for turn in range(len(BATCHES) + 1)]
pytestmark = pytest.mark.filterwarnings("ignore:effects names")
PAY = ("pay", {"cents": 5})


class Verdict(BaseModel):
    cents: int


@pytest.fixture
def pay(tally):
    def pay(cents: int) -> str:
        """Pay."""
        tally.add("pay")
        return "paid"

    return pay


def failing(tally, error):
    def pay(cents: int) -> str:
        """Pay."""
        tally.add("pay")
        raise error

    return pay


def answer(agent, given, config=THREAD, **options):
    return agent.invoke(given, config, **options)["messages"][-1].text


@pytest.mark.parametrize("fatal", CALLS + MODEL_CALLS)
def test_killed_at_each_call(path, tally, fatal):
    assert check_kill(partial(run_agent, "sync"), path, tally, fatal) == ANSWER


@pytest.mark.parametrize("fatal", ["model 0", "2", "pay", "model 4", "5", "7"])
@pytest.mark.parametrize("style", ["async", "deep"])
def test_killed_when_async_or_deep(path, tally, style, fatal):
    assert check_kill(partial(run_agent, style), path, tally, fatal) == ANSWER


@pytest.mark.parametrize("fatal", ["pay", "model 4"])
def test_killed_on_postgres(postgres_server, tally, fatal):
    location = postgres_server.new_url()
    assert check_kill(partial(run_agent, "async"), location, tally, fatal) == ANSWER


def test_a_model_that_reuses_its_call_id_pays_in_each_turn(store, tally, pay):
    agent = agent_on(store, calling(PAY, call_id="call_0"), [pay])
    assert [answer(agent, say("pay")) for _ in range(2)] == ["paid", "paid"]
    assert tally["pay"] == 2


def test_time_travel_asks_the_model_again_and_replays_a_payment(store, tally, pay):
    def script(messages):
        tally.add("model")
        return [PAY] if messages[-1].type == "human" else f"answer {tally['model']}"

    agent = agent_on(store, Scripted(script=script), [pay])
    assert answer(agent, say("pay")) == "answer 2"
    [before] = [s for s in agent.get_state_history(THREAD) if s.next == ("tools",)]
    assert answer(agent, None, before.config) == "answer 3"
    assert tally["pay"] == 1


def handled(function):
    made = tool(function)
    made.handle_tool_error = True
    return made


@pytest.mark.parametrize("how", ["raises", "handled", "retried outside", "retried inside"])
def test_a_failed_effect_stops_the_agent(store, tally, how):
    pay, retry = failing(tally, ToolException("timeout")), [ToolRetryMiddleware(initial_delay=0)]
    layers = {"retried outside": {"before": retry}, "retried inside": {"after": retry}}.get(how, {})
    agent = agent_on(store, calling(PAY), [handled(pay) if how == "handled" else pay], **layers)
    for given in (say("pay"), None):
        with pytest.raises(casstore.InDoubt, match="casstore resolve t pay:"):
            agent.invoke(given, THREAD)
    store.run("t").resolve("pay", result={"receipt": 7})
    assert answer(agent, None) == '{"receipt": 7}'
    assert tally["pay"] == 1


def test_a_tool_cannot_hide_an_effect_in_doubt(store, tally):
    charge = casstore.effect(id=lambda cents: cents)(failing(tally, TimeoutError()))

    def checkout() -> str:
        """Check out."""
        try:
            return charge(5)
        except Exception:
            return "try again"

    with pytest.raises(casstore.InDoubt):
        agent_on(store, calling(("checkout", {})), [checkout]).invoke(say("go"), THREAD)


def test_invalid_arguments_go_back_to_the_model_and_leave_no_doubt(store, tally, pay):
    def script(messages):
        if messages[-1].type == "human":
            return [("pay", {"cents": "five"})]
        return [PAY] if messages[-1].status == "error" else messages[-1].text

    assert answer(agent_on(store, Scripted(script=script), [pay]), say("pay")) == "paid"
    assert [call.status for call in store.run("t").calls(name="pay")] == ["error", "done"]


def test_an_effect_that_was_not_applied_may_be_retried(store, tally):
    def pay(cents: int) -> str:
        """Pay."""
        tally.add("pay")
        if tally["pay"] == 1:
            raise casstore.NotApplied("the bank is closed")
        return "paid"

    agent = agent_on(store, calling(PAY), [pay], before=[ToolRetryMiddleware(initial_delay=0)])
    assert answer(agent, say("pay")) == "paid"


class DiesAfterPaying(CasstoreSaver):
    def put_writes(self, config, writes, *arguments):
        return die() if "paid" in repr(writes) else super().put_writes(config, writes, *arguments)

    def put(self, config, checkpoint, *arguments):
        return die() if "paid" in repr(checkpoint) else super().put(config, checkpoint, *arguments)


def insisting(messages):
    paid = [m.text for m in messages if m.type == "tool" and m.status == "success"]
    return paid[0] if paid else [PAY]


@pytest.mark.parametrize("make", [create_agent, create_deep_agent])
def test_a_new_message_after_a_crash_finds_the_payment_made(path, tally, pay, make):
    def turn(saver):
        with casstore.open(path) as store:
            middleware = [CasstoreMiddleware(store, effects=["pay"])]
            model = Scripted(script=insisting)
            agent = make(model, [pay], checkpointer=saver(store), middleware=middleware)
            return [(m.type, m.text) for m in agent.invoke(say("pay"), THREAD)["messages"]]

    killed(turn, DiesAfterPaying)
    asked, paid = [("human", "pay"), ("ai", "")], [("tool", "paid")]
    assert turn(CasstoreSaver) == [*asked, *paid, ("human", "pay"), ("ai", "paid")]
    assert tally["pay"] == 1


@pytest.mark.parametrize("make", [create_agent, create_deep_agent])
def test_a_new_message_does_not_get_past_a_doubt(store, tally, make):
    pay = failing(tally, TimeoutError())
    agent = agent_on(store, Scripted(script=insisting), [pay], make=make)
    for _ in range(2):
        with pytest.raises(casstore.InDoubt):
            agent.invoke(say("pay"), THREAD)
    store.run("t").resolve("pay", result="paid")
    assert (answer(agent, None), tally["pay"]) == ("paid", 1)


def delegating(world):
    def script(messages):
        if messages[-1].type != "human":
            return world(messages[-1].text)
        task = {"description": "settle", "subagent_type": "general-purpose"}
        return [PAY] if messages[-1].text == "settle" else [("task", task)]

    return Scripted(script=script)


def test_a_subagent_without_the_middleware_may_not_pay(store, tally, pay):
    agent = agent_on(store, delegating(str), [pay], make=create_deep_agent)
    with pytest.raises(casstore.InvalidInput, match="Give the subagent this middleware"):
        agent.invoke(say("go"), THREAD)
    assert tally["pay"] == 0


def test_a_subagent_with_the_middleware_pays_once(path, tally, pay):
    def run(given, world):
        with casstore.open(path) as store:
            own = {"middleware": [CasstoreMiddleware(store, effects=["pay"])]}
            options = {"make": create_deep_agent, "subagents": [GENERAL_PURPOSE_SUBAGENT | own]}
            return answer(agent_on(store, delegating(world), [pay], **options), given)

    killed(run, say("go"), lambda text: die())
    assert (run(None, str), tally["pay"]) == ("paid", 1)


def test_an_approval_comes_before_the_payment(store, tally, pay):
    agent = agent_on(store, calling(PAY), [pay], before=[HumanInTheLoopMiddleware({"pay": True})])
    assert agent.invoke(say("pay"), THREAD)["__interrupt__"] and not tally["pay"]
    assert answer(agent, Command(resume={"decisions": [{"type": "approve"}]})) == "paid"


def test_a_tool_may_interrupt_and_return_a_command(store):
    def ask(runtime: ToolRuntime) -> Command:
        """Ask a person."""
        message = ToolMessage(interrupt("which?"), tool_call_id=runtime.tool_call_id)
        return Command(
            update={"messages": [message]}, goto=[Send("model", {"messages": [message]})]
        )

    agent = agent_on(store, calling(("ask", {})), [ask])
    agent.invoke(say("go"), THREAD)
    assert answer(agent, Command(resume="blue")) == "blue"
    [call] = store.run("t").calls(name="ask")
    assert call.result.goto[0].node == "model"


def test_structured_output_and_streamed_tokens_pass_through(store):
    agent = agent_on(store, calling(("Verdict", {"cents": 5})), [], response_format=Verdict)
    assert agent.invoke(say("go"), THREAD)["structured_response"] == Verdict(cents=5)
    with MockModels(weather_model) as server:
        model = ChatOpenAI(base_url=f"{server.url}/v1", api_key="none", model="mock")
        weather = tool("get_weather", description="Weather.")(lambda city: "sunny")
        other = {"configurable": {"thread_id": "other"}}
        stream = agent_on(store, model, [weather]).stream(
            say("Oslo"), other, stream_mode="messages"
        )
        tokens = [chunk.text for chunk, _ in stream if chunk.type == "AIMessageChunk"]
    last = list(store.run("other").calls(name="model"))[-1].result["messages"][0]
    assert len(tokens) > 2 and "".join(tokens).endswith(last.text)


def test_many_conversations_run_at_once(store, tally, pay):
    agent = agent_on(store, calling(PAY), [pay])

    async def main():
        configs = ({"configurable": {"thread_id": n}} for n in range(40))
        return await asyncio.gather(*(agent.ainvoke(say("pay"), config) for config in configs))

    assert {result["messages"][-1].text for result in asyncio.run(main())} == {"paid"}
    assert tally["pay"] == 40


def test_encrypted_messages_are_sealed_in_the_calls_too(path):
    def pay(card: str) -> str:
        """Pay."""
        return f"charged {card}"

    with casstore.open(path, contract=casstore.Contract(encrypt=["messages"]), key=KEY) as store:
        agent = agent_on(store, calling(("pay", {"card": "4242-canary"})), [pay])
        assert answer(agent, say("pay")) == "charged 4242-canary"
        assert_contract(store, canaries=["4242-canary"])


def test_a_set_up_that_would_not_be_safe_is_refused(store, tmp_path, tally, pay):
    def start(checkpointer, **options):
        middleware = [CasstoreMiddleware(store, effects=["pay"])]
        agent = create_agent(calling(PAY), [pay], checkpointer=checkpointer, middleware=middleware)
        agent.invoke(say("pay"), THREAD, **options)

    for checkpointer in (None, InMemorySaver()):
        with pytest.raises(casstore.InvalidInput, match="checkpointer=CasstoreSaver"):
            start(checkpointer)
    with CasstoreSaver(tmp_path / "other") as other, pytest.raises(ValueError, match="same store"):
        start(other, durability="sync")
    with pytest.raises(casstore.InvalidInput, match="durability='exit'"):
        start(CasstoreSaver(store), durability="exit")
    with pytest.raises(casstore.InvalidInput, match="list of tools' names"):
        CasstoreMiddleware(store, effects="pay")
    assert tally["pay"] == 0


def test_an_effect_does_not_run_if_its_checkpoint_is_refused(path, tally, pay):
    class Full(CasstoreSaver):
        def _checkpoint(self, config, checkpoint, metadata):
            if "cents" in repr(checkpoint):
                raise casstore.StorageError("the disk is full")
            return super()._checkpoint(config, checkpoint, metadata)

    with Full(path) as saver, pytest.raises(casstore.StorageError, match="disk is full"):
        middleware = [CasstoreMiddleware(saver.store, effects=["pay"])]
        agent = create_agent(calling(PAY), [pay], checkpointer=saver, middleware=middleware)
        agent.invoke(say("pay"), THREAD)
    assert tally["pay"] == 0


def test_an_answer_that_other_middleware_made_of_a_doubt_is_replaced(store, tally):
    @wrap_tool_call
    def catch_all(request, handler):
        try:
            return handler(request)
        except Exception:
            return ToolMessage("Try again.", tool_call_id=request.tool_call["id"])

    def script(messages):
        return "thanks" if messages[-1].text == "paid" else [PAY]

    tools = [failing(tally, TimeoutError())]
    agent = agent_on(store, Scripted(script=script), tools, before=[catch_all])
    with pytest.raises(casstore.InDoubt):
        agent.invoke(say("pay"), THREAD)
    store.run("t").resolve("pay", result="paid")
    assert [m.text for m in agent.invoke(None, THREAD)["messages"]] == ["pay", "", "paid", "thanks"]
    assert tally["pay"] == 1


def test_a_new_message_is_refused_while_the_payment_is_under_way(store, tally):
    def pay(cents: int) -> str:
        """Pay."""
        tally.add("pay")
        with ThreadPoolExecutor() as pool:
            return type(pool.submit(agent.invoke, say("pay!"), THREAD).exception()).__name__

    agent = agent_on(store, calling(PAY), [pay])
    assert (answer(agent, say("pay")), tally["pay"]) == ("RunLocked", 1)


def test_a_misspelt_effect_is_pointed_out(store):
    with pytest.warns(UserWarning, match="no such tool"):
        agent_on(store, Scripted(script=lambda _: "hi"), []).invoke(say("hi"), THREAD)
