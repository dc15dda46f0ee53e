import asyncio
import random
import threading

import pytest
from agent_framework import InMemoryCheckpointStorage, Message, WorkflowMessage
from agent_framework.exceptions import WorkflowCheckpointException

import casstore
from casstore.agent_framework import CasstoreCheckpointStorage
from tests.support.internals import forbid_decoding_states

from .support import checkpoint, spelled

NAMES = ["flow", "other/flow é"]
IDS = [f"id.{number}" for number in range(9)]
# Few instants, each with several spellings, so that ties are common.
TIMES = [
    *("2026-01-01T12:00:00+00:00", "2026-01-01T14:00:00+02:00", "2026-01-01T12:00:00"),
    *("2026-01-01T12:00:00.000001Z", "2026-01-01T07:00:00.000001-05:00", "0999-01-01"),
]


def random_call(chance):
    method = chance.choices(
        ["save", "load", "delete", "get_latest", "list_checkpoint_ids", "list_checkpoints"],
        [8, 2, 3, 4, 1, 1],
    )[0]
    if method in ("load", "delete"):
        return method, [chance.choice(IDS)], {}
    if method != "save":
        return method, [], {"workflow_name": chance.choice([*NAMES, NAMES[0], "absent"])}
    keys = chance.sample(["a", "a.b", "b\\", "", "checkpoint", "_executor_state"], 3)
    values = [{1: (2.0, True)}, {"x": {"k.": None}}, {}, Message("user", [str(chance.random())])]
    saved = checkpoint(
        chance.choice(IDS),
        chance.choices(NAMES, [4, 1])[0],
        chance.choice([None, *IDS]),
        timestamp=chance.choice(TIMES),
        state={key: chance.choice(values) for key in keys},
        messages={"s": [WorkflowMessage(v, "s") for v in values[: chance.randrange(3)]]},
        metadata=chance.choice([{}, {"note": 1}]),
        iteration_count=chance.randrange(3),
    )
    return method, [saved], {}


async def outcome(storage, method, args, kwargs):
    try:
        result = await getattr(storage, method)(*args, **kwargs)
    except WorkflowCheckpointException as error:
        return str(error)
    if method.startswith("list"):  # an id that changes workflow keeps its place only in memory
        result.sort(key=lambda item: getattr(item, "checkpoint_id", item))
    return spelled(result), list(getattr(result, "state", ()))


@pytest.mark.parametrize("seed", range(4))
async def test_it_agrees_with_the_in_memory_storage(seed, any_store):
    chance, model = random.Random(seed), InMemoryCheckpointStorage()
    storages = [CasstoreCheckpointStorage(any_store) for _ in range(2)]
    for _ in range(150):
        call = random_call(chance)
        assert await outcome(chance.choice(storages), *call) == await outcome(model, *call), call
    assert any_store.verify().ok


async def test_lists_are_in_the_order_of_first_saving(any_storage):
    for number, id in enumerate("bcab"):
        await any_storage.save(checkpoint(id, state={"number": number}))
    assert await any_storage.list_checkpoint_ids(workflow_name="flow") == ["b", "c", "a"]
    listed = await any_storage.list_checkpoints(workflow_name="flow")
    assert [found.state["number"] for found in listed] == [3, 1, 2]


async def test_a_missing_checkpoint_is_an_error_of_both_libraries(any_storage):
    with pytest.raises(WorkflowCheckpointException, match="No checkpoint found with ID x") as info:
        await any_storage.load("x")
    assert isinstance(info.value, casstore.NotFound)


async def test_deleting_the_last_checkpoint_removes_the_run(any_store, any_storage):
    await any_storage.save(checkpoint("a"))
    await any_storage.save(checkpoint("a", second=1))
    assert [await any_storage.delete("a") for _ in range(2)] == [True, False]
    assert list(any_store.runs()) == []


