"""Threads in every state that an operator meets. The first release can run this too."""

from contextlib import suppress

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from .graphs import Log, thread


def act(state):
    if "fail" in state["log"]:
        raise ValueError("card declined")
    return {"log": [interrupt({"approve": 500}) if "ask" in state["log"] else "paid"]}


def shop(saver, act=act, inner_saver=None, **options):
    """Each turn calls a subgraph, whose second node may fail or ask."""
    nodes = [("check", lambda state: {"log": ["inside"]}), ("act", act)]
    inner = StateGraph(Log).add_sequence(nodes).add_edge(START, "check").compile(inner_saver)

    def billing(state):
        return {"log": inner.invoke({"log": state["log"][-1:]})["log"][-1:]}

    return StateGraph(Log).add_node(billing).add_edge(START, "billing").compile(saver, **options)


def fill(saver):
    for name in "done", "fail", "ask":
        with suppress(ValueError):
            shop(saver).invoke({"log": [name]}, thread(name, user_id=f"user-{name}"))
    shop(saver, interrupt_before=["billing"]).invoke({"log": []}, thread("paused"))
