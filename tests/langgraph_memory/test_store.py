import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from langgraph.store.base import ListNamespacesOp, MatchCondition, PutOp, SearchOp

import casstore
from bench import langgraph_store
from casstore.langgraph import CasstoreSaver, CasstoreStore
from tests.support.crashing import start
from tests.support.spying import Interrupted

ANN = "users", "ann"
NAME = "langgraph-store#users#ann##k"


def keys(items):
    return [item.key for item in items]


def test_a_value_comes_back_exactly_with_the_time_of_its_put(any_memories):
    value = {"z": (1, {2}), "a": Decimal("1.10"), "": b"\0", "at": datetime.now(UTC), "n": 2**70}
    any_memories.put(ANN, "k\0\ud800", value)
    any_memories.put(ANN, "empty", {})
    item = any_memories.get(ANN, "k\0\ud800")
    assert repr(item.value) == repr(value)
    assert value["at"] <= item.created_at == item.updated_at <= datetime.now(UTC)
    assert any_memories.get(ANN, "empty").value == {}


def test_it_closes_only_a_store_that_it_opened(store, tmp_path):
    async def use(where):
        async with CasstoreStore(where) as memories:
            await memories.aput(ANN, "k", {"n": 1})
        return memories

    assert asyncio.run(use(store)).get(ANN, "k").value == {"n": 1}
    with pytest.raises(casstore.StorageError, match="closed"):
        asyncio.run(use(tmp_path / "own")).get(ANN, "k")


def test_an_async_put_takes_its_value_before_it_yields(memories):
    async def main():
        value = {"items": [1]}
        put = asyncio.ensure_future(memories.aput(ANN, "k", value))
        await asyncio.sleep(0)
        value["items"].append(2)
        await put

    asyncio.run(main())
    assert memories.get(ANN, "k").value == {"items": [1]}


def test_vector_search_is_refused(memories, tmp_path):
    with pytest.raises(casstore.InvalidInput, match=r"no vector search.*index="):
        CasstoreStore(tmp_path / "new", index={"dims": 3, "embed": lambda texts: []})
    assert not (tmp_path / "new").exists()
    with pytest.raises(casstore.InvalidInput, match=r"no vector search.*query="):
        memories.search(ANN, query="what does she eat?")


@pytest.mark.parametrize(
    ("op", "problem"),
    [
        (SearchOp(ANN, {"a": {"b": [{"$in": [1]}]}}), r"no operator '\$in'"),
        (SearchOp(ANN, {"day": {"$gt": "2026-01-31"}}), "compares numbers"),
        (SearchOp(ANN, ["a"]), "must be a dict"),
        (SearchOp(ANN, limit=-1), "limit must be"),
        (SearchOp("users"), "a namespace is a tuple"),
        (ListNamespacesOp(max_depth=-1), "max_depth must be"),
        (ListNamespacesOp((MatchCondition("infix", ANN),)), "'prefix' or 'suffix'"),
        (ListNamespacesOp((MatchCondition("prefix", "users"),)), "a prefix is a tuple"),
        (PutOp(("users", ""), "k", {}), "none of them empty"),
        (PutOp(ANN, 7, {}), "key must be a str"),
        (PutOp(ANN, "k" * 5000, {}), "at most 4,096"),
        (PutOp(ANN, "k", [1]), "must be a dict"),
        (PutOp(ANN, "k", {1: 2}), "must be a str"),
        (PutOp(ANN, "k", {"lock": threading.Lock()}), "lock"),
        (PutOp(ANN, "k", {}, ttl=float("nan")), "number of minutes"),
        ("get", "store operations"),
    ],
)
def test_a_bad_operation_is_refused_with_its_whole_batch(memories, op, problem):
    with pytest.raises(casstore.Error, match=problem):
        memories.batch([PutOp(ANN, "good", {}), op])
    assert memories.search(()) == []


@pytest.mark.parametrize("ttl", [60, {"default": 60}, {"default_ttl": "1h"}])
def test_a_bad_ttl_config_is_refused(store, ttl):
    with pytest.raises(casstore.InvalidInput, match="ttl"):
        CasstoreStore(store, ttl=ttl)


def test_an_ordering_passes_over_what_is_no_number(memories):
    for key, value in {"a": {}, "b": {"n": "many"}, "c": {"n": 3}, "d": {"n": [3]}}.items():
        memories.put(ANN, key, value)
    assert keys(memories.search(ANN, filter={"n": {"$gt": 2}})) == ["c"]


def test_a_prefix_may_reach_below_max_depth(memories):
    for namespace in [("a", "x"), ("a", "y"), ("b", "x")]:
        memories.put(namespace, "k", {})
    assert memories.list_namespaces(prefix=("*", "y"), max_depth=1) == [("a",)]


def test_a_search_refreshes_only_what_it_returns(any_memories, clock):
    for n, key in enumerate("abcd"):
        any_memories.put(ANN, key, {"n": n}, ttl=10)
    clock.minutes = 9
    assert keys(any_memories.search(ANN, filter={"n": {"$gt": 0}}, offset=1, limit=1)) == ["c"]
    clock.minutes = 11
    assert keys(any_memories.search(ANN)) == ["c"]


