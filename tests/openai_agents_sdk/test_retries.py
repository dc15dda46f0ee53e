"""A job that catches an agent's failure and asks it the same again does not pay again."""

import asyncio
from contextlib import suppress

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    MaxTurnsExceeded,
    OutputGuardrailTripwireTriggered,
    Runner,
    RunState,
    function_tool,
    output_guardrail,
)

import casstore
from casstore.openai_agents import CasstoreSession
from tests.support.crashing import die, killed

from .support import PAY, answer, clerk, paying, payments, scripted, whole

pytestmark = pytest.mark.filterwarnings("ignore::casstore.ReplayWarning")


def outage(tally, turn):
    """Instructions that fail once, with an error that no log holds."""

    def instructions(context, agent):
        tally.add("turn")
        if tally["turn"] == turn:
            raise ConnectionError
        return "Pay"

    return instructions


@pytest.mark.parametrize("turn", [2, 3])
def test_a_retry_pays_once_and_the_run_after_it_pays_anew(path, tally, ask, turn):
    look = function_tool(lambda: "seen", name_override="look")
    options = {"tools": [look, paying(tally)], "instructions": outage(tally, turn)}
    agent = clerk(tally, [("look", {})], [PAY], **options)

    def job(then):
        with casstore.open(path) as store, store.record("job"):
            try:
                result = ask(agent)
            except ConnectionError:
                result = ask(agent)
            assert answer(result) == answer(ask(agent)) == ["seen", "paid 500"]
            then()

    killed(job, die)
    assert payments(tally) == [500, 500]
    job(lambda: None)
    assert payments(tally) == [500, 500]


def test_a_run_that_the_sdk_stopped_is_retried_without_paying_again(store, tally, ask):
    @output_guardrail
    def fussy(context, agent, output):
        tally.add("guardrail")
        return GuardrailFunctionOutput(None, tally["guardrail"] == 1)

    agent = clerk(tally, [PAY], output_guardrails=[fussy])
    with store.record("job"):
        with pytest.raises(MaxTurnsExceeded):
            ask(agent, max_turns=1)
        with pytest.raises(OutputGuardrailTripwireTriggered):
            ask(agent)
        assert answer(ask(agent)) == ["paid 500"]
    assert payments(tally) == [500]


def test_a_cancelled_stream_is_retried_and_a_finished_one_is_not(store, tally):
    async def job():
        for is_cut in (True, False, False):
            result = Runner.run_streamed(agent, "Go", context=client)
            client["stalls"] = is_cut
            async for event in result.stream_events():
                if is_cut and getattr(event, "name", None) == "tool_output":
                    break
            result.cancel()

    async def instructions(context, agent):
        if client["stalls"] and payments(tally):
            await asyncio.Event().wait()

    client = {}
    agent = clerk(tally, [PAY], instructions=instructions)
    with store.record("job"):
        asyncio.run(job())
    assert payments(tally) == [500, 500]


def test_a_run_with_another_context_is_no_retry(store, tally, ask):
    agent = clerk(tally, [PAY], instructions=outage(tally, 2))
    with store.record("job"):
        with pytest.raises(ConnectionError):
            ask(agent, context={"customer": "Ada"})
        ask(agent, context={"customer": "Bob"})
        assert payments(tally) == [500, 500]
        ask(agent, context={"customer": "Ada"})
    assert payments(tally) == [500, 500]


@pytest.mark.parametrize(("said", "paid"), [(["yes", "yes"], 1), (["yes", "more", "yes"], 3)])
def test_a_session_keeps_each_try_and_a_later_turn_is_no_retry(store, tally, ask, said, paid):
    agent = clerk(tally, [PAY], instructions=outage(tally, 2))
    session = CasstoreSession("chat", store)
    with store.record("job"):
        for text in said:
            with suppress(ConnectionError):
                ask(agent, text, session=session)
    items = asyncio.run(session.get_items())
    assert [item["content"] for item in items if item.get("role") == "user"] == said
    assert len(payments(tally)) == paid


def approved(state):
    for item in state.get_interruptions():
        state.approve(item)
    return state


@pytest.mark.parametrize("again_from", ["the prompt", "the state", "its text"])
def test_a_run_that_fails_after_an_approval_is_retried_without_paying_again(
    store, tally, ask, again_from
):
    tools = [paying(tally, needs_approval=True)]
    agent = clerk(tally, [PAY], tools=tools, instructions=outage(tally, 2))

    def paused():
        return approved(ask(agent, context={"customer": "Ada"}, session=session).to_state())

    session = CasstoreSession("chat", store)
    asyncio.run(session.add_items([{"role": "user", "content": "Hello"}]))
    with store.record("job"):
        state = paused()
        text = state.to_string()
        with pytest.raises(ConnectionError):
            ask(agent, state, session=session)
        if again_from == "the prompt":
            state = paused()
        elif again_from == "its text":
            state = asyncio.run(RunState.from_string(agent, text))
        assert answer(ask(agent, state, session=session)) == ["paid 500"]
        assert payments(tally) == [500]
        ask(agent, paused(), session=session)
    assert payments(tally) == [500, 500]


def test_a_stream_that_was_stopped_and_continued_leaves_nothing_to_retry(store, tally):
    async def stopped():
        result = Runner.run_streamed(agent, "Go")
        async for event in result.stream_events():
            if getattr(event, "name", None) == "tool_called":
                result.cancel("after_turn")
        return result.to_state()

    agent = clerk(tally, [PAY])
    with store.record("job"):
        assert answer(whole(agent, asyncio.run(stopped()))) == ["paid 500"]
        whole(agent)
    assert payments(tally) == [500, 500]


@pytest.mark.parametrize("fails", ["its turn", "its extractor"])
def test_an_agent_that_failed_as_a_tool_does_not_pay_again_for_its_caller(path, tally, ask, fails):
    """The SDK tells the calling model of the failure, and not of the payment before it."""

    def job(then):
        outages = [False, True] if fails == "its turn" else [False, False, True]

        def step():
            if outages and outages.pop(0):
                raise ConnectionError

        async def extract(result):
            return step() or result.final_output

        teller = Agent("teller", model=scripted([PAY]), tools=[paying(tally)])
        teller.instructions = lambda context, agent: step()
        teller = teller.as_tool("teller", "Pays", custom_output_extractor=extract)
        turns = [("teller", {"input": "Pay"})], [("pay", {"cents": 700})]
        turns += [("teller", {"input": "Try again"})], [("teller", {"input": "And once more"})]
        with casstore.open(path) as store, store.record("job"):
            result = ask(clerk(tally, *turns, tools=[teller, paying(tally)]))
            assert answer(result)[1:] == ["paid 700", '["paid 500"]', '["paid 500"]']
            then()

    killed(job, die)
    job(lambda: None)
    assert payments(tally) == [500, 700, 500]


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_retry_does_not_repeat_the_payments_of_runs_inside_its_tools(path, tally, is_resumed):
    @function_tool
    async def delegate():
        teller = Agent("teller", model=scripted([PAY]), tools=[paying(tally)])
        return [answer(await Runner.run(teller, "Pay")) for _ in range(2)]

    def job(instructions):
        turns = [[("delegate", {})]] * 2
        agent = clerk(tally, *turns, tools=[delegate, paying(tally)], instructions=instructions)
        with casstore.open(path) as store, store.record("job"):
            with pytest.raises(ConnectionError):
                whole(agent)
            whole(agent)

    if is_resumed:
        killed(job, lambda context, agent: die() if payments(tally) else "Pay")
    job(outage(tally, 3))
    assert payments(tally) == [500] * 4
