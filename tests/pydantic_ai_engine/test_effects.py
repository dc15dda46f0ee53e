import asyncio
import itertools
import threading
from functools import partial

import anyio
import pytest
from pydantic_ai import (
    AgentRunResult,
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    FunctionToolset,
    ImageUrl,
    ModelMessagesTypeAdapter,
    ModelRetry,
    RunContext,
    Tool,
    ToolCallPart,
    ToolOutput,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks

import casstore
from tests.support.crashing import die, in_child, killed

from .agents import PAY, answer, clerk, payer, payments, record, run_sync, scripted

asked_again = pytest.mark.filterwarnings("ignore::casstore.ReplayWarning")


def pay_call(cents):
    return "pay", {"cents": cents}


async def tell_the_model(ctx, *, call, tool_def, args, error):
    return f"failed: {type(error).__name__}"


TELLING = [Hooks(tool_execute_error=tell_the_model)]


@asked_again
@pytest.mark.parametrize("cause", ["instructions", "forget"])
def test_a_model_that_is_asked_again_does_not_pay_again(store, tally, streams, cause):
    clock = itertools.count(step=cause == "instructions")
    agent = clerk(scripted(tally, [PAY]), payer(tally), instructions=lambda: f"It is {next(clock)}")
    for _ in range(2):
        with store.record("job", from_start=True):
            history = asyncio.run(agent.run("go")).all_messages()
            assert answer(agent, "again", message_history=history, streams=streams) == "paid 500"
        if cause == "forget":
            store.run("job").forget(*store.run("job").calls(name="model", status="done"))
    assert tally.counts() == {"model 0": 4, "model 1": 4, "pay 500": 2}


@pytest.mark.parametrize(
    "prompt",
    [
        ("see", "this"),
        ["see", ImageUrl("https://example.com/bill.png")],
        ["see", BinaryContent(b"\x89PNG", media_type="image/png")],
    ],
    ids=["tuple", "url", "bytes"],
)
def test_a_history_that_was_loaded_from_json_is_the_same_run(store, tally, prompt):
    agent = clerk(scripted(tally, [PAY]), payer(tally))
    earlier = asyncio.run(clerk(scripted(tally, name="earlier")).run(prompt))
    loaded = ModelMessagesTypeAdapter.validate_json(earlier.all_messages_json())
    for history in earlier.all_messages(), loaded:
        record(store, agent, message_history=history)
    assert (tally["model 0"], tally["pay 500"]) == (1, 1)


def test_deliberate_payments_all_happen_even_under_one_tool_call_id(store, tally):
    agent = clerk(scripted(tally, [PAY], [PAY], call_id="call-1"), payer(tally))
    for _ in range(2):
        with store.record("job"):
            assert answer(agent) == answer(agent) == "paid 500 paid 500"
        assert tally["pay 500"] == 4


@asked_again
def test_the_same_words_later_in_a_conversation_are_a_new_payment(store, tally):
    agent, history = clerk(scripted(tally, [PAY]), payer(tally)), None
    for _ in range(2):
        with store.record("job"):
            history = asyncio.run(agent.run("yes", message_history=history)).all_messages()
    assert tally["pay 500"] == 2


@pytest.mark.parametrize("hooks", [[], TELLING], ids=["plain", "error hook"])
def test_payments_in_another_order_stop_the_agent_before_any_repeats(store, tally, hooks):
    record(store, clerk(scripted(tally, [pay_call(1)]), payer(tally)))
    model = scripted(tally, [pay_call(2), pay_call(1)], name="other")
    with pytest.raises(casstore.EffectMismatch, match="cents"):
        record(store, clerk(model, payer(tally), hooks=hooks))
    assert payments(tally) == ["pay 1"]
    assert not tally["other 1"]


@asked_again
def test_calls_that_were_invalid_or_not_applied_take_no_number(store, tally):
    async def pay(cents: int):
        if cents > 500:
            raise casstore.NotApplied("over the limit")
        tally.add("pay")
        return "paid"

    fumbling = clerk(scripted(tally, [pay_call("x")], [pay_call(900)], [PAY]), pay, hooks=TELLING)
    first = record(store, fumbling)
    assert first.endswith("failed: NotApplied paid")
    assert record(store, fumbling) == first
    assert tally["model 3"] == 1
    assert record(store, clerk(scripted(tally, [PAY], name="other"), pay)) == "paid"
    assert tally["pay"] == 1


def hanging(tally):
    async def pay(cents: int):
        tally.add(f"pay {cents}")
        await asyncio.Event().wait()

    return pay


async def time_limit(ctx, *, call, tool_def, args, handler):
    with anyio.move_on_after(0.3):
        return await handler(args)
    return "timed out"


async def recover(ctx, *, error):
    return AgentRunResult("all is well")


def inside_a_tool(tally):
    charge = casstore.effect(id=lambda cents: cents)(payer(tally, OSError()))

    async def order(cents: int):
        try:
            return await charge(cents)
        except OSError:
            return "try again"

    return {"tools": [order], "call": ("order", {"cents": 500})}


def inside_a_sub_agent(tally):
    inner = clerk(scripted(tally, [PAY], name="inner"), payer(tally, OSError()), name="inner")

    async def delegate():
        try:
            return (await inner.run("pay it")).output
        except casstore.InDoubt:
            return "try again"

    return {"tools": [delegate], "call": ("delegate", {})}


DOUBTS = {
    "an error": lambda tally: {"tools": [payer(tally, OSError())]},
    "ModelRetry": lambda tally: {"tools": [payer(tally, ModelRetry("try again"))]},
    "a tool's timeout": lambda tally: {"tools": [Tool(hanging(tally), timeout=0.01)]},
    "a hook's timeout": lambda tally: {
        "tools": [hanging(tally)],
        "hooks": [Hooks(tool_execute=time_limit)],
    },
    "an error hook": lambda tally: {"tools": [payer(tally, OSError())], "hooks": TELLING},
    "a run's error hook": lambda tally: {
        "tools": [payer(tally, OSError())],
        "hooks": [Hooks(run_error=recover)],
    },
    "casstore.effect in a tool": inside_a_tool,
    "a sub-agent": inside_a_sub_agent,
}


@pytest.mark.parametrize("case", DOUBTS)
def test_a_doubt_stops_the_agent_and_never_reaches_the_model(store, tally, streams, case):
    parts = DOUBTS[case](tally)
    model = scripted(tally, *[[parts.get("call", PAY)]] * 2)
    agent = clerk(model, *parts["tools"], hooks=parts.get("hooks", ()))
    for _ in range(2):
        with pytest.raises(casstore.InDoubt):
            record(store, agent, streams=streams)
    assert payments(tally) == ["pay 500"]
    assert tally["model 1"] == tally["inner 1"] == 0


def test_an_effect_that_was_resolved_as_not_applied_runs(store, tally):
    with pytest.raises(casstore.InDoubt):
        record(store, clerk(scripted(tally, [PAY]), payer(tally, OSError())))
    store.run("job").resolve("pay", applied=False)
    assert record(store, clerk(scripted(tally, [PAY]), payer(tally))) == "paid 500"
    assert tally.counts() == {"model 0": 1, "pay 500": 2, "model 1": 1}


@asked_again
def test_a_sub_agent_that_is_asked_in_other_words_does_not_pay_again(store, tally):
    inner = clerk(scripted(tally, [PAY], name="inner"), payer(tally), name="inner")

    async def delegate(task: str):
        return (await inner.run(task)).output

    for word in "pay", "settle":
        turn = [("delegate", {"task": f"{word} {n}"}) for n in (1, 2)]
        model = scripted(tally, turn, name=f"says {word}")
        assert record(store, clerk(model, delegate)) == "paid 500 paid 500"
    assert (tally["inner 0"], tally["pay 500"]) == (4, 2)


def test_a_resumed_tool_may_start_its_sub_agents_in_another_order(path, tally):
    def job(amounts):
        async def delegate():
            for cents in amounts:
                model = scripted(tally, [pay_call(cents or die())], name="inner")
                await clerk(model, payer(tally), name="inner").run(f"pay {cents}")

        with casstore.open(path) as store:
            record(store, clerk(scripted(tally, [("delegate", {})]), delegate))

    killed(job, [1, None])
    job([2, 1])
    assert payments(tally) == ["pay 1", "pay 2"]


def gated(tally, gate):
    async def pay(cents: int):
        tally.add(f"pay {cents}")
        return "paid"

    toolset = FunctionToolset([Tool(pay, requires_approval=gate == "tool")])
    toolset = toolset if gate == "tool" else toolset.approval_required()
    toolsets = [(lambda ctx: toolset) if gate == "dynamic toolset" else toolset]
    model = scripted(tally, [PAY], [PAY])
    return clerk(model, toolsets=toolsets, effects=["pay"], output_type=[str, DeferredToolRequests])


def approving(path, tally, gate):
    agent = gated(tally, gate)
    with casstore.open(path) as store, store.record("job") as run:
        result = run_sync(agent, "go")
        for number in itertools.count():
            if isinstance(result.output, str):
                break
            [call] = result.output.approvals
            approvals = {call.tool_call_id: run.ask(f"approve-{number}", call.args_as_dict())}
            result = agent.run_sync(
                message_history=result.all_messages(),
                deferred_tool_results=result.output.build_results(approvals=approvals),
            )
    return result.output


@pytest.mark.parametrize("gate", ["tool", "toolset", "dynamic toolset"])
def test_approvals_work_across_processes(path, store, tally, gate):
    for number in range(2):
        with pytest.raises(casstore.Waiting):
            in_child(approving, path, tally, gate)
        assert tally["pay 500"] == number
        store.run("job").answer(f"approve-{number}", True)
    assert in_child(approving, path, tally, gate) == "paid paid"
    assert tally.counts() == {"model 0": 1, "model 1": 1, "model 2": 1, "pay 500": 2}


@asked_again
def test_each_approval_may_be_a_recording_of_its_own_history_and_be_repeated(store, tally):
    agent = gated(tally, "tool")
    with store.record("job"):
        result = asyncio.run(agent.run("go"))
    for paid in 1, 2:
        history, approved = result.all_messages(), result.output.build_results(approve_all=True)
        for _ in range(2):
            with store.record("job"):
                run = agent.run(message_history=history, deferred_tool_results=approved)
                result = asyncio.run(run)
            assert tally["pay 500"] == paid


def test_an_effect_that_asks_for_approval_from_its_body_stays_in_doubt(store, tally):
    pay = payer(tally, ApprovalRequired())
    agent = clerk(scripted(tally, [PAY]), pay, output_type=[str, DeferredToolRequests])
    with pytest.raises(casstore.InDoubt), store.record("job"):
        result = asyncio.run(agent.run("go"))
        approved = result.output.build_results(approve_all=True)
        answer(agent, None, message_history=result.all_messages(), deferred_tool_results=approved)
    assert tally["pay 500"] == 1


@pytest.mark.parametrize("effect", ["pay", "bank_pay"])
def test_a_prefixed_tool_is_an_effect_under_either_name(store, tally, effect):
    model = scripted(tally, [("bank_pay", {"cents": 500})])
    toolset = FunctionToolset([payer(tally)]).prefixed("bank")
    agent = clerk(model, toolsets=[toolset], effects=[effect])
    record(store, agent)
    assert [call.kind for call in store.run("job").calls(name=effect)] == ["effect"]


def test_an_effect_that_would_go_unrecorded_is_refused(store, tally):
    agent = clerk(
        scripted(tally, [PAY]), effects=["pay"], output_type=ToolOutput(payer(tally), name="pay")
    )
    with pytest.raises(casstore.InvalidInput, match="'pay' cannot be an effect"):
        record(store, agent)
    assert not tally.lines()


def test_a_name_that_no_tool_has_gets_a_warning(store, tally):
    with pytest.warns(UserWarning, match="effects names 'pya', but"):
        record(store, clerk(scripted(tally), payer(tally), effects=["pya"]))


def test_a_payment_that_a_replayed_tool_made_is_not_taken_for_a_later_one(path, tally):
    def job(kill_at):
        async def order(ctx: RunContext):
            return await ctx.tool_manager.handle_call(ToolCallPart(*PAY))

        turns = [("order", {})], [PAY]
        model = scripted(tally, *turns, on_request=lambda label: label == kill_at and die())
        with casstore.open(path) as store:
            return record(store, clerk(model, order, payer(tally)))

    killed(job, "model 1")
    assert job(None) == "paid 500 paid 500"
    assert tally["pay 500"] == 2


def test_approved_payments_are_made_in_the_model_s_order(store, tally):
    async def approve(ctx, requests):
        return requests.build_results(approve_all=True)

    async def pay(cents: int):
        await asyncio.sleep(0.02 / cents)
        tally.add(f"pay {cents}")

    model = scripted(tally, [pay_call(1), pay_call(9)])
    hooks = [HandleDeferredToolCalls(approve)]
    for _ in range(2):
        record(store, clerk(model, Tool(pay, requires_approval=True), hooks=hooks))
    assert payments(tally) == ["pay 1", "pay 9"]


def test_a_payment_that_times_out_while_its_result_is_stored_is_not_made_again(
    spied, backend, tally
):
    limits, commit = [], backend.commit

    async def limited(ctx, *, call, tool_def, args, handler):
        with anyio.CancelScope() as limit:
            limits.append(partial(asyncio.get_running_loop().call_soon_threadsafe, limit.cancel))
            return await handler(args)
        await asyncio.to_thread(committed.wait)
        return "timed out"

    def commit_late(*changes):
        is_result = tally["pay 500"] and not committed.is_set()
        if is_result:
            limits[0]()
        receipt = commit(*changes)
        if is_result:
            committed.set()
        return receipt

    committed, backend.commit = threading.Event(), commit_late
    agent = clerk(scripted(tally, [PAY], [PAY]), payer(tally), hooks=[Hooks(tool_execute=limited)])
    assert record(spied, agent) == "timed out paid 500"
    assert tally["pay 500"] == 1
