import json
import signal

import pytest
from agent_framework import InMemoryCheckpointStorage, RunContext, step, workflow

from casstore.agent_framework import CasstoreCheckpointStorage

from .support import in_new_process, python, spelled
from .workflows import WORKFLOWS, finish


class Both(InMemoryCheckpointStorage):
    def __init__(self, ours):
        super().__init__()
        self._ours = ours

    async def save(self, checkpoint):
        await super().save(checkpoint)
        return await self._ours.save(checkpoint)


@pytest.mark.parametrize("name", WORKFLOWS)
async def test_every_checkpoint_of_a_real_workflow_comes_back_whole(name, storage):
    both = Both(storage)
    await finish(name, both)
    expected = await both.list_checkpoints(workflow_name=name)
    assert len(expected) > 2
    assert spelled(await storage.list_checkpoints(workflow_name=name)) == spelled(expected)


async def test_each_workflow_resumes_in_a_new_process_from_each_of_its_checkpoints(path):
    jobs, expected = [], []
    with CasstoreCheckpointStorage(path) as storage:
        for name in WORKFLOWS:
            both = Both(storage)
            outputs = await finish(name, both)
            ids = await storage.list_checkpoint_ids(workflow_name=name)
            jobs += [(name, id) for id in ids]
            expected += [await finish(name, await _copy_of(both, name), id) for id in ids]
            assert outputs
            assert expected[-len(ids)] == outputs
    child = in_new_process(path, jobs)
    assert child.returncode == 0, child.stderr
    assert json.loads(child.stdout) == expected


async def _copy_of(storage, name):
    copy = InMemoryCheckpointStorage()
    for checkpoint in await storage.list_checkpoints(workflow_name=name):
        await copy.save(checkpoint)
    return copy


async def test_a_killed_workflow_goes_on_from_its_last_superstep(location):
    child = in_new_process(location, [("counter", None)], KILL_AT="4")
    assert child.returncode == -signal.SIGKILL, child.stderr
    with CasstoreCheckpointStorage(location) as storage:
        latest = await storage.get_latest(workflow_name="counter")
        assert latest.state["squares"] == {0: 0, 1: 1, 2: 4, 3: 9}
        resumed = await finish("counter", storage, latest.checkpoint_id)
    assert resumed == await finish("counter", None)


@pytest.mark.filterwarnings("ignore:.*is experimental")
async def test_a_functional_workflow_resumes_without_repeating_a_step(storage):
    calls = []

    @step(replay_key=lambda topic: topic)
    async def draft(topic: str) -> tuple:
        calls.append(topic)
        return topic, 1

    @workflow(name="functional")
    async def review(topic: str, ctx: RunContext) -> str:
        text = await draft(topic)
        return f"{text} {await ctx.request_info(text, response_type=str, request_id='ok?')}"

    await review.build(checkpoint_storage=storage).run("tides")
    latest = await storage.get_latest(workflow_name="functional")
    resumed = review.build(checkpoint_storage=storage)
    result = await resumed.run(checkpoint_id=latest.checkpoint_id, responses={"ok?": "fine"})
    assert result.get_outputs() == ["('tides', 1) fine"]
    assert calls == ["tides"]


def test_the_example_runs():
    child = python("docs/examples/agent_framework_workflow.py")
    assert child.returncode == 0, child.stderr
    assert "Refunded 4200 cents for {'name': 'Ann', 'email': 'ann@example.com'}" in child.stdout
