"""What the operator of a server sees of its threads, and what gc leaves of them."""

import asyncio
import shutil
from contextlib import suppress

import pytest
from langgraph.channels import EphemeralValue, LastValue
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Command, Send, interrupt

import casstore
from casstore.langgraph import CasstoreSaver
from tests.support.crashing import die, killed
from tests.support.fresh import ROOT, python

from .graphs import Log, counter, one_node, review, thread
from .server import fill, shop
from .test_contracts import Reversing

STATUSES = {"ask": "waiting", "done": "finished", "fail": "failed", "paused": "unfinished"}


def statuses(store):
    return {run.name: run.status for run in store.runs()}


@pytest.fixture(scope="module")
def released(release, tmp_path_factory):
    path = tmp_path_factory.mktemp("released") / "store"
    code = f"""
        import sys, casstore
        sys.path.append({str(ROOT)!r})
        from casstore.langgraph import CasstoreSaver
        from tests.langgraph_saver.server import fill
        assert not hasattr(casstore, "Outdated")
        fill(CasstoreSaver({str(path)!r}))
    """
    python(code, release)
    return path


@pytest.fixture(params=["this release", "the first release"])
def server(request, path):
    if request.param == "the first release":
        shutil.copytree(request.getfixturevalue("released"), path)
    with CasstoreSaver(path) as saver:
        if request.param == "this release":
            fill(saver)
        yield saver


def test_runs_says_how_each_thread_stands(server, cli):
    assert statuses(server.store) == STATUSES
    ask, done, fail, _ = cli.ok("runs").splitlines()[1:]
    assert 'billing asks {"approve": 500}' in ask and "done" in done.partition("finished")[2]
    assert "billing raised ValueError: card declined" in fail
    for name, status in [*STATUSES.items(), ("done", "done")]:
        assert [run["name"] for run in cli.json("runs", "--status", status)] == [name]
    ask, _, fail, _ = cli.json("runs")
    assert (ask["waiting_for"], ask["interrupts"][0]["value"]) == (["billing"], {"approve": 500})
    assert fail["errors"] == [{"node": "billing", "type": "ValueError", "message": "card declined"}]


def test_log_ends_with_the_error_or_the_question(server, cli):
    endings = {name: cli.ok("log", name).splitlines()[-1] for name in STATUSES}
    assert endings["fail"] == "Failed: billing raised ValueError: card declined"
    assert endings["ask"] == 'Waiting: billing asks {"approve": 500}'
    assert endings["done"].startswith("Done") and endings["paused"].startswith("Unfinished")
    rows = [row for row in cli.ok("log", "fail").splitlines() if "__error__" in row]
    assert len(rows) == 2 and all("failed" in row and "saved" not in row for row in rows)
    assert {name: cli.json("log", name)["status"] for name in STATUSES} == STATUSES
    assert cli.json("log", "fail")["failure"][0]["message"] == "card declined"


def test_show_gives_the_root_graph_and_a_subgraph_on_request(server, cli):
    root = cli.json("show", "fail")
    assert (root["state"]["log"], root["lane"], root["subgraphs"]) == (["fail"], "", ["billing"])
    text = cli.ok("show", "fail")
    assert "card declined" in text and "--subgraph billing" in text
    inner = cli.json("show", "ask", "--subgraph", "billing")
    assert (inner["state"]["log"], inner["interrupts"][0]["node"]) == (["ask", "inside"], "act")
    assert cli.json("show", "ask", "--subgraph", inner["lane"]) == inner
    assert f"subgraph {inner['lane']}" in cli.ok("show", "ask", "--step", inner["step"])
    assert "it has billing" in cli.fails(1, "show", "ask", "--subgraph", "other")
    cli.fails(2, "show", "ask", "--subgraph", "billing", "--step", 0)
    cli.save("plain", {"a": 1})
    assert "not a LangGraph thread" in cli.fails(1, "show", "plain", "--subgraph", "billing")


def test_gc_idle_spares_the_threads_that_wait(server):
    assert server.store.gc(idle=0, keep_last=1).dropped_runs == ["done", "fail"]
    assert shop(server).invoke(Command(resume="yes"), thread("ask")) == {"log": ["ask", "yes"]}
    shop(server).invoke(None, thread("paused"))
    assert server.store.gc(idle=0).dropped_runs == ["ask", "paused"]


def test_threads_are_listed_by_their_metadata(server):
    found = list(server.list(None, filter={"user_id": "user-fail"}))
    assert found == list(server.list(thread("fail"))) != []


