"""Real graphs behave as they do on LangGraph's in-memory saver."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.types import Command, interrupt

import casstore
from casstore.langgraph import CasstoreSaver

from .graphs import DeltaLog, Log, counter, echo, extend, one_node, review, thread

REPOSITORY = Path(__file__).parents[2]


def python(code, *args):
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


def history(graph):
    return [(s.values, s.next, s.metadata["step"]) for s in graph.get_state_history(thread())]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_send_subgraph_and_interrupt_resume_after_reopening(location, durability):
    expected = review(InMemorySaver())
    expected.invoke({"log": []}, thread(), durability=durability)
    with CasstoreSaver(location) as saver:
        review(saver).invoke({"log": []}, thread(), durability=durability)
    with CasstoreSaver(location) as saver:
        graph = review(saver)
        [waiting] = graph.get_state(thread(), subgraphs=True).tasks
        assert waiting.interrupts[0].value == "approve?"
        assert waiting.state.values["log"] == [f"did {n}" for n in range(12)]
        for resumed in (graph, expected):
            result = resumed.invoke(Command(resume="yes"), thread(), durability=durability)
            assert result["log"][-1] == "yes"
        assert history(graph) == history(expected)


def test_the_async_methods_serve_concurrent_threads(any_store):
    graph = review(CasstoreSaver(any_store))

    async def converse(name):
        await graph.ainvoke({"log": []}, thread(name))
        await graph.ainvoke(Command(resume=name), thread(name))
        return [state.values["log"][-1:] async for state in graph.aget_state_history(thread(name))]

    async def main():
        return await asyncio.gather(*map(converse, "abcd"))

    assert [states[0] for states in asyncio.run(main())] == [["a"], ["b"], ["c"], ["d"]]


@pytest.mark.parametrize("state", [Log, DeltaLog])
def test_time_travel_and_forks_keep_both_branches(saver, state):
    def travel(saver):
        graph = counter(saver, state, 12)
        graph.invoke({"log": []}, thread())
        [fifth] = graph.get_state_history(thread(), filter={"step": 5})
        for word in ("left", "right"):
            assert graph.invoke(None, graph.update_state(fifth.config, {"log": [word]})) == {
                "log": [*range(5), word, *range(6, 12)]
            }
        return history(graph)

    assert travel(saver) == travel(InMemorySaver())


def test_finished_tasks_of_the_functional_api_do_not_run_again(saver):
    calls = []

    @task
    def double(number):
        calls.append(number)
        return number * 2

    @entrypoint(checkpointer=saver)
    def workflow(number):
        return double(number).result(), interrupt("go on?")

    workflow.invoke(4, thread())
    assert workflow.invoke(Command(resume="yes"), thread()) == (8, "yes")
    assert calls == [4]


GC_WITHOUT_LANGGRAPH = """
import sys
sys.modules["langgraph"] = sys.modules["langchain_core"] = None
import casstore
with casstore.open(sys.argv[1]) as store:
    store.gc(keep_last=1)
    assert store.verify().ok
