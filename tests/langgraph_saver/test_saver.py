"""What the saver stores, and what it refuses."""

import asyncio
import datetime
import itertools
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy
import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import casstore
from casstore._format import heads
from casstore.langgraph import CasstoreSaver, _messages
from casstore.langgraph._exact import dump_exactly
from tests.support.crashing import start
from tests.support.internals import set_limits, shared_index

from .graphs import Log, checkpoint, counter, echo, one_node, put, thread


def latest(saver, name="t"):
    return saver.get_tuple(thread(name)).checkpoint["channel_values"]


def noise(seed, size):
    """Text that compresses to half its length, and no further."""
    return Random(seed).randbytes(size // 2).hex()


@pytest.mark.parametrize("size", [400, 4000, 40_000])
def test_a_message_in_a_write_and_in_every_checkpoint_is_stored_once(store, saver, size):
    graph = one_node(saver, lambda s: {"messages": AIMessage(noise(len(s["messages"]), size))})
    empty = one_node(saver, lambda s: {"messages": AIMessage("")})
    for _ in range(20):
        empty.invoke({"messages": []}, thread("overhead"))
    overhead = store.stats().stored_bytes
    for _ in range(20):
        graph.invoke({"messages": []}, thread())
    assert store.stats().stored_bytes - 2 * overhead < 1.5 * 20 * size / 2


def threads_with_one_prompt(saver, keys):
    prompt = noise(0, 12_000)
    for name in "abcdefgh":
        put(saver, "0", name, messages=[])
        for key in keys:
            put(saver, key, name, messages=[SystemMessage(prompt, id=name)])
    return prompt


def test_resting_threads_share_their_system_prompt(store, saver):
    prompt = threads_with_one_prompt(saver, "1234567")
    assert store.stats().stored_bytes < 3 * len(prompt) / 2
    store.gc()
    assert store.verify().ok
    assert latest(saver, "h")["messages"] == [SystemMessage(prompt, id="h")]


def test_gc_keeps_the_prompt_shared_by_threads_that_went_on(store, saver):
    prompt = threads_with_one_prompt(saver, "123456789")
    store.gc()
    assert store.stats().stored_bytes < 3 * len(prompt) / 2
    assert latest(saver, "h")["messages"] == [SystemMessage(prompt, id="h")]


def test_a_packed_thread_goes_on_in_a_new_process_and_can_be_copied(location, tmp_path):
    history = [SystemMessage(noise(0, 3000))]
    for number in range(20):
        history.append(AIMessage(noise(number, 40_000 if number % 6 == 5 else 40)))
        with CasstoreSaver(location) as saver:
            put(saver, f"{number:02}", messages=history[: 2 + number if number else 0])
    with casstore.open(location) as store, CasstoreSaver(tmp_path / "copy") as copy:
        store.copy(copy.store)
        assert copy.store.verify().ok
        assert latest(copy)["messages"] == history


def test_gc_erases_a_shared_prompt_with_the_last_step_that_holds_it(store, saver):
    put(saver, "00", messages=[SystemMessage(noise(0, 3000))])
    for number in range(1, 10):
        put(saver, f"{number:02}", messages=[])
    assert store.stats().chunks == 1
    store.gc(keep_last=1)
    assert store.stats().chunks == 0


def test_two_savers_take_turns_on_a_thread_that_gets_packed(location):
    with CasstoreSaver(location) as first, CasstoreSaver(location) as second:
        history = [SystemMessage(noise(0, 3000))]
        for number in range(40):
            history.append(AIMessage(noise(number, 40_000 if number % 11 == 10 else 40)))
            put(second if number % 3 else first, f"{number:02}", messages=history)
            assert latest(first)["messages"] == history
        assert first.store.verify().ok


def test_a_reader_of_a_packed_segment_is_not_upset_by_its_closing_and_a_sweep(spied, backend):
    saver, run, prompt = CasstoreSaver(spied), spied.run("t"), noise(0, 3000)
    for number in range(9):
        put(saver, f"{number:03}", step=number, messages=[SystemMessage(prompt)])
    assert spied.stats().chunks == 1

    def overtaken(ids):
        del backend.chunks
        for number in range(9, 120):
            put(saver, f"{number:03}", step=number)
        spied.gc()
        return backend.chunks(ids)

    backend.chunks = overtaken
    restored = run.restore(3)
    assert (restored["step"], [m["content"] for m in restored["messages"]]) == (3, [prompt])
    assert latest(saver) == {"step": 119}


class Counting(AIMessage):
    def model_dump(self, **options):
        return super().model_dump(**options) | {"content": str(next(self._numbers))}


@pytest.mark.parametrize(("count", "limit"), [(1, 1 << 20), (40, 1 << 20), (40, 3000)])
def test_the_message_cache_always_gives_the_bytes_of_a_whole_dump(monkeypatch, count, limit):
    monkeypatch.setattr(_messages, "_GENERATION_BYTES", limit)
    cache, serde = _messages.MessageCache(), JsonPlusSerializer()
    message = AIMessage("a", additional_kwargs={"n": 1})
    messages = [HumanMessage("a"), message, *(AIMessage(str(n)) for n in range(count))]
    edits = [
        lambda: None,
        lambda: messages.append(AIMessage("more")),
        lambda: messages.pop(),
        lambda: messages.append(HumanMessage("same fields")),
        lambda: messages.append(SystemMessage.model_construct(**vars(messages.pop()))),
        lambda: setattr(message, "content", "b"),
        lambda: setattr(message, "extra", "field"),
        *(
            lambda value=value: message.additional_kwargs.update(n=value)
            for value in (True, 1.0, "2026-01-01", datetime.date(2026, 1, 1), {1: 2}, {"1": 2})
        ),
        lambda: message.additional_kwargs.update(n=casstore.Secret("s")),
        lambda: message.additional_kwargs.update(n=range(3)),
        lambda: message.additional_kwargs.update(n=[1]),
        lambda: message.additional_kwargs.update(n=(1,)),
        messages.clear,
    ]
    for edit in edits:
        edit()
        for _ in range(2):
            cached, whole = cache.dump(serde, messages), dump_exactly(messages, ())
            assert (cached.data, cached.has_own_tags) == (whole.data, whole.has_own_tags)
        assert sum(map(len, [*cache._recent.values(), *cache._older.values()])) < 2 * limit


def test_each_message_is_dumped_once(saver, monkeypatch):
    dumped, model_dump = [], AIMessage.model_dump
    monkeypatch.setattr(AIMessage, "model_dump", lambda m: dumped.append(m.id) or model_dump(m))
    messages = [AIMessage("a", id=str(number)) for number in range(8)]
    for count in range(9):
        put(saver, str(count), messages=messages[:count])
    assert dumped == [message.id for message in messages]


def test_the_message_cache_leaves_subclasses_to_the_serializer(saver):
    message = Counting("")
    Counting._numbers = iter(range(10))
    for key in "01":
        put(saver, key, messages=[message])
    assert latest(saver)["messages"][0].content == "1"


def test_values_that_are_not_msgpack_come_back(store):
    saver = CasstoreSaver(store, serde=JsonPlusSerializer(pickle_fallback=True))
    put(saver, "0", raw=b"\x00", pickled=range(3), nothing=None, array=numpy.arange(3))
    values = latest(saver)
    assert values.pop("array").tolist() == [0, 1, 2]
    assert values == {"raw": b"\x00", "pickled": range(3), "nothing": None}


def test_a_thread_reads_as_plain_data_without_the_saver(store, saver):
    echo(saver).invoke({"messages": [("user", "hi")]}, thread(7))
    assert [message["content"] for message in store.run("7").restore()["messages"]] == [
        "hi",
        "hihi",
    ]
    assert [(run.name, run.adapter) for run in store.runs()] == [("7", "langgraph")]


def test_aput_captures_its_values_before_it_yields_and_commits_off_the_loop(spied, backend):
    saver, committers = CasstoreSaver(spied), set()
    commit = backend.commit
    backend.commit = lambda *args: (committers.add(threading.current_thread()), commit(*args))

    async def main():
        items = [1]
        asyncio.get_running_loop().call_soon(items.append, 2)
        await saver.aput(thread(checkpoint_ns=""), checkpoint("0", items=items), {}, {})

    asyncio.run(main())
    assert latest(saver) == {"items": [1]}
    assert committers and threading.current_thread() not in committers


def test_a_task_may_fan_out_very_widely(saver):
    config, writes = put(saver, "0"), [("x", f"{n:0450}") for n in range(40_000)]
    saver.put_writes(config, writes, "task")
    assert [write[1:] for write in saver.get_tuple(config).pending_writes] == writes


def test_concurrent_writes_are_all_durable_on_return(saver):
    config = put(saver, "0")

    def write(number):
        saver.put_writes(config, [("x", number)], f"{number:03}")
        assert (f"{number:03}", "x", number) in saver.get_tuple(config).pending_writes

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(60)))
    assert [value for *_, value in saver.get_tuple(config).pending_writes] == [*range(60)]


