"""A LangGraph chat on casstore: pause for approval, reopen, resume, and fork. Needs no API key."""

import os
import tempfile
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import casstore
from casstore.langgraph import CasstoreSaver
from casstore.testing import assert_contract

CONTRACT = casstore.Contract(encrypt=["messages"], drop=["**.api_key"])
CONFIG = {"configurable": {"thread_id": "ticket-17", "api_key": "sk-not-for-disk"}}


def reply(state: MessagesState):
    request = state["messages"][-1].content  # a real agent would call its model here
    if "refund" not in request:
        return {"messages": AIMessage(f"Noted: {request}")}
    approved = interrupt("Approve the refund?")
    return {"messages": AIMessage("Refunded." if approved else "Sorry, no refund.")}


def build(store):
    builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    return builder.compile(checkpointer=CasstoreSaver(store))


def main(path, key):
    with casstore.open(path, contract=CONTRACT, key=key) as store:
        graph = build(store)
        graph.invoke({"messages": [("user", "My card ends in 4242.")]}, CONFIG)
        paused = graph.invoke({"messages": [("user", "Please refund order 7.")]}, CONFIG)
        print("Paused:", paused["__interrupt__"][0].value)

    # This could be another process, days later.
    with casstore.open(path, contract=CONTRACT, key=key) as store:
        graph = build(store)
        question = graph.get_state(CONFIG).config
        print("Resumed:", graph.invoke(Command(resume=True), CONFIG)["messages"][-1].content)

        fork = graph.update_state(question, {"messages": [("user", "Keep the order.")]})
        print("Forked:", graph.invoke(None, fork)["messages"][-1].content)

        assert_contract(store, CONTRACT, canaries=["ends in 4242", "sk-not-for-disk"])
        print(f"{store.stats().steps} checkpoints; neither the card nor the key is readable.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "chat.cas"), os.urandom(32))
