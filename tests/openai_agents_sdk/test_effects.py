"""An effect is applied once, and one in doubt stops the agent."""

import asyncio
import json

import pytest
from agents import (
    Agent,
    FunctionTool,
    RunContextWrapper,
    RunHooks,
    Runner,
    RunState,
    WebSearchTool,
    function_tool,
    handoff,
)

import casstore
from casstore.openai_agents import CasstoreSession, recorded
from tests.support import commands
from tests.support.crashing import die, in_child, killed

from .support import PAY, answer, changing, clerk, paying, payments, scripted, whole

pytestmark = pytest.mark.filterwarnings("ignore::casstore.ReplayWarning")

OTHER = "pay", {"cents": 700}
ASK_TELLER = "teller", {"input": "Pay"}


async def lost(cents):
    raise ConnectionError("the answer was lost")


async def hangs(cents):
    await asyncio.sleep(60)


async def cancelled(cents):
    raise asyncio.CancelledError


async def refuses_one(cents):
    if cents == 1:
        raise casstore.NotApplied("too little")


def teller(tally, *turns, tool=None, name="teller"):
    model = scripted(*turns, tally=tally)
    agent = Agent(name, model=model, tools=[tool or paying(tally)], instructions=changing)
    return agent.as_tool(name, "Pays")


@pytest.mark.parametrize("from_start", [False, True])
def test_a_model_that_is_asked_again_does_not_pay_again(store, tally, ask, from_start):
    for _ in range(2):
        with store.record("job", from_start=from_start):
            assert answer(ask(clerk(tally, [PAY], instructions=changing))) == ["paid 500"]
    assert (tally["model 0"], payments(tally)) == (2, [500])


def test_a_turn_that_is_given_the_earlier_ones_does_not_pay_again(store, tally):
    agent = clerk(tally, [PAY], instructions=changing)
    for _ in range(2):
        with store.record("job"):
            whole(agent, [*whole(agent).to_input_list(), {"role": "user", "content": "Again"}])
    assert payments(tally) == [500, 500]


def test_forgotten_model_calls_do_not_pay_again(store, tally):
    for _ in range(2):
        with store.record("job"):
            whole(clerk(tally, [PAY]))
        store.run("job").forget(*(c for c in store.run("job").calls() if c.kind == "tool"))
    assert (tally["model 0"], payments(tally)) == (2, [500])


def test_deliberate_payments_all_happen_once(store, tally, ask):
    for _ in range(2):
        with store.record("job"):
            for _ in range(2):
                ask(clerk(tally, [PAY, PAY], [PAY], same_ids=True))
        assert payments(tally) == [500] * 6


def test_a_model_that_changes_its_mind_is_stopped(store, tally, ask):
    with store.record("job"):
        ask(clerk(tally, [PAY], instructions=changing))
    with pytest.raises(casstore.EffectMismatch, match="cents"), store.record("job"):
        ask(clerk(tally, [OTHER], instructions=changing))
    assert payments(tally) == [500]


@pytest.mark.parametrize("arguments", [{"cents": "many"}, "{", "[]", {"cents": 1}])
@pytest.mark.parametrize("in_parallel", [False, True])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_failed_try_does_not_shift_the_ids(store, tally, arguments, in_parallel, is_first):
    failed = "pay", arguments
    clumsy = [[failed, PAY]] if in_parallel else [[failed], [PAY]]
    for turns in (clumsy, [[PAY]], clumsy) if is_first else ([[PAY]], clumsy):
        agent = clerk(tally, *turns, tools=[paying(tally, refuses_one)], instructions=changing)
        try:
            with store.record("job"):
                assert answer(whole(agent))[-1] == "paid 500"
        except casstore.EffectMismatch:  # only running it would show that it is not applied
            assert arguments == {"cents": 1}
    assert tally["pay 500"] == 1


def test_a_refusal_is_told_to_the_model_and_replays(store, tally):
    tool = paying(tally, refuses_one, failure_error_function=lambda _, error: str(error))
    for _ in range(2):
        with store.record("job"):
            result = whole(clerk(tally, [("pay", {"cents": 1}), PAY], tools=[tool]))
        assert answer(result) == ["too little", "paid 500"]
    assert payments(tally) == [1, 500]


