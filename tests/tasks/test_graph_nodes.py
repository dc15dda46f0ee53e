"""Decorated functions inside the nodes of a LangGraph graph."""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt

import casstore
from casstore.langgraph import CasstoreSaver
from tests.support.commands import log_entries
from tests.support.crashing import die, in_child, killed
from tests.tasks.graphs import SlowSaver, State, one_node, run_batches
from tests.tasks.support import CALLS, THREAD, check_kill

ANSWER = [f"did {call}" for call in CALLS]


def counter():
    numbers = itertools.count(1)
    return casstore.tool(name="roll")(lambda: next(numbers))


@pytest.mark.parametrize("fatal", CALLS)
@pytest.mark.parametrize("style", ["sync", "async"])
def test_killed_at_each_call(path, tally, style, fatal):
    assert check_kill(partial(run_batches, style), path, tally, fatal) == ANSWER


@pytest.mark.parametrize("fatal", ["2", "pay", "5"])
@pytest.mark.parametrize("style", ["exit", "subgraph"])
def test_killed_in_a_subgraph_or_with_no_checkpoints(path, tally, style, fatal):
    assert check_kill(partial(run_batches, style), path, tally, fatal) == ANSWER


@pytest.mark.parametrize("fatal", ["pay", "5"])
def test_killed_on_postgres(postgres_server, tally, fatal):
    location = postgres_server.new_url()
    assert check_kill(partial(run_batches, "sync"), location, tally, fatal) == ANSWER


def three_calls(path, tally, given, fatal=None):
    @casstore.tool
    def work(name):
        tally.add(name)
        answer = interrupt(f"{name}?") if name in "ab" else "-"
        tally.add(f"{name} done")
        return die() if name == fatal else f"{name}={answer}"

    with casstore.open(path) as store:
        graph = one_node(store, lambda state: {"log": [work(name) for name in "xabc"]})
        result = graph.invoke(given, THREAD)
        return result["__interrupt__"][0].value if "__interrupt__" in result else result["log"]


def test_each_interrupt_inside_a_tool_gets_its_own_answer(path, tally):
    assert in_child(three_calls, path, tally, {}) == "a?"
    assert in_child(three_calls, path, tally, Command(resume="A")) == "b?"
    killed(three_calls, path, tally, Command(resume="B"), "c")
    assert in_child(three_calls, path, tally, Command(resume="B")) == ["x=-", "a=A", "b=B", "c=-"]
    assert [tally[f"{name} done"] for name in "xabc"] == [1, 1, 1, 2]


def test_an_interrupt_is_no_outcome_in_a_recording_either(store):
    ask = casstore.tool(name="ask")(lambda question: interrupt(question))
    graph = one_node(store, lambda state: {"log": [ask("a"), ask("b")]})
    for given in ({}, Command(resume="A"), Command(resume="B")):
        with store.record("job"):
            result = graph.invoke(given, THREAD)
    assert result["log"] == ["A", "B"]
    assert [call.status for call in store.run("job").calls()] == ["done", "done"]
    assert list(store.run("t").calls()) == []


def test_an_effect_before_an_interrupt_runs_once(store, tally):
    pay = casstore.effect(id=lambda invoice: invoice, name="pay")(lambda invoice: tally.add("pay"))
    graph = one_node(store, lambda state: {"log": [pay(1), interrupt("ship?")]})
    graph.invoke({}, THREAD)
    assert graph.invoke(Command(resume="yes"), THREAD)["log"] == [None, "yes"]
    assert tally["pay"] == 1


def test_an_effect_that_interrupts_is_in_doubt(store, tally):
    @casstore.effect(id=lambda invoice: invoice)
    def pay(invoice):
        tally.add("pay")
        return interrupt("was that right?")

    graph = one_node(store, lambda state: {"log": [pay(1)]})
    assert graph.invoke({}, THREAD)["__interrupt__"]
    with pytest.raises(casstore.InDoubt):
        graph.invoke(Command(resume="yes"), THREAD)
    assert tally["pay"] == 1


