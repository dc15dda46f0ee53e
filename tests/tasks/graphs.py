"""Plain graphs whose nodes call decorated functions."""

import asyncio
import operator
import time
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

import casstore
from casstore.langgraph import CasstoreSaver
from tests.tasks.support import BATCHES, THREAD


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]


class SlowSaver(CasstoreSaver):
    """Its checkpoints lag as they do on a busy disk."""

    def put(self, *arguments):
        time.sleep(0.02)
        return super().put(*arguments)

    async def aput(self, *arguments):
        await asyncio.sleep(0.02)
        return await super().aput(*arguments)


def one_node(store, node, **options):
    builder = StateGraph(State).add_node("node", node, **options).add_edge(START, "node")
    return builder.compile(checkpointer=store and CasstoreSaver(store))


def batches(world, style):
    look = casstore.tool(name="look")(lambda n: world.do(n))
    pay = casstore.effect(id=lambda invoice: invoice, name="pay")(lambda invoice: world.do("pay"))

    def work(call):
        return {"log": [pay("inv-1") if call["n"] == "pay" else look(call["n"])]}

    async def work_on_the_loop(call):
        return work(call)

    def work_in_a_subgraph(call):
        return one_node(None, lambda state: work(call)).invoke({})

    def next_batch(state):
        done = 0
        for batch in BATCHES:
            if done == len(state["log"]):
                return [Send("work", {"n": n}) for n in batch]
            done += len(batch)
        return END

    nodes = {"async": work_on_the_loop, "subgraph": work_in_a_subgraph}
    builder = StateGraph(State).add_node("plan", lambda state: {})
    builder.add_node("work", nodes.get(style, work)).add_edge("work", "plan")
    return builder.add_edge(START, "plan").add_conditional_edges("plan", next_batch)


def run_batches(style, location, world):
    with casstore.open(location) as store:
        graph = batches(world, style).compile(checkpointer=SlowSaver(store))
        given = None if graph.get_state(THREAD).created_at else {"log": []}
        if style == "async":
            return asyncio.run(graph.ainvoke(given, THREAD))["log"]
        return graph.invoke(given, THREAD, durability="exit" if style == "exit" else None)["log"]
