"""A deleted thread stays deleted, whatever is still on its way, and its id can be used again."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.graph import START, StateGraph

import casstore
from casstore.langgraph import CasstoreSaver
from tests.support.crashing import in_child

from .graphs import DeltaLog, Log, checkpoint, counter, one_node, put, thread


def delete(location):
    with casstore.open(location) as store:
        store.delete("t")


@pytest.mark.parametrize("by", ["this saver", "another process"])
def test_late_writes_and_checkpoints_are_dropped(location, by, caplog):
    with CasstoreSaver(location) as saver:
        config = put(saver, "0", x="old")
        saver.delete_thread("t") if by == "this saver" else in_child(delete, location)
        saver.put_writes(config, [("x", "late")], "task")
        late = saver.put(config, checkpoint("1", x="late"), {}, {})
        saver.put_writes(thread(checkpoint_id="2"), [("x", "ahead of its checkpoint")], "task")
        assert saver.get_tuple(thread()) is None
        asyncio.run(saver.aput(late, checkpoint("2", x="late"), {}, {}))
        asyncio.run(saver.aput_writes(late, [("x", "late")], "task"))
        assert list(saver.store.runs()) == []
        assert "'t' was deleted" in caplog.text

        put(saver, "new", x="new")
        saver.put(late, checkpoint("z", x="late"), {}, {})
        saver.put_writes(config, [("x", "late")], "task")
        assert [found.checkpoint["id"] for found in saver.list(None)] == ["new"]


def nested(saver, on_step, state=Log):
    builder = StateGraph(state).add_node("inner", counter(None, Log, 6, on_step))
    builder.add_node("again", counter(None, Log, 20))
    return builder.add_edge(START, "inner").add_edge("inner", "again").compile(saver)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_running_graph_does_not_bring_its_thread_back(store, saver, durability, is_async):
    def run(graph):
        arguments = {"log": []}, thread()
        if is_async:
            return asyncio.run(graph.ainvoke(*arguments, durability=durability))
        return graph.invoke(*arguments, durability=durability)

    def erase(number):
        if number == 3:
            store.delete("t")
            assert saver.get_tuple(thread()) is None

    counter(saver, Log, 1).invoke({"log": []}, thread())
    assert run(nested(saver, erase))["log"]
    assert list(store.runs()) == []

    graph = counter(saver, DeltaLog, 5)
    run(graph)
    assert graph.get_state(thread()).values == {"log": [0, 1, 2, 3, 4]}


def test_a_new_run_shares_nothing_with_one_that_outlives_the_deletion(saver):
    began, deleted = threading.Event(), threading.Event()

    def slow(state):
        began.set()
        assert deleted.wait(30)
        return {"log": ["old"]}

    new = counter(saver, Log, 12)
    with ThreadPoolExecutor() as pool:
        old = one_node(saver, slow, Log)
        running = pool.submit(old.invoke, {"log": ["old"]}, thread(), durability="sync")
        assert began.wait(30)
        saver.delete_thread("t")
        new.invoke({"log": []}, thread())
        deleted.set()
        running.result()
    assert new.get_state(thread()).values == {"log": [*range(12)]}
    assert "old" not in repr(list(saver.list(None)))


def test_a_new_runs_writes_may_come_before_its_first_checkpoint(store):
    written = threading.Event()

    class Lagging(CasstoreSaver):
        def put(self, *arguments):
            assert written.wait(30)
            return super().put(*arguments)

        def put_writes(self, *arguments):
            super().put_writes(*arguments)
            written.set()

    graph = counter(saver := Lagging(store), Log, 2)
    for _ in range(2):
        graph.invoke({"log": []}, thread())
        assert [bool(found.pending_writes) for found in saver.list(thread())] == [0, 1, 1, 1]
        saver.delete_thread("t")
        written.clear()


def test_a_new_run_may_be_started_with_the_config_of_a_deleted_checkpoint(saver):
    graph = counter(saver, Log, 2)
    graph.invoke({"log": []}, thread())
    config = graph.get_state(thread()).config
    saver.delete_thread("t")
    graph.invoke({"log": ["new"]}, config)
    assert graph.get_state(thread()).values == {"log": ["new", 1]}


@pytest.mark.parametrize("order", [1, -1])
def test_checkpoints_can_be_put_back_on_purpose(saver, order):
    counter(saver, Log, 3).invoke({"log": []}, thread())
    kept = list(saver.list(thread(), limit=3))
    saver.delete_thread("t")
    for found in kept[::order]:
        config = saver.put(found.parent_config, found.checkpoint, found.metadata, {})
        for task, *_ in found.pending_writes[:1]:
            saver.put_writes(config, [write[1:] for write in found.pending_writes], task)
    assert list(saver.list(thread())) == kept


@pytest.mark.parametrize("kind", [casstore.tool, casstore.effect(id=lambda: "1")])
def test_a_call_in_a_deleted_thread_neither_runs_nor_brings_it_back(store, saver, kind):
    ran, erasing = [], True

    @kind
    def act():
        ran.append(1)

    def node(state):
        if erasing:
            store.delete("t")
        act()

    graph = one_node(saver, node, Log)
    with pytest.raises(casstore.NotFound, match="was deleted"):
        graph.invoke({"log": []}, thread(), durability="sync")
    assert (ran, list(store.runs())) == ([], [])
    erasing = False
    graph.invoke({"log": []}, thread())
    assert ran == [1]