def test_slow_hooks_do_not_reorder_payments(store, tally):
    class Slow(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            await asyncio.sleep(0.05 * (slow in context.tool_arguments))

    for slow in ("500", "700"):  # noqa: B007
        with store.record("job"):
            whole(clerk(tally, [PAY, OTHER]), hooks=Slow())
    assert payments(tally) == [500, 700]


def test_agents_used_as_tools_do_not_pay_again_when_asked_in_other_words(store, tally):
    for words in ("Pay", "Please pay"):
        tools = [teller(tally, [PAY]), teller(tally, [OTHER], name="other"), paying(tally)]
        turn = [("teller", {"input": words}), ("other", {"input": words}), PAY]
        with store.record("job"):
            whole(clerk(tally, turn, tools=tools, instructions=changing))
    assert payments(tally) == [500, 700, 500]


def catching(tally):
    @casstore.effect(id=lambda cents: cents, name="pay")
    async def charge(cents):
        tally.add(f"pay {cents}")
        await lost(cents)

    @function_tool
    async def pay(cents: int):
        try:
            await charge(cents)
        except ConnectionError:
            return "Try again"

    return clerk(tally, [PAY], tools=[pay], effects=[])


def slow_teller(tally):
    tool = teller(tally, [PAY], tool=paying(tally, hangs))
    tool.timeout_seconds = 0.5
    return clerk(tally, [ASK_TELLER], tools=[tool])


def unrecorded_caller(tally):
    tool = clerk(tally, [PAY], tools=[paying(tally, lost)]).as_tool("teller", "Pays")
    return Agent("plain", model=scripted([ASK_TELLER], tally=tally), tools=[tool])


def run_inside_a_tool(tally):
    @function_tool(name_override="teller")
    async def ask_teller(input: str):
        agent = Agent("teller", model=scripted([PAY], tally=tally), tools=[paying(tally, lost)])
        return (await Runner.run(agent, input)).final_output

    return clerk(tally, [ASK_TELLER], tools=[ask_teller, paying(tally)])


def with_tool(*arguments, **options):
    return lambda tally: clerk(tally, [PAY], tools=[paying(tally, *arguments, **options)])


DOUBTS = {
    "error": with_tool(lost),
    "own handler": with_tool(lost, failure_error_function=lambda *_: "Try again"),
    "no handler": with_tool(lost, failure_error_function=None),
    "timeout": with_tool(hangs, timeout=0.02),
    "cancelled": with_tool(cancelled),
    "caught in a tool": catching,
    "agent as a tool": lambda t: clerk(
        t, [ASK_TELLER], tools=[teller(t, [PAY], tool=paying(t, lost))]
    ),
    "agent times out": slow_teller,
    "unrecorded caller": unrecorded_caller,
    "run inside a tool": run_inside_a_tool,
}


@pytest.mark.parametrize("make", DOUBTS.values(), ids=DOUBTS)
def test_a_doubt_stops_the_agent(store, tally, ask, make):
    for _ in range(2):
        with pytest.raises(casstore.InDoubt, match="casstore resolve job pay"), store.record("job"):
            ask(make(tally))
    assert (tally["model 1"], payments(tally)) == (0, [500])


def test_a_doubt_in_a_handoff_is_not_told_to_the_model(store, tally):
    def doubt(context):
        raise casstore.InDoubt("of another run")

    link = handoff(Agent("other"), on_handoff=doubt, failure_error_function=lambda *_: "Try again")
    with pytest.raises(casstore.InDoubt), store.record("job"):
        whole(clerk(tally, [("transfer_to_other", {})], handoffs=[link]))


@pytest.mark.parametrize("is_applied", [False, True])
def test_the_command_line_resolves_a_doubt(store, path, tally, is_applied):
    with pytest.raises(casstore.InDoubt), store.record("job"):
        whole(with_tool(lost)(tally))
    [call] = store.run("job").calls(name="pay")
    assert (call.kind, call.status, call.args) == ("effect", "in doubt", {"cents": 500})
    commands.resolve(path, "job", "pay", applied=is_applied, result="by hand")
    with store.record("job"):
        assert answer(whole(clerk(tally, [PAY]))) == ["by hand" if is_applied else "paid 500"]
    assert len(payments(tally)) == 2 - is_applied


def test_a_question_in_a_tool_reaches_the_caller(store, tally, ask):
    @function_tool
    async def check():
        return await run.aask("approve")

    agent = clerk(tally, [("check", {})], tools=[check], effects=[])
    with pytest.raises(casstore.Waiting), store.record("job") as run:
        ask(agent)
    assert [info.status for info in store.runs()] == ["waiting"]
    store.run("job").answer("approve", "yes")
    with store.record("job") as run:
        assert answer(ask(agent)) == ["yes"]


def test_a_hand_made_tool_can_be_an_effect(store, tally):
    async def invoke(context, text):
        tally.add(f"pay {json.loads(text)['cents']}")
        return "paid"

    tool = FunctionTool("pay", "Pays", paying(tally).params_json_schema, invoke)
    for _ in range(2):
        with store.record("job"):
            assert answer(whole(clerk(tally, [PAY], tools=[tool]))) == ["paid"]
    assert payments(tally) == [500]


@pytest.mark.parametrize("effects", [["py"], ["web_search"], ["teller"], "pay", [None]])
def test_an_effect_that_would_go_unprotected_is_refused(tally, effects):
    with pytest.raises(casstore.InvalidInput, match="effects"):
        clerk(tally, tools=[teller(tally), WebSearchTool()], effects=effects)


def approving(tally, is_nested):
    tool = paying(tally, needs_approval=True)
    if is_nested:
        return clerk(tally, [ASK_TELLER], tools=[teller(tally, [PAY], [PAY], tool=tool)])
    return clerk(tally, [PAY], [PAY], tools=[tool], same_ids=True, instructions=changing)


def go_on(path, tally, ask, is_nested, text, session, then=lambda: None):
    agent = approving(tally, is_nested)
    with casstore.open(path) as store, store.record("job"):
        state = asyncio.run(RunState.from_string(agent, text))
        state.approve(*state.get_interruptions())
        result = ask(agent, state, session=CasstoreSession(session, store))
        then()
        return result.to_state().to_string() if result.interruptions else result.final_output


@pytest.mark.parametrize("is_nested", [False, True])
def test_approvals_come_from_other_processes(store, path, tally, ask, is_nested):
    with store.record("job"):
        agent = approving(tally, is_nested)
        results = {name: ask(agent, session=CasstoreSession(name, store)) for name in "ab"}
    for name, result in results.items():
        text = result.to_state().to_string()
        for _ in range(2):
            killed(go_on, path, tally, ask, is_nested, text, name, die)
            text = in_child(go_on, path, tally, ask, is_nested, text, name)
        assert text.count("paid 500") == 2
        assert len(store.run(name).restore()["items"]) == (4 if is_nested else 6)
    assert payments(tally) == [500] * 4


def test_an_approval_by_question_pays_once_though_the_model_is_asked_again(store, tally, ask):
    def job():
        agent = clerk(
            tally, [PAY], tools=[paying(tally, needs_approval=True)], instructions=changing
        )
        with store.record("job") as run:
            state = ask(agent).to_state()
            [item] = state.get_interruptions()
            if run.ask("approve", item.arguments):
                state.approve(item)
            return answer(ask(agent, state))

    with pytest.raises(casstore.Waiting):
        job()
    store.run("job").answer("approve", True)
    assert job() == job() == ["paid 500"]
    assert payments(tally) == [500]


@pytest.mark.filterwarnings("error::casstore.ReplayWarning")
def test_a_saved_state_pays_once_even_from_the_start(store, tally):
    agent = clerk(tally, [PAY], tools=[paying(tally, needs_approval=True)])
    for is_approved, from_start in [(False, False), (True, False), (True, True)]:
        with store.record("job", from_start=from_start) as run:
            if not (saved := run.resume()):
                run.save(saved := {"paused": whole(agent).to_state().to_string()})
            if is_approved:
                state = asyncio.run(RunState.from_string(agent, saved["paused"]))
                state.approve(*state.get_interruptions())
                assert answer(whole(agent, state)) == ["paid 500"]
    assert tally.lines() == ["model 0", "pay 500", "model 1"]


def test_a_call_after_a_pause_does_not_replay_one_from_before_it(store, tally):
    @function_tool
    def spent():
        return sum(payments(tally))

    tools = [spent, paying(tally, needs_approval=True)]
    agent = clerk(tally, [("spent", {})], [PAY], [("spent", {})], tools=tools)
    with store.record("job"):
        state = whole(agent).to_state()
    state.approve(*state.get_interruptions())
    with store.record("job"):
        assert answer(whole(agent, state)) == ["0", "paid 500", "500"]


def test_nested_approvals_work_outside_a_recording(tally):
    agent = approving(tally, is_nested=True)
    result = whole(agent)
    while result.interruptions:
        state = asyncio.run(RunState.from_string(agent, result.to_state().to_string()))
        state.approve(*state.get_interruptions())
        result = whole(agent, state)
    assert payments(tally) == [500, 500]


def test_a_state_of_the_plain_agent_is_refused(store, tally):
    agent = Agent("clerk", model=scripted([PAY]), tools=[paying(tally, needs_approval=True)])
    state = whole(agent).to_state()
    with pytest.raises(casstore.InvalidInput, match="RunState"), store.record("job"):
        whole(recorded(agent, effects=["pay"]), state)


@pytest.mark.parametrize("streams", [False, True])
def test_runs_that_are_asked_the_same_keep_the_order_in_which_they_began(store, tally, streams):
    @function_tool
    async def pay(context: RunContextWrapper[str], cents: int):
        tally.add(context.context)
        return context.context

    async def job(slow):
        other_has_begun = asyncio.Event()

        async def instructions(context, agent):
            if context.context == slow:
                await other_has_begun.wait()
            other_has_begun.set()

        async def serve(customer):
            if not streams:
                return answer(await Runner.run(agent, "Go", context=customer))
            result = Runner.run_streamed(agent, "Go", context=customer)
            async for _ in result.stream_events():
                pass
            return answer(result)

        agent = clerk(tally, [PAY], tools=[pay], instructions=instructions)
        return await asyncio.gather(serve("Ada"), serve("Bob"))

    for slow in ("Ada", "Bob"):
        with store.record("job"):
            assert asyncio.run(job(slow)) == [["Ada"], ["Bob"]]
    assert tally["Ada"] == tally["Bob"] == 1