def test_a_failed_commit_fails_everyone_who_shared_it(store, saver):
    store.run("t").save({})
    config = thread(checkpoint_ns="", checkpoint_id="0")

    async def main():
        writes = [saver.aput_writes(config, [("x", 1)], task) for task in "abc"]
        return await asyncio.gather(*writes, return_exceptions=True)

    assert [type(error) for error in asyncio.run(main())] == [casstore.InvalidInput] * 3


def test_a_failure_that_is_false_does_not_pass_for_a_commit(spied, backend, monkeypatch):
    class Problems(Exception):
        def __len__(self):
            return 0

    def refuse(changes, chunks):
        raise Problems

    saver = CasstoreSaver(spied)
    put(saver, "0", x=0)
    monkeypatch.setattr(backend, "commit", refuse)
    with pytest.raises(Problems):
        put(saver, "1", x=1)


def test_a_record_that_is_too_large_fails_alone(saver, monkeypatch):
    set_limits(monkeypatch, record_bytes=1000)
    config = put(saver, "0")

    async def main():
        counts = {"a": 1, "b": 500, "c": 1}
        writes = [saver.aput_writes(config, [("x", 1)] * n, task) for task, n in counts.items()]
        return await asyncio.gather(*writes, return_exceptions=True)

    first, large, last = asyncio.run(main())
    assert (first, type(large), last) == (None, casstore.Unserializable, None)
    assert saver.get_tuple(config).pending_writes == [("a", "x", 1), ("c", "x", 1)]


