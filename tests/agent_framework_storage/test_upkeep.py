import json

import pytest

import casstore
from casstore.agent_framework import CasstoreCheckpointStorage

from .support import checkpoint, python, spelled
from .workflows import finish


async def test_gc_keeps_the_end_of_each_execution_and_branch(any_store):
    links = [("a0", None), ("b0", None), ("a1", "a0"), ("b1", "b0"), ("a2", "a1"), ("fork", "a0")]
    for second, (id, parent) in enumerate(links):
        storage = CasstoreCheckpointStorage(any_store)  # as if each came from a new process
        await storage.save(checkpoint(id, parent=parent, second=second))
    any_store.gc(keep_last=1)
    assert await storage.list_checkpoint_ids(workflow_name="flow") == ["b1", "a2", "fork"]
    with pytest.raises(casstore.NotFound):
        await storage.load("a1")
    assert await storage.delete("a1") is False


async def test_gc_keeps_both_branches_when_two_workers_continue_one_checkpoint(store, storage):
    await storage.save(checkpoint("paused"))
    await CasstoreCheckpointStorage(store).save(checkpoint("yes", parent="paused", second=1))
    await storage.save(checkpoint("no", parent="paused", second=2))
    store.gc(keep_last=1)
    assert await storage.list_checkpoint_ids(workflow_name="flow") == ["yes", "no"]


async def test_gc_never_brings_back_an_overwritten_checkpoint(store, storage):
    await storage.save(checkpoint("a", second=5, state={"version": 1}))
    await storage.save(checkpoint("a", second=0, state={"version": 2}))
    await storage.save(checkpoint("b", second=1))
    store.gc(keep_last=1)
    assert (await storage.load("a")).state == {"version": 2}


async def test_a_workflow_resumes_after_gc_and_from_a_copy(any_store, any_storage, new_location):
    outputs = await finish("magentic", any_storage)
    any_store.gc(keep_last=3)
    kept = await any_storage.list_checkpoints(workflow_name="magentic")
    assert len(kept) == 3
    with casstore.open(new_location()) as other:
        any_store.copy(other)
        copy = CasstoreCheckpointStorage(other)
        assert spelled(await copy.list_checkpoints(workflow_name="magentic")) == spelled(kept)
        assert await finish("magentic", copy, kept[0].checkpoint_id) == outputs
        assert other.verify().ok


async def test_the_cli_shows_and_thins_a_run_without_the_framework(path, storage):
    await finish("handoff", storage)
    program = """
import sys
sys.modules["agent_framework"] = None
from casstore.__main__ import main
sys.exit(main())
"""
    shown = python("-c", program, "show", "handoff", "--step", "-3", "--json", "--store", path)
    assert shown.returncode == 0, shown.stderr
    text = json.dumps(json.loads(shown.stdout))
    assert '{"$type": "Message", "role": "user"' in text and "I want my money back" in text
    thinned = python("-c", program, "gc", "--keep-last", "1", "--store", path)
    assert thinned.returncode == 0, thinned.stderr
    assert len(await storage.list_checkpoints(workflow_name="handoff")) == 1


async def test_a_workflow_cannot_be_forked(path):
    async with CasstoreCheckpointStorage(path) as storage:
        await storage.save(checkpoint("a"))
        with pytest.raises(casstore.InvalidInput, match="cannot be forked"):
            storage.store.run("flow").fork("other")
        assert [run.name for run in storage.store.runs()] == ["flow"]
    with pytest.raises(casstore.StorageError, match="closed"):
        await storage.load("a")
