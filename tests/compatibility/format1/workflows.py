"""An Agent Framework workflow that waits for a person inside a sub-workflow."""

import asyncio

from agent_framework import (
    Executor,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    handler,
    response_handler,
)

import casstore
from casstore.agent_framework import CasstoreCheckpointStorage

from . import opened

CONTRACT = casstore.Contract(encrypt=["customer.email"])


class Intake(Executor):
    seen = ()

    @handler
    async def take(self, text: str, ctx: WorkflowContext[Message]) -> None:
        self.seen += (text,)
        ctx.set_state("customer", {"email": "n@example.com", "orders": {1: 2.5}})
        await ctx.send_message(Message("user", [text]))

    async def on_checkpoint_save(self):
        return {"seen": self.seen}

    async def on_checkpoint_restore(self, state):
        self.seen = state["seen"]


class Asker(Executor):
    @handler
    async def ask(self, message: Message, ctx: WorkflowContext) -> None:
        await ctx.request_info(message, list[str])

    @response_handler
    async def hear(
        self, asked: Message, answer: list[str], ctx: WorkflowContext[None, str]
    ) -> None:
        await ctx.yield_output(f"{asked.text} {answer}")


def build(intake, storage):
    inner = WorkflowBuilder(name="inner", start_executor=Asker("asker")).build()
    nested = WorkflowExecutor(inner, id="nested", allow_direct_output=True, propagate_request=True)
    builder = WorkflowBuilder(name="workflow", start_executor=intake, checkpoint_storage=storage)
    return builder.add_edge(intake, nested).build()


def write(location):
    with opened(location, CONTRACT) as store:
        asyncio.run(build(Intake("intake"), CasstoreCheckpointStorage(store)).run("refund?"))


def check(location):
    async def resume(storage):
        latest = await storage.get_latest(workflow_name="workflow")
        assert latest.state["customer"] == {"email": "n@example.com", "orders": {1: 2.5}}
        ids = await storage.list_checkpoint_ids(workflow_name="workflow")
        assert len(ids) > 1
        assert [(await storage.load(key)).checkpoint_id for key in ids] == ids
        intake = Intake("intake")
        answers = {request: ["y"] for request in latest.pending_request_info_events}
        workflow = build(intake, storage)
        result = await workflow.run(checkpoint_id=latest.checkpoint_id, responses=answers)
        assert (result.get_outputs(), intake.seen) == (["refund? ['y']"], ("refund?",))

    with opened(location, CONTRACT) as store:
        asyncio.run(resume(CasstoreCheckpointStorage(store)))
