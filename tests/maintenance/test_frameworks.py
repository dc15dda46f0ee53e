"""Damage and reused names, as the users of a framework meet them."""

import asyncio

import pytest

import casstore
from casstore._format import heads
from casstore.agent_framework import CasstoreCheckpointStorage
from casstore.langgraph import CasstoreSaver, CasstoreStore
from tests.agent_framework_storage.support import checkpoint as workflow_checkpoint
from tests.langgraph_saver.graphs import checkpoint, thread

from . import damage
from .damage import HURT, blob
from .test_beside_damage import IN_THE_RUN, each


def put(saver, name, key):
    state = checkpoint(key, blob=blob(name + key))
    saver.put(thread(name, checkpoint_ns=""), state, {"user": "ann"}, {"blob": 1})


def save(storage, key, workflow="hurt"):
    asyncio.run(storage.save(workflow_checkpoint(key, workflow, state={"blob": blob(key)})))


def assert_names_the_commands(read):
    with pytest.raises(casstore.Corrupt) as raised:
        read()
    assert str(raised.value).count("`casstore copy --salvage") == 1


@each([*IN_THE_RUN, damage.unknown_feature])
def test_a_listing_of_all_threads_warns_and_goes_on(any_store, any_backend, spoil, caplog):
    saver = CasstoreSaver(any_store)
    for name in ("hurt", "whole"):
        put(saver, name, "1")
    spoil(any_backend, HURT)
    for wanted in (None, {"user": "ann"}):
        caplog.clear()
        listed = saver.list(None, filter=wanted)
        assert [found.config["configurable"]["thread_id"] for found in listed] == ["whole"]
        assert "'hurt'" in caplog.text
    if spoil is not damage.unknown_feature:
        assert_names_the_commands(lambda: saver.get_tuple(thread("hurt")))
        assert_names_the_commands(lambda: list(saver.list(thread("hurt"))))


@each(IN_THE_RUN)
def test_a_search_of_memories_warns_and_goes_on(any_store, any_backend, spoil, caplog):
    memories = CasstoreStore(any_store)
    for key in ("hurt", "whole"):
        memories.put(("ann",), key, {"blob": blob(key)})
    spoil(any_backend, any_backend.heads(heads.RUNS, b"", 1)[0][0])
    assert [item.key for item in memories.search(("ann",))] == ["whole"]
    assert "hurt" in caplog.text and memories.list_namespaces() == [("ann",)]
    assert_names_the_commands(lambda: memories.get(("ann",), "hurt"))


@pytest.mark.parametrize("key", [HURT, heads.alias_key("1")], ids=["head", "alias"])
def test_gc_keeps_the_aliases_of_a_damaged_workflow(any_store, any_backend, key):
    storage = CasstoreCheckpointStorage(any_store)
    for checkpoint_id, workflow in (("1", "hurt"), ("2", "hurt"), ("3", "whole"), ("4", "gone")):
        save(storage, checkpoint_id, workflow)
    any_store.delete("gone")
    damage.head(any_backend, key)
    assert [found.run for found in any_store.gc().skipped] == ["hurt"]
    assert len(any_backend.heads(heads.ALIASES, b"", 10)) == 3
    assert asyncio.run(storage.load("3")).workflow_name == "whole"
    assert_names_the_commands(lambda: asyncio.run(storage.load("1")))
    any_store.delete("hurt")
    assert any_store.gc().skipped == [] and any_store.verify().ok


def test_both_threads_that_had_an_id_can_be_read_from_the_backup(store, any_store):
    for key in ("1", "2"):
        store.gc(idle=0)
        put(CasstoreSaver(store), "t", key)
        renamed = store.copy(any_store).renamed
    saver = CasstoreSaver(any_store)
    for name, key in ((renamed["t"], "1"), ("t", "2")):
        [found] = saver.list(thread(name))
        assert found.checkpoint["channel_values"] == {"blob": blob("t" + key)}


def test_the_checkpoints_of_a_renamed_workflow_are_still_found_by_id(store, any_store):
    for keys in (["old", "both"], ["both", "new"]):
        store.gc(idle=0)
        for key in keys:
            saved = workflow_checkpoint(key, state={"with": keys})
            asyncio.run(CasstoreCheckpointStorage(store).save(saved))
        renamed = store.copy(any_store).renamed
    any_store.gc()
    storage = CasstoreCheckpointStorage(any_store)
    found = [asyncio.run(storage.load(key)).state["with"] for key in ("old", "both", "new")]
    assert list(renamed) == ["flow"] and found == [["old", "both"], keys, keys]


def test_a_salvaged_thread_lists_no_older_checkpoint_as_its_newest(store, backend, new_location):
    for key in ("1", "2"):
        put(CasstoreSaver(store), "hurt", key)
    backend.commit((), {damage.stored(backend, HURT)[1][-1].chunks[-1]: bytes(100)})
    with casstore.open(new_location()) as target:
        store.copy(target, salvage=True)
        with pytest.raises(casstore.Corrupt, match="its name as the thread id"):
            next(CasstoreSaver(target).list(thread("hurt")))
        target.run("hurt").fork("again", at=0)
        assert CasstoreSaver(target).get_tuple(thread("again")).checkpoint["id"] == "1"


def test_a_salvaged_workflow_goes_on_from_a_kept_checkpoint(store, backend, new_location):
    for key in ("1", "2"):
        save(CasstoreCheckpointStorage(store), key)
    backend.commit((), {damage.stored(backend, HURT)[1][-1].chunks[-1]: bytes(100)})
    with casstore.open(new_location()) as target:
        store.copy(target, salvage=True)
        storage = CasstoreCheckpointStorage(target)
        with pytest.raises(casstore.Corrupt, match="by its id"):
            asyncio.run(storage.get_latest(workflow_name="hurt"))
        assert asyncio.run(storage.load("1")).state == {"blob": blob("1")}
        save(storage, "3")
        assert asyncio.run(storage.get_latest(workflow_name="hurt")).checkpoint_id == "3"