def test_a_sealed_question_needs_reveal(path, cli):
    cli.ok("key", "create", "k")
    contract = casstore.Contract(encrypt=["log"])
    with casstore.open(path, contract=contract, key=casstore.Keyring("k")) as store:
        fill(CasstoreSaver(store))
    assert {run["name"]: run["status"] for run in cli.json("runs")} == STATUSES
    for verb in ("runs",), ("log", "ask"), ("show", "ask"), ("show", "fail"):
        text = cli.ok(*verb, "--key-file", "k")
        assert "<sealed>" in text and "approve" not in text and "declined" not in text
    assert '{"approve": 500}' in cli.ok("show", "ask", "--key-file", "k", "--reveal")


@pytest.mark.parametrize("serde", [None, EncryptedSerializer(Reversing())], ids=["stock", "own"])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_the_status_follows_a_thread_through_its_life(any_store, serde, durability):
    outcomes = iter([ValueError("once")])

    def act(state):
        answer = interrupt("sure?")
        if error := next(outcomes, None):
            raise error
        return {"log": [answer]}

    graph, seen = shop(CasstoreSaver(any_store, serde=serde), act), []
    for given in {"log": []}, Command(resume="yes"), Command(resume="yes"), {"log": []}:
        with suppress(ValueError):
            graph.invoke(given, thread(), durability=durability)
        seen.append(statuses(any_store)["t"])
    assert seen == ["waiting", "failed", "finished", "waiting"]


def crash(location, durability):
    graph = counter(CasstoreSaver(location), Log, 9, lambda number: number == 5 and die())
    graph.invoke({"log": []}, thread(), durability=durability)


def test_a_thread_that_was_killed_does_not_pass_for_done(location):
    with CasstoreSaver(location) as saver:
        counter(saver, Log, 1).invoke({"log": []}, thread())
    killed(crash, location, "sync")
    with CasstoreSaver(location) as saver:
        assert statuses(saver.store) == {"t": "unfinished"}
        counter(saver, Log, 9).invoke(None, thread())
        assert statuses(saver.store) == {"t": "finished"}


@casstore.tool
def look():
    return 1


@casstore.effect(id=lambda: "1")
def pay():
    die()


def crash_after(call, path, durability):
    graph = one_node(CasstoreSaver(path), lambda state: call() and die(), Log)
    graph.invoke({"log": []}, thread(), durability=durability)


@pytest.mark.parametrize(
    ("call", "durability", "status"), [(look, "exit", "unfinished"), (pay, "async", "in doubt")]
)
def test_calls_count_in_the_status(path, call, durability, status):
    with CasstoreSaver(path) as saver:
        one_node(saver, lambda state: look() and None, Log).invoke({"log": []}, thread())
        assert statuses(saver.store) == {"t": "finished"}
    killed(crash_after, call, path, durability)
    with casstore.open(path) as store:
        assert statuses(store) == {"t": status}


def test_after_update_state_the_status_is_as_langgraph_has_it(store, saver):
    builder = StateGraph(Log).add_node("last", lambda state: None, defer=True)
    for name in "a", "b":
        builder.add_node(name, lambda state: None).add_edge(START, name)
    builder.add_node("fan", lambda state: None).add_edge(["a", "b"], "last")
    graph = builder.add_conditional_edges("fan", lambda state: [Send("a", state)]).compile(saver)
    seen = set()
    for number, nodes in enumerate([["last"], ["a"], ["a", "b"], ["fan"], [START]]):
        graph.invoke({"log": []}, config := thread(number))
        for node in nodes:
            graph.update_state(config, {"log": [1]}, as_node=node)
        seen.add(expected := "unfinished" if graph.get_state(config).next else "finished")
        assert statuses(store)[str(number)] == expected, nodes
    assert len(seen) == 2


@pytest.mark.parametrize("serde", [None, EncryptedSerializer(Reversing())], ids=["sealed", "own"])
def test_a_thread_whose_sends_cannot_be_read_still_finishes(path, serde):
    with casstore.open(path, contract=casstore.Contract(encrypt=["log"]), key=bytes(32)) as store:
        graph = review(CasstoreSaver(store, serde=serde))
        graph.invoke({"log": []}, thread(), interrupt_before=["work"])
        assert store.gc(idle=0).dropped_runs == []
        graph.invoke(None, thread())
        graph.invoke(Command(resume="yes"), thread(), durability="sync")
        assert store.gc(idle=0).dropped_runs == ["t"]


def test_a_graph_with_triggers_of_its_own_has_no_status_to_tell(store, saver):
    nodes = {
        n: NodeBuilder().subscribe_only(n).do(lambda text: text).write_to(to)
        for n, to in ("ab", "bc")
    }
    channels = {"a": EphemeralValue(str), "b": EphemeralValue(str), "c": LastValue(str)}
    options = {"input_channels": "a", "output_channels": "c", "checkpointer": saver}
    Pregel(nodes=nodes, channels=channels, **options).invoke("x", thread(), interrupt_before=["b"])
    assert statuses(store) == {"t": None}


