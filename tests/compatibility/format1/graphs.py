"""LangGraph threads: a packed chat, a delta channel, and an interrupt inside a subgraph."""

import json
import operator
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, SystemMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

import casstore
from casstore.langgraph import CasstoreSaver
from casstore.langgraph._sqlite import import_sqlite

from . import opened

CONTRACT = casstore.Contract(encrypt=["log"], drop=["**.api_key"])
PROMPT = "".join(f"Rule {n} applies. " for n in range(100))


def extend(items, updates):
    return [*items, *(item for update in updates for item in update)]


class Chat(MessagesState):
    raw: bytes


class Log(TypedDict):
    log: Annotated[list, operator.add]


class DeltaLog(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]


def thread(name, **configurable):
    return {"configurable": {"thread_id": name, **configurable}, "recursion_limit": 200}


def looping(store, state, channel, item, until):
    builder = StateGraph(state).add_node("add", lambda s: {channel: [item(len(s[channel]))]})
    builder.add_edge(START, "add")
    builder.add_conditional_edges("add", lambda s: "add" if len(s[channel]) < until else END)
    return builder.compile(CasstoreSaver(store))


def chat(store):
    return looping(store, Chat, "messages", lambda n: AIMessage(f"reply {n}", id=str(n)), 60)


def delta(store):
    return looping(store, DeltaLog, "log", int, 10)


def review(store):
    inner = StateGraph(Log).add_node("ask", lambda state: {"log": [interrupt("approve?")]})
    builder = StateGraph(Log).add_node("work", lambda item: {"log": [f"did {item}"]})
    builder.add_node("inner", inner.add_edge(START, "ask").compile())
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(2)])
    return builder.add_edge("work", "inner").compile(CasstoreSaver(store))


def import_old_thread(store):
    """As early LangGraph releases stored it: JSON, and a channel for each node."""
    values = {"node": "node", "log": ["old"]}
    checkpoint = {"v": 1, "ts": "2024-06-01T00:00:00+00:00", "channel_values": values}
    with tempfile.TemporaryDirectory() as scratch:
        with closing(sqlite3.connect(file := Path(scratch, "old.db"))) as database, database:
            place = "thread_id, checkpoint_ns, checkpoint_id"
            columns = "parent_checkpoint_id, type, checkpoint, metadata"
            database.execute(f"CREATE TABLE checkpoints ({place}, {columns})")
            database.execute(f"CREATE TABLE writes ({place}, task_id, idx, channel, type, value)")
            database.execute(
                "INSERT INTO checkpoints VALUES ('graph imported', '', '1', NULL, 'json', ?, ?)",
                [json.dumps(part).encode() for part in (checkpoint, {"writes": {"node": values}})],
            )
        import_sqlite(store, file)


def write(location):
    with opened(location) as store:
        start = {"messages": [SystemMessage(PROMPT, id="0")], "raw": b"\0"}
        chat(store).invoke(start, thread("graph chat", user="u"), durability="sync")
        delta(store).invoke({"log": []}, thread("graph delta"), durability="sync")
        import_old_thread(store)
        review(store).invoke({"log": []}, thread("graph review"), durability="sync")
    with opened(location, CONTRACT) as store:
        review(store).invoke({"log": []}, thread("graph sealed", api_key="k"), durability="sync")


def check(location):
    with opened(location) as store:
        history = list(chat(store).get_state_history(thread("graph chat")))
        assert [state.metadata["step"] for state in history] == [*range(59, -2, -1)]
        assert history[0].metadata["user"] == "u"
        assert history[0].values["raw"] == b"\0"
        assert [(type(message), message.content) for message in history[0].values["messages"]] == [
            (SystemMessage, PROMPT),
            *((AIMessage, f"reply {n}") for n in range(1, 60)),
        ]
        assert len(chat(store).invoke({"messages": []}, thread("graph chat"))["messages"]) == 61
        assert delta(store).get_state(thread("graph delta")).values == {"log": [*range(10)]}
        old = CasstoreSaver(store).get_tuple(thread("graph imported"))
        assert old.checkpoint["channel_values"] == {"node": "node", "log": ["old"]}
        assert old.metadata == {"writes": {"node": old.checkpoint["channel_values"]}}
    for name, contract in (("graph review", None), ("graph sealed", CONTRACT)):
        with opened(location, contract) as store:
            graph = review(store)
            assert [found.value for found in graph.get_state(thread(name)).interrupts] == [
                "approve?"
            ]
            log = graph.invoke(Command(resume="yes"), thread(name))["log"]
            assert log == ["did 0", "did 1", "did 0", "did 1", "yes"]