def test_a_save_that_is_queued_after_a_deletion_outlives_it(spied, backend):
    saver, commit = CasstoreSaver(spied), backend.commit
    committing, gate = threading.Event(), threading.Event()

    def held_up(*args):
        committing.set()
        assert gate.wait(60)
        commit(*args)

    backend.commit = held_up

    async def main():
        config = thread(checkpoint_ns="")
        ahead = asyncio.create_task(saver.aput(config, checkpoint("ahead"), {}, {}))
        assert await asyncio.to_thread(committing.wait, 60)
        await asyncio.gather(
            ahead,
            saver.aput(config, checkpoint("0"), {}, {}),
            saver.adelete_thread("t"),
            saver.aput(config, checkpoint("1"), {}, {}),
            asyncio.to_thread(gate.set),
        )

    asyncio.run(main())
    assert [found.checkpoint["id"] for found in saver.list(thread())] == ["1"]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_child_that_is_forked_in_the_middle_of_a_save_can_save(saver):
    """Each save forks on entering one more of casstore's functions, whatever locks are held."""
    entered, children = set(), []

    def is_in(frame, package):
        return frame.f_globals.get("__name__", "").startswith(package)

    def fork_once(frame, event, _):
        if event != "call" or frame.f_code in entered or not is_in(frame, "casstore."):
            return
        # The backends are left out, since they have fork tests of their own.
        if not any(is_in(outer, "casstore.backends") for outer, _ in traceback.walk_stack(frame)):
            sys.setprofile(None)
            entered.add(frame.f_code)
            children.append(start(put, saver, "child", str(number)))

    for number in itertools.count():
        sys.setprofile(fork_once)
        try:
            put(saver, "parent", str(number))
        finally:
            sys.setprofile(None)
        if not children:
            break
        child = children.pop()
        child.join(20)
        child.kill()
        saved = [found.checkpoint["id"] for found in saver.list(thread(str(number)))]
        assert saved == ["parent", "child"]
    assert number > 20