def test_a_replayed_tool_leaves_its_subgraph_its_namespace(store):
    @casstore.tool
    def delegate(name):
        return one_node(None, lambda state: {"log": [name]}).invoke({})["log"]

    graph = one_node(store, lambda _: {"log": [delegate("a"), interrupt("?"), delegate("b")]})
    graph.invoke({}, THREAD)
    assert graph.invoke(Command(resume="ok"), THREAD)["log"] == [["a"], "ok", ["b"]]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_retried_node_replays_its_finished_calls(store, is_async):
    roll, failures = counter(), [ConnectionError(), ConnectionError()]

    @casstore.tool
    def flaky():
        if failures:
            raise failures.pop()
        return "up"

    policy = RetryPolicy(initial_interval=0, jitter=False)
    graph = one_node(store, lambda _: {"log": [roll(), roll(), flaky()]}, retry_policy=policy)
    result = asyncio.run(graph.ainvoke({}, THREAD)) if is_async else graph.invoke({}, THREAD)
    assert result["log"] == [1, 2, "up"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_every_turn_and_every_task_makes_its_own_calls(store, durability):
    roll = counter()
    inner = one_node(None, lambda state: {"log": [roll()]})
    builder = StateGraph(State).add_node("fan", lambda _: inner.invoke({}))
    builder.add_conditional_edges(START, lambda state: [Send("fan", {})] * 3)
    graph = builder.compile(checkpointer=SlowSaver(store))
    for _ in range(2):
        result = graph.invoke({}, THREAD, durability=durability)
    assert sorted(result["log"]) == [1, 2, 3, 4, 5, 6]


def test_time_travel_gets_fresh_answers_but_repeats_no_effect(store, tally):
    roll = counter()
    pay = casstore.effect(id=lambda invoice: invoice, name="pay")(lambda invoice: tally.add("pay"))
    builder = StateGraph(State).add_node("roll", lambda _: {"log": [pay(1) or roll()]})
    builder.add_edge(START, "roll")
    builder.add_conditional_edges("roll", lambda s: "roll" if len(s["log"]) < 3 else "__end__")
    graph = builder.compile(checkpointer=CasstoreSaver(store))
    assert graph.invoke({}, THREAD)["log"] == [1, 2, 3]
    [second] = [s for s in graph.get_state_history(THREAD) if s.values["log"] == [1]]
    assert graph.invoke(None, second.config)["log"] == [1, 4, 5]
    assert graph.invoke(None, second.config)["log"] == [1, 6, 7]
    assert tally["pay"] == 1


def test_the_functional_api(store):
    roll = counter()

    @task
    def step(name):
        return [roll(), interrupt(name) if name == "b" else name]

    @entrypoint(checkpointer=CasstoreSaver(store))
    def flow(_):
        return [roll(), step("a").result(), step("b").result()]

    flow.invoke({}, THREAD)
    assert flow.invoke(Command(resume="B"), THREAD) == [1, [2, "a"], [3, "B"]]


def test_with_another_saver_a_call_is_an_ordinary_one(store):
    handle = casstore.tool(name="handle")(lambda lock: "ran")
    builder = StateGraph(State).add_node("node", lambda _: {"log": [handle(threading.Lock())]})
    for saver in (None, InMemorySaver()):
        graph = builder.set_entry_point("node").compile(checkpointer=saver)
        assert graph.invoke({}, THREAD)["log"] == ["ran"]


def test_a_tool_node_makes_no_message_of_an_effect_in_doubt(store, tally):
    @casstore.effect(id=lambda invoice: invoice)
    def pay(invoice: str) -> str:
        """Pay."""
        tally.add("pay")
        raise TimeoutError

    builder = StateGraph(MessagesState).add_node("tools", ToolNode([pay], handle_tool_errors=True))
    graph = builder.add_edge(START, "tools").compile(checkpointer=CasstoreSaver(store))
    asking = AIMessage("", tool_calls=[{"name": "pay", "args": {"invoice": "i"}, "id": "1"}])
    with pytest.raises(casstore.InDoubt, match="casstore resolve t pay:i") as caught:
        graph.invoke({"messages": [asking]}, THREAD)
    assert isinstance(caught.value.__cause__, TimeoutError)
    with pytest.raises(casstore.InDoubt):
        graph.invoke(None, THREAD)
    store.run("t").resolve("pay:i", result="paid")
    assert graph.invoke(None, THREAD)["messages"][-1].content == "paid"
    assert tally["pay"] == 1


def test_reconcile_settles_a_doubt_at_the_next_start(store):
    @casstore.effect(id=lambda invoice: invoice, reconcile=lambda invoice: "found")
    def pay(invoice):
        raise TimeoutError

    graph = one_node(store, lambda _: {"log": [pay(1)]})
    with pytest.raises(casstore.InDoubt):
        graph.invoke({}, THREAD)
    assert graph.invoke(None, THREAD)["log"] == ["found"]


def test_parallel_tasks_share_an_effect_which_is_running_and_not_in_doubt(any_store, tally):
    @casstore.effect(id=lambda invoice: invoice)
    def pay(invoice):
        tally.add(next(any_store.runs()).status)
        with pytest.raises(casstore.RunLocked, match="under way"):
            any_store.run("t").resolve("pay", applied=False)
        time.sleep(0.05)
        return "paid"

    builder = StateGraph(State).add_node("pay", lambda _: {"log": [pay(1)]})
    builder.add_conditional_edges(START, lambda state: [Send("pay", {})] * 3)
    graph = builder.compile(checkpointer=CasstoreSaver(any_store))
    assert graph.invoke({}, THREAD)["log"] == ["paid"] * 3
    assert tally.lines() == ["running"]


def test_many_threads_run_at_once_beside_a_recording(store):
    pay = casstore.effect(id=lambda: "once", name="pay")(lambda: threading.get_ident())
    echo = casstore.tool(name="echo")(lambda text: text)
    graph = one_node(store, lambda state: {"log": [echo(state["log"][0]), bool(pay())]})

    def talk(name):
        return graph.invoke({"log": [name]}, {"configurable": {"thread_id": name}})["log"]

    names = [f"t{n}" for n in range(24)]
    with store.record("other"), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(talk, names)) == [[name, name, True] for name in names]
    assert all(len(list(store.run(name).calls())) == 2 for name in names)


