"""Graphs and small helpers that several test files, and their child processes, share."""

import operator
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Send, interrupt


class Chat(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    profile: dict[str, Any]
    token: Any


def extend(items, updates):
    return [*items, *(item for update in updates for item in update)]


class Log(TypedDict):
    log: Annotated[list, operator.add]


class DeltaLog(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]


def thread(name="t", **configurable):
    return {"configurable": {"thread_id": name, **configurable}, "recursion_limit": 1000}


def checkpoint(key, **values):
    return {
        "v": 4,
        "id": key,
        "ts": "2026-01-01T00:00:00+00:00",
        "channel_values": values,
        "channel_versions": dict.fromkeys(values, key),
        "versions_seen": {},
    }


def put(saver, key, name="t", **values):
    saved = checkpoint(key, **values)
    return saver.put(thread(name, checkpoint_ns=""), saved, {}, saved["channel_versions"])


def one_node(saver, node, state=Chat):
    return StateGraph(state).add_node("node", node).add_edge(START, "node").compile(saver)


def echo(saver):
    return one_node(saver, lambda state: {"messages": AIMessage(state["messages"][-1].content * 2)})


def counter(saver, state, until, on_step=lambda number: None):
    def count(state):
        on_step(len(state["log"]))
        return {"log": [len(state["log"])]}

    builder = StateGraph(state).add_node(count).add_edge(START, "count")
    builder.add_conditional_edges("count", lambda s: "count" if len(s["log"]) < until else END)
    return builder.compile(saver)


def review(saver):
    """Fans out with Send, then asks a question from inside a subgraph."""
    inner = one_node(None, lambda state: {"log": [interrupt("approve?")]}, Log)
    builder = StateGraph(Log)
    builder.add_node("work", lambda item: {"log": [f"did {item}"]})
    builder.add_node("ask", inner)
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(12)])
    return builder.add_edge("work", "ask").compile(saver)