async def test_the_ids_of_a_deleted_run_are_gone_even_when_its_name_is_reused(store, storage):
    await storage.save(checkpoint("a"))
    store.delete("flow")
    store.run("flow").save({"mine": 1})
    with pytest.raises(casstore.NotFound):
        await storage.load("a")
    assert await storage.delete("a") is False
    with pytest.raises(casstore.InvalidInput, match="in use for plain snapshots"):
        await storage.save(checkpoint("b"))
    assert store.run("flow").restore() == {"mine": 1}


async def test_save_captures_before_it_yields_and_commits_off_the_loop(spied, backend, monkeypatch):
    storage, release = CasstoreCheckpointStorage(spied), threading.Event()
    commit = backend.commit
    monkeypatch.setattr(backend, "commit", lambda *args: release.wait(60) and commit(*args))
    saved = checkpoint(state={"items": [1]})
    saving = asyncio.create_task(storage.save(saved))
    await asyncio.sleep(0)
    assert not saving.done()
    saved.state["items"].append(2)
    release.set()
    assert (await storage.load(await saving)).state == {"items": [1]}


async def test_saves_and_deletes_at_once_lose_nothing(location):
    async def work(storage, name):
        for number in range(12):
            await storage.save(checkpoint(f"{name}{number}", second=number))
            assert await storage.get_latest(workflow_name="flow")
            if number < 10:
                assert await storage.delete(f"{name}{number}")

    with CasstoreCheckpointStorage(location) as one, CasstoreCheckpointStorage(location) as two:
        await asyncio.gather(work(one, "a"), work(two, "b"), work(one, "c"))
        ids = await two.list_checkpoint_ids(workflow_name="flow")
    assert sorted(ids) == ["a10", "a11", "b10", "b11", "c10", "c11"]


async def test_searches_of_a_long_run_read_few_segments_and_no_state(spied, backend, monkeypatch):
    storage, seconds = CasstoreCheckpointStorage(spied), list(range(700))
    seconds[5] = 3000
    for number, second in enumerate(seconds):
        await storage.save(checkpoint(f"c{number}", second=second, state={"n": number}))
    segments = {position for position, _ in backend.outline(b"rflow")[1]}
    assert len(segments) > 2
    read, positions = backend.read, set()
    monkeypatch.setattr(
        backend, "read", lambda key, at, count: positions.add(at) or read(key, at, count)
    )
    assert (await storage.load("c699")).state == {"n": 699}
    assert len(positions & segments) == 1
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "c5"
    await storage.save(checkpoint("c5"))
    await storage.save(checkpoint("newest", second=2000))
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "newest"
    forbid_decoding_states(monkeypatch, spied)
    assert len(await storage.list_checkpoint_ids(workflow_name="flow")) == 701


async def test_an_unreadable_latest_checkpoint_is_an_error(path):
    with casstore.open(path, key=bytes(32)) as store:
        storage = CasstoreCheckpointStorage(store)
        await storage.save(checkpoint("old"))
        await storage.save(checkpoint("new", second=1, state={"t": casstore.Secret("x")}))
    with CasstoreCheckpointStorage(path) as keyless:
        with pytest.raises(casstore.MissingKey):
            await keyless.get_latest(workflow_name="flow")
        assert await keyless.list_checkpoint_ids(workflow_name="flow") == ["old", "new"]


@pytest.mark.parametrize(
    "bad",
    [
        checkpoint(timestamp="yesterday"),
        checkpoint(workflow=""),
        checkpoint(id=7),
        checkpoint(state={1: 2}),
        checkpoint(messages={"a": None}),
        {"checkpoint_id": "c1"},
    ],
)
async def test_a_malformed_checkpoint_is_refused(bad, store, storage):
    with pytest.raises(casstore.Error):
        await storage.save(bad)
    assert list(store.runs()) == []


async def test_an_id_or_name_that_is_not_text_is_refused(storage):
    for call in (storage.load(None), storage.delete(7), storage.get_latest(workflow_name=None)):
        with pytest.raises(casstore.InvalidInput, match="must be a str"):
            await call


def test_closing_leaves_open_a_store_that_was_passed_in(store):
    CasstoreCheckpointStorage(store).close()
    assert store.run("still open").save({}).step == 0