"""


def test_a_delta_channel_is_whole_after_gc_without_the_framework(location):
    with CasstoreSaver(location) as saver:
        counter(saver, DeltaLog, 5).invoke({"log": []}, thread("before a snapshot"))
        counter(saver, DeltaLog, 60).invoke({"log": []}, thread())
        counter(saver, Log, 10).invoke({"log": []}, thread("plain"))
    assert python(GC_WITHOUT_LANGGRAPH, location).stderr == ""
    with CasstoreSaver(location) as saver:
        graph = counter(saver, DeltaLog, 70)
        assert graph.get_state(thread("before a snapshot")).values == {"log": [*range(5)]}
        assert graph.get_state(thread()).values == {"log": [*range(60)]}
        assert len(list(saver.list(thread()))) <= 8
        assert len(list(saver.list(thread("plain")))) == 1
        assert graph.invoke({"log": []}, thread()) == {"log": [*range(70)]}


def test_prune_and_copy_keep_a_delta_channel_whole(saver):
    graph = counter(saver, DeltaLog, 25)
    graph.invoke({"log": []}, thread())
    saver.copy_thread("t", "copy")
    saver.prune(["t"])
    assert 1 < len(list(saver.list(thread()))) <= 8
    assert len(list(saver.list(thread("copy")))) == 27
    for name in ("t", "copy"):
        assert graph.get_state(thread(name)).values == {"log": [*range(25)]}


def test_delete_for_runs_spares_what_a_later_run_is_built_from(saver):
    for run_id, until in (("first", 10), ("second", 11)):
        graph = counter(saver, DeltaLog, until)
        graph.invoke({"log": []}, thread() | {"metadata": {"run_id": run_id}})
    saver.delete_for_runs(["first"])
    assert 0 < len(list(saver.list(thread(), filter={"run_id": "first"}))) < 8
    assert graph.get_state(thread()).values == {"log": [*range(11)]}
    saver.delete_for_runs(["first", "second"])
    assert saver.get_tuple(thread()) is None


class TwoDeltas(DeltaLog):
    other: Annotated[list, DeltaChannel(extend, snapshot_frequency=5)]


@pytest.mark.parametrize("turns", range(8, 16, 2))
def test_history_has_only_whole_states_after_prune(saver, turns):
    graph = one_node(saver, lambda s: dict.fromkeys(s, (len(s["log"]),)), TwoDeltas)
    for _ in range(turns):
        graph.invoke({"log": []}, thread())
    before = history(graph)
    saver.prune(["t"])
    after = history(graph)
    assert after[0] == before[0] and len(after) < len(before)
    assert all(state in before for state in after)


def test_a_delta_channel_that_was_written_after_the_last_prune_is_whole(saver):
    graph = one_node(saver, lambda state: {}, TwoDeltas)
    graph.invoke({}, thread())
    saver.prune(["t"])
    graph.invoke({"log": [1]}, thread())
    assert history(graph)[0][0] == {"log": [1], "other": []}


def test_a_state_that_is_dropped_while_it_is_read_is_an_error_not_empty(saver):
    graph = counter(saver, DeltaLog, 25)
    graph.invoke({"log": []}, thread())
    states = graph.get_state_history(thread(), filter={"source": "loop"})
    next(states)
    saver.prune(["t"])
    with pytest.raises(casstore.NotFound, match="cannot rebuild 'log'"):
        list(states)


def test_a_delta_channel_whose_history_was_deleted_under_it_is_an_error(saver):
    graph = counter(saver, DeltaLog, 5)
    graph.invoke({"log": []}, thread())
    last = saver.get_tuple(thread())
    saver.delete_thread("t")
    saver.put(last.parent_config, last.checkpoint, last.metadata, {})
    assert next(saver.list(thread())).metadata["step"] == 5
    with pytest.raises(casstore.NotFound, match="cannot rebuild 'log'"):
        graph.get_state(thread())


KILLED = """
import os, signal, sys
from casstore.langgraph import CasstoreSaver
from tests.langgraph_saver import graphs
die = lambda number: number == 55 and os.kill(os.getpid(), signal.SIGKILL)
graph = graphs.counter(CasstoreSaver(sys.argv[1]), getattr(graphs, sys.argv[2]), 70, die)
graph.invoke({"log": []}, graphs.thread(), durability=sys.argv[3])
"""


@pytest.mark.parametrize(("state", "durability"), [(Log, "sync"), (DeltaLog, "async")])
def test_a_graph_resumes_after_sigkill(location, state, durability):
    assert python(KILLED, location, state.__name__, durability).returncode == -signal.SIGKILL
    steps = []
    with CasstoreSaver(location) as saver:
        graph = counter(saver, state, 70, steps.append)
        # With "async", the kill may come before even the first checkpoint is written.
        start = None if saver.get_tuple(thread()) else {"log": []}
        assert graph.invoke(start, thread()) == {"log": [*range(70)]}
        assert saver.store.verify().ok
    assert steps == [*range(55 if durability == "sync" else steps[0], 70)]


def test_a_transcript_channel_is_refused_by_name(saver):
    class Transcript(TypedDict):
        messages: Annotated[list, TranscriptChannel(list)]

    graph = one_node(saver, lambda state: {}, Transcript)
    with pytest.raises(casstore.Unserializable, match="TranscriptChannel"):
        graph.invoke({"messages": [HumanMessage("hi")]}, thread())


WITHOUT_PRIVATE_NAMES = """
import langgraph.checkpoint.base
from langgraph.checkpoint.serde import types
for name in [name for name in vars(types) if name.startswith(("_Delta", "_Transcript"))]:
    delattr(types, name)
import casstore.langgraph
"""


def test_the_adapter_imports_none_of_langgraphs_beta_types():
    assert python(WITHOUT_PRIVATE_NAMES).stderr == ""


def test_a_chat_of_many_turns_reads_back_at_every_turn(saver):
    graph = echo(saver)
    for turn in range(35):
        messages = graph.invoke({"messages": [("user", str(turn))]}, thread())["messages"]
        assert [m.content for m in messages[1::2]] == [str(n) * 2 for n in range(turn + 1)]
    assert saver.store.verify().ok


def test_the_example_runs():
    result = python(
        "import runpy; runpy.run_path('docs/examples/langgraph_chat.py', {}, '__main__')"
    )
    assert (result.returncode, result.stderr) == (0, "")