def test_a_namespace_of_none_is_the_root(saver):
    saver.put(thread(checkpoint_ns=None), checkpoint("0"), {}, {})
    assert saver.get_tuple(thread(checkpoint_ns=None)) == saver.get_tuple(thread()) is not None


def test_a_listing_misses_nothing_when_a_search_notices_a_rewrite_first(store, saver):
    for number in range(400):
        metadata = {"run_id": "old" if number < 10 else "new"}
        saver.put(thread(checkpoint_ns=""), checkpoint(f"{number:03}"), metadata, {})
    listing, find = shared_index(store, "t")
    next(listing)
    saver.delete_for_runs(["old"])
    assert find("020")
    assert list(map(int, listing)) == [*range(398, 9, -1)]


def test_a_listing_goes_on_after_gc_rewrites_the_thread(store, saver):
    counter(saver, Log, 150).invoke({"log": []}, thread())
    listing = saver.list(thread())
    assert next(listing).metadata["step"] == 150
    store.gc(keep_every=10)
    steps = [found.metadata["step"] for found in listing]
    assert steps == sorted(set(steps), reverse=True)
    assert set(range(-1, 150, 10)) <= set(steps)


def test_a_damaged_newest_checkpoint_is_an_error_not_an_older_one(backend, saver):
    for key in "012":
        put(saver, key, x=key)
    key = heads.run_key("t")
    head, rows = backend.read(key, None, 1)
    damaged = rows[-1]._replace(data=rows[-1].data[:-1] + b"?")
    backend.commit([casstore.backends.Change(key, head, head, [damaged], damaged.position)], {})
    with pytest.raises(casstore.Corrupt):
        saver.get_tuple(thread())
    saver.delete_thread("t")
    assert saver.get_tuple(thread()) is None


def test_runs_that_are_not_threads_are_left_alone(store, saver):
    store.run("t").save({"mine": 1})
    assert list(saver.list(None)) == []
    saver.delete_for_runs(["any"])
    for refused in (
        lambda: put(saver, "0"),
        lambda: saver.get_tuple(thread()),
        lambda: saver.delete_thread("t"),
        lambda: saver.prune(["t"]),
        lambda: saver.copy_thread("t", "u"),
    ):
        with pytest.raises(casstore.InvalidInput, match="plain snapshots"):
            refused()
    assert store.run("t").restore() == {"mine": 1}


def test_bad_arguments_are_refused(saver):
    put(saver, "0")
    with pytest.raises(casstore.InvalidInput, match="strategy"):
        saver.prune(["t"], strategy="most")
    with pytest.raises(casstore.InvalidInput, match="list of ids"):
        saver.prune("t", strategy="delete")
    with pytest.raises(casstore.InvalidInput, match="reserves"):
        put(saver, "1", __checkpoint__=1)
    with pytest.raises(casstore.AlreadyExists):
        saver.copy_thread("t", "t")


def test_versions_keep_their_type_and_rise(saver):
    imported = "00000000000000000000000000000009.761a8c54"
    assert saver.get_next_version(None, None) < imported < saver.get_next_version(imported, None)
    assert saver.get_next_version(3, None) == 4


def test_it_closes_only_a_store_that_it_opened(store, tmp_path):
    with CasstoreSaver(store), CasstoreSaver(tmp_path / "own") as own:
        pass
    assert list(store.runs()) == []
    with pytest.raises(casstore.StorageError, match="closed"):
        own.get_tuple(thread())