def test_the_ttl_config_gives_the_defaults(store, clock):
    memories = CasstoreStore(store, ttl={"default_ttl": 10, "refresh_on_read": False})
    memories.put(ANN, "read", {})
    memories.put(ANN, "refreshed", {})
    memories.put(ANN, "lasting", {}, ttl=None)
    clock.minutes = 9
    assert memories.get(ANN, "read")
    before = memories.get(ANN, "refreshed", refresh_ttl=True)
    clock.minutes = 18
    assert keys(memories.search(ANN)) == ["lasting", "refreshed"]
    assert memories.get(ANN, "refreshed") == before
    clock.minutes = 20
    assert keys(memories.search(ANN)) == ["lasting"]


def test_refreshing_and_deleting_nothing_do_not_grow_the_store(any_store, any_memories):
    any_memories.put(ANN, "k", {"n": 1}, ttl=60)
    before = any_store.stats().stored_bytes
    for n in range(30):
        assert any_memories.get(ANN, "k")
        any_memories.delete(ANN, f"absent {n}")
    assert any_store.stats().stored_bytes == before


def test_a_memory_and_another_run_never_share_a_name(store, memories):
    saver = CasstoreSaver(store)
    config = {"configurable": {"thread_id": NAME, "checkpoint_id": "1"}}
    for _ in ("while it is absent", "while it exists"):
        for write in (
            lambda: store.run(NAME).save({}),
            lambda: saver.put_writes(config, [("n", 1)], "task"),
            lambda: saver.copy_thread("thread", NAME),
        ):
            with pytest.raises(casstore.InvalidInput):
                write()
        memories.put(ANN, "k", {"n": 1})
    with pytest.raises(casstore.InvalidInput):
        saver.delete_thread(NAME)
    with pytest.raises(casstore.InvalidInput, match="long-term memory"):
        store.run(NAME).fork("fork")
    store.run("users").save({"n": 2})
    assert [item.value for item in memories.search(())] == [{"n": 1}]


def test_reads_and_puts_touch_little_of_a_large_store(backend, spied, monkeypatch):
    memories, touched = CasstoreStore(spied), []
    memories.batch(PutOp(("big", "one"), f"{n:04}", {"n": n}) for n in range(600))
    memories.batch(PutOp(("many", str(n)), "k", {"n": n}) for n in range(600))
    memories.put(ANN, "k", {"n": 1})
    heads, read = backend.heads, backend.read
    monkeypatch.setattr(backend, "heads", lambda *a: touched.extend(heads(*a)) or heads(*a))
    monkeypatch.setattr(backend, "read", lambda *a: touched.append(a) or read(*a))

    def cost(method, *args, **kwargs):
        touched.clear()
        method(*args, **kwargs)
        return len(touched)

    assert cost(memories.get, ("big", "one"), "0300") == 1
    assert cost(memories.put, ("big", "one"), "0300", {}) < 5
    assert cost(memories.search, ANN, filter={"n": -1}) == 2
    assert cost(memories.search, ("big",), filter={"n": {"$gt": 2}}) < 40
    assert cost(memories.list_namespaces, prefix=("big",)) < 40
    assert cost(memories.list_namespaces, limit=5) < 40
    assert cost(memories.list_namespaces, max_depth=1) < 40
    assert cost(list, CasstoreSaver(spied).list(None)) < 40


def test_a_search_survives_an_overwrite_a_removal_and_gc_at_any_point(path, memories, store):
    def interfere():
        memories.put(ANN, "a", {"text": "new " * 20_000}, ttl=60)
        memories.delete(ANN, "b")
        store.gc(idle=0)

    spy = Interrupted(path, interfere, at=0)
    with CasstoreStore(spy) as reader:
        for at in range(1, 12):
            for key in "abc":
                memories.put(ANN, key, {"text": "old " * 20_000}, ttl=60)
            spy.interrupt_at(at)
            found = reader.search(ANN)
            assert keys(found) in (["a", "b", "c"], ["a", "c"])
            assert found[0].value["text"] in ("old " * 20_000, "new " * 20_000)
            assert (memories.get(ANN, "b") is None) == (spy.calls >= at)


def test_threads_and_processes_share_memories_while_gc_runs(location):
    def work(memories, who):
        for n in range(8):
            memories.put(("own", who), "count", {"n": n})
            memories.batch(PutOp(ANN, key, {"by": who, "n": n}, ttl=60) for key in "abc")
            assert keys(memories.search(ANN)) == ["a", "b", "c"]
            assert memories.get(("own", who), "count").value == {"n": n}

    def process(number):
        with CasstoreStore(location) as memories, ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda thread: work(memories, f"{number}-{thread}"), range(3)))

    children = [start(process, number) for number in range(3)]
    with CasstoreStore(location) as memories:
        for child in children:
            memories.store.gc()
            child.join(60)
        assert [child.exitcode for child in children] == [0] * 3
        assert [item.value for item in memories.search(("own",))] == [{"n": 7}] * 9
        assert len({str(item.value) for item in memories.search(ANN)}) == 1
        assert memories.store.verify().ok


def test_the_benchmark_runs(tmp_path):
    langgraph_store.main(["--steps", "2", "--out", str(tmp_path)])
    assert "SqliteStore, 2" in (tmp_path / "langgraph_store.md").read_text()