def test_an_error_that_was_caught_or_only_cancelled_a_task_is_not_the_threads(saver, cli):
    @task
    def flaky():
        raise KeyError("caught")

    @entrypoint(saver)
    def flow(_):
        with suppress(KeyError):
            flaky().result()
        return interrupt("go on?")

    async def slow(state):
        await asyncio.sleep(30)

    async def broken(state):
        raise ValueError("the cause")

    with suppress(KeyError):
        flow.invoke(1, thread("flow"))
    builder = StateGraph(Log).add_node("a", slow).add_node("b", broken)
    graph = builder.add_edge(START, "a").add_edge(START, "b").compile(saver)
    with pytest.raises(ValueError, match="the cause"):
        asyncio.run(graph.ainvoke({"log": []}, thread("pair")))
    flow, pair = cli.json("runs")
    assert (flow["status"], flow["waiting_for"]) == ("waiting", ["flow"])
    assert pair["errors"][0]["message"] == "the cause"


def test_runs_reads_no_records_of_finished_threads(spied, backend):
    # With more workers, the last task's writes can follow the checkpoint and void its mark.
    config = thread() | {"max_concurrency": 1}
    counter(CasstoreSaver(spied), Log, 2).invoke({"log": []}, config, durability="sync")
    backend.read = backend.outline = None
    assert statuses(spied) == {"t": "finished"}


def test_a_thread_whose_end_was_deleted_is_not_finished(store, saver):
    graph = shop(saver)
    graph.invoke({"log": ["ask"]}, thread(run_id="1"))
    graph.invoke(Command(resume="yes"), thread(run_id="2"))
    saver.delete_for_runs(["2"])
    assert statuses(store) == {"t": "unfinished"}


@pytest.fixture(params=["gc", "prune"])
def thin(request, saver):
    def thin():
        saver.store.gc(keep_last=1) if request.param == "gc" else saver.prune(["t"])
        assert saver.store.verify().ok
        lanes = (found.config["configurable"]["checkpoint_ns"] for found in saver.list(thread()))
        return sorted("|".join(p.partition(":")[0] for p in lane.split("|")) for lane in lanes)

    return thin


def test_finished_subgraphs_go(saver, thin):
    for _ in range(30):
        shop(saver).invoke({"log": []}, thread())
    assert thin() == [""]
    assert shop(saver).invoke({"log": []}, thread()) == {"log": ["paid"] * 31}


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("stop", ["ask", "fail"])
def test_a_subgraph_that_waits_or_failed_stays_and_resumes(saver, thin, stop, durability):
    for given in "a", "b", stop:
        with suppress(ValueError):
            shop(saver).invoke({"log": [given]}, thread(), durability=durability)
    assert thin() == ["", "billing"]
    before = len(list(saver.list(thread())))
    shop(saver, lambda state: {"log": ["again"]}).invoke(None, thread())
    assert len(list(saver.list(thread()))) == before + 2  # so `check` did not run again


def test_a_subgraph_with_its_own_memory_stays(saver, thin):
    seen = []
    graph = shop(saver, lambda state: seen.append(state["log"]), inner_saver=True)
    graph.invoke({"log": ["a"]}, thread())
    assert thin() == ["", "billing"]
    graph.invoke({"log": ["b"]}, thread())
    assert seen[-1] == ["a", "inside", "b", "inside"]


def test_finished_subgraphs_go_from_inside_one_that_waits(saver, thin):
    ran = []
    leaf = one_node(None, lambda state: ran.append(1), Log)

    def twice(state):
        leaf.invoke({"log": []})
        review(None).invoke({"log": []}) if len(state["log"]) == 4 else leaf.invoke({"log": []})
        return {"log": [0]}

    builder = StateGraph(Log).add_node(twice).add_edge(START, "twice")
    builder.add_conditional_edges("twice", lambda s: "twice" if len(s["log"]) < 5 else "__end__")
    graph = one_node(saver, builder.compile(), Log)
    graph.invoke({"log": []}, thread())
    assert thin() == ["", "node", "node|twice", "node|twice|1", "node|twice|1|ask"]
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": [0] * 5}
    assert len(ran) == 9


def test_a_subgraph_stays_as_long_as_a_rule_keeps_it_or_the_checkpoint_that_called_it(store, saver):
    for _ in range(3):
        shop(saver).invoke({"log": []}, thread())
    assert store.gc(keep_last=1, keep_within="1h").dropped_steps == {}
    store.gc(keep_last=2)
    assert len({found.config["configurable"]["checkpoint_ns"] for found in saver.list(None)}) == 2