def test_sync_subgraphs_that_fill_the_loops_threads_still_get_their_checkpoints(store, path):
    roll = counter()
    inner = one_node(None, lambda state: {"log": [roll()]})
    builder = StateGraph(State).add_node("fan", lambda _: inner.invoke({}))
    builder.add_conditional_edges(START, lambda state: [Send("fan", {})] * 4)
    graph = builder.compile(checkpointer=SlowSaver(store))

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        await graph.ainvoke({}, THREAD)

    asyncio.run(main())
    kinds = [(e["type"], e.get("lane")) for e in log_entries(path, "t")]
    assert kinds[: kinds.index(("tool", None))].count(("step", "")) == 2


def test_each_branch_that_waits_has_its_own_calls(store):
    roll = counter()
    graph = one_node(store, lambda _: {"log": [interrupt(roll())]})
    graph.invoke({}, THREAD)
    start = graph.get_state(THREAD).config
    branches = (graph.update_state(start, {"log": ["x"]}, as_node=START) for _ in range(3))
    asked = [graph.invoke(None, branch)["__interrupt__"][0].value for branch in branches]
    assert asked == [2, 3, 4]


def test_a_node_may_catch_an_effects_error_but_not_try_another_id(store, tally):
    @casstore.effect(id=lambda key: key)
    def pay(key):
        tally.add("pay")
        raise TimeoutError

    def node(state):
        try:
            pay("first")
        except TimeoutError:
            pay("second")

    with pytest.raises(casstore.InDoubt, match="pay:first"):
        one_node(store, node).invoke({}, THREAD)
    assert tally["pay"] == 1


def test_a_tool_whose_values_cannot_be_stored_still_runs(store):
    make = casstore.tool(name="make")(threading.Lock)
    use = casstore.tool(name="use")(lambda lock: lock.locked())
    graph = one_node(store, lambda _: {"log": [use(make())]})
    with pytest.warns(casstore.ReplayWarning, match="is not recorded") as caught:
        assert graph.invoke({}, THREAD)["log"] == [False]
    assert [warning.category for warning in caught].count(casstore.ReplayWarning) == 2
