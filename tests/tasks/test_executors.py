"""Decorated functions inside the executors of an Agent Framework workflow."""

import asyncio
import itertools

import pytest
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    executor,
)

import casstore
from casstore.agent_framework import CasstoreCheckpointStorage
from tests.tasks.support import BATCHES, CALLS, check_kill


def looping(storage, step):
    builder = WorkflowBuilder(name="t", start_executor=step, checkpoint_storage=storage)
    return builder.add_edge(step, step).build()


async def start_or_resume(storage, workflow, given):
    latest = await storage.get_latest(workflow_name="t")
    if latest and latest.messages:
        return (await workflow.run(checkpoint_id=latest.checkpoint_id)).get_outputs()
    return (await workflow.run(given)).get_outputs()


def run_workflow(location, world):
    look = casstore.tool(name="look")(lambda n: world.do(n))
    pay = casstore.effect(id=lambda invoice: invoice, name="pay")(lambda invoice: world.do("pay"))

    @executor(id="step")
    async def step(done: list, ctx: WorkflowContext[list, list]) -> None:
        for batch in BATCHES[:5] if not done else BATCHES[5:]:
            calls = (asyncio.to_thread(pay if n == "pay" else look, n) for n in batch)
            done = [*done, *await asyncio.gather(*calls)]
        await (ctx.yield_output if len(done) == len(CALLS) else ctx.send_message)(done)

    with CasstoreCheckpointStorage(location) as storage:
        return asyncio.run(start_or_resume(storage, looping(storage, step), []))


@pytest.mark.parametrize("fatal", CALLS)
def test_killed_at_each_call(path, tally, fatal):
    assert check_kill(run_workflow, path, tally, fatal) == [[f"did {call}" for call in CALLS]]


def test_killed_on_postgres(postgres_server, tally):
    assert check_kill(run_workflow, postgres_server.new_url(), tally, "6")


@pytest.fixture
def rolling(store):
    """A storage, what builds a workflow that rolls twice, and the errors to raise after a roll."""
    storage, numbers, errors = CasstoreCheckpointStorage(store), itertools.count(1), []
    roll = casstore.tool(name="roll")(lambda: next(numbers))

    @executor(id="step")
    async def step(rolls: list, ctx: WorkflowContext[list, list]) -> None:
        rolls = [*rolls, roll()]
        if errors and len(rolls) == 2:
            raise errors.pop()
        await (ctx.yield_output if len(rolls) == 2 else ctx.send_message)(rolls)

    return storage, lambda: looping(storage, step), errors


def test_executions_and_branches_make_their_own_calls(store, rolling):
    storage, build, _ = rolling

    async def main():
        results = await asyncio.gather(*(build().run([]) for _ in range(5)))
        assert sorted(n for r in results for n in r.get_outputs()[0]) == list(range(1, 11))
        first = (await storage.list_checkpoints(workflow_name="t"))[0]
        return (await build().run(checkpoint_id=first.checkpoint_id)).get_outputs()

    assert asyncio.run(main()) == [[11, 12]]


def test_gc_keeps_the_calls_of_an_unfinished_superstep(store, rolling):
    storage, build, errors = rolling
    errors.append(ConnectionError())
    outside = casstore.tool(name="outside")(lambda: None)

    async def fail():
        with pytest.raises(ConnectionError):
            await build().run([])
        await storage.load((await storage.get_latest(workflow_name="t")).checkpoint_id)
        await asyncio.to_thread(outside)

    asyncio.run(fail())
    store.gc(keep_last=1)
    assert [call.result for call in store.run("t").calls()] == [2]
    assert asyncio.run(start_or_resume(storage, build(), [])) == [[1, 2]]
    assert store.verify().ok


def test_a_stream_may_be_read_from_many_tasks(store, rolling):
    async def main():
        events = aiter(rolling[1]().run([], stream=True))
        while await asyncio.ensure_future(anext(events, None)):
            pass

    asyncio.run(main())
    assert [call.result for call in store.run("t").calls()] == [1, 2]


def test_an_agent_makes_no_text_of_an_effect_in_doubt(store, tally):
    class Insisting(FunctionInvocationLayer, BaseChatClient):
        async def _inner_get_response(self, **options):
            call = Content.from_function_call(
                f"c{tally['pay']}", "pay", arguments={"n": tally["pay"]}
            )
            return ChatResponse(messages=[Message("assistant", [call])])

    @casstore.effect(id=lambda n: n)
    def pay(n: int) -> str:
        tally.add("pay")
        raise TimeoutError

    storage, agent = CasstoreCheckpointStorage(store), Agent(Insisting(), name="a", tools=[pay])
    workflow = WorkflowBuilder(name="t", start_executor=agent, checkpoint_storage=storage).build()
    with pytest.raises(casstore.InDoubt):
        asyncio.run(start_or_resume(storage, workflow, "pay"))
    assert tally["pay"] == 1
