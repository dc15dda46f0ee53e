"""A refund that waits for a person, and resumes from its checkpoint. It needs no API key."""

import asyncio
import os
import tempfile
from dataclasses import dataclass

from agent_framework import Executor, WorkflowBuilder, WorkflowContext, handler, response_handler

import casstore
from casstore.agent_framework import CasstoreCheckpointStorage
from casstore.testing import assert_contract

CONTRACT = casstore.Contract(encrypt=["customer.email"], drop=["customer.card"])


@dataclass
class Refund:
    cents: int
    email: str


class Intake(Executor):
    @handler
    async def take(self, customer: dict, ctx: WorkflowContext[Refund]) -> None:
        ctx.set_state("customer", customer)
        await ctx.send_message(Refund(4200, customer["email"]))


class Review(Executor):
    @handler
    async def ask(self, refund: Refund, ctx: WorkflowContext) -> None:
        await ctx.request_info(refund, bool)

    @response_handler
    async def decide(self, refund: Refund, approved: bool, ctx: WorkflowContext[None, str]) -> None:
        verdict = "Refunded" if approved else "Declined"
        await ctx.yield_output(f"{verdict} {refund.cents} cents for {ctx.get_state('customer')}")


def build(storage):
    intake, review = Intake("intake"), Review("review")
    builder = WorkflowBuilder(name="refunds", start_executor=intake, checkpoint_storage=storage)
    return builder.add_edge(intake, review).build()


async def main(directory, key):
    with casstore.open(directory, contract=CONTRACT, key=key) as store:
        customer = {"name": "Ann", "email": "ann@example.com", "card": "4111 1111"}
        await build(CasstoreCheckpointStorage(store)).run(customer)
        print(f"Paused for approval, with {store.stats().steps} checkpoints stored")

    # This could be days later, in another process.
    with casstore.open(directory, contract=CONTRACT, key=key) as store:
        storage = CasstoreCheckpointStorage(store)
        latest = await storage.get_latest(workflow_name="refunds")
        answers = dict.fromkeys(latest.pending_request_info_events, True)
        result = await build(storage).run(checkpoint_id=latest.checkpoint_id, responses=answers)
        print(*result.get_outputs())

        assert_contract(store, CONTRACT, canaries=["ann@example.com", "4111 1111"])
        print("Neither the address nor the card is readable in any checkpoint")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch, os.urandom(32)))
