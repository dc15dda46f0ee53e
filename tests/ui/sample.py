"""A store with every kind of run: `python -m tests.ui.sample DIRECTORY`.

Its classes belong to `__main__`, so the viewer cannot import them.
"""

import json
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import interrupt

import casstore
from casstore.langgraph import CasstoreSaver, CasstoreStore
from tests.langgraph_saver.graphs import one_node, thread
from tests.support.crashing import die, killed

CARD = "4111-1111-1111-1111"
ORDERS = 12
PLAN = [f"{number}. Check order {1040 + number} against its invoice." for number in range(1, 41)]


@dataclass
class Customer:
    name: str
    card: casstore.Secret


@casstore.tool
def model(order):
    time.sleep(0.02 + order * 7 % 5 * 0.012)
    return {"tool": "find_order", "order": order}


@casstore.tool
def find_order(order):
    time.sleep(0.25 if order == 1050 else 0.004)
    if order == 1043:
        raise TimeoutError("the warehouse did not answer")
    return {"order": order, "status": "damaged in transit", "cents": order * 3}


@casstore.effect(id=lambda order: order, ignore=["dies"])
def refund(order, cents, dies=False):
    time.sleep(0.015)
    return die() if dies else f"receipt-{order}"


def turn(order, outcome):
    function = {"name": "find_order", "arguments": json.dumps({"order": order})}
    return [
        {"role": "user", "content": f"Order {order} arrived broken. Can I have my money back?"},
        {"role": "assistant", "content": None, "tool_calls": [{"function": function}]},
        {"role": "tool", "name": "find_order", "content": json.dumps(outcome)},
        {"role": "assistant", "content": f"I am sorry about that. Order {order} is dealt with."},
    ]


def refunds(store, dies_at=None):
    with store.record("refunds") as run:
        customer = Customer("A. Customer", casstore.Secret(CARD))
        state = run.resume({"messages": [], "customer": customer, "plan": "\n".join(PLAN)})
        for order in range(1041 + len(state["messages"]) // 4, 1041 + ORDERS):
            outcome = {"error": "timeout"}
            with suppress(TimeoutError):
                outcome = find_order(model(order)["order"])
                if order == dies_at:
                    die()
                refund(order, outcome["cents"])
            state["messages"] += turn(order, outcome)
            state["plan"] = state["plan"].replace(f"Check order {order}", f"Done: order {order}")
            run.save(state, label=f"order {order}")
        return run.ask("approve-report", {"refunds": ORDERS - 1, "send_to": "finance"})


def payout(store, dies=False):
    with store.record("payout") as run:
        run.save({"orders": [7]})
        return refund(7, 500, dies)


def nightly(store):
    with store.record("nightly") as run:
        run.save({"page": 1})
        try:
            find_order(1043)
        except TimeoutError as error:
            raise ValueError("no stock report") from error


def coding(store, folder):
    (folder / "src").mkdir(parents=True)
    (folder / "logo.png").write_bytes(b"\x89PNG\0" * 100)
    (folder / "latest").symlink_to("src")
    (folder / "big.log").write_text("a line of the log\n" * 20_000)
    for operator in "-+":
        (folder / "src" / "total.py").write_text(f"def total(a, b):\n    return a {operator} b\n")
        store.run("coding").save({"task": "fix total", "files": casstore.Folder(folder)})


def threads(store):
    call = {"name": "weather", "args": {"city": "Oslo"}, "id": "1"}
    reply = [AIMessage("", tool_calls=[call]), ToolMessage("Rain", tool_call_id="1")]
    nodes = {
        "thread-done": lambda state: {"messages": [*reply, AIMessage("Take a coat.")]},
        "thread-asks": lambda state: interrupt("Send it?"),
        "thread-fails": lambda state: 1 / 0,
    }
    for name, node in nodes.items():
        with suppress(ZeroDivisionError):
            graph = one_node(CasstoreSaver(store), node)
            graph.invoke({"messages": [HumanMessage("How is Oslo?")]}, thread(name))
    CasstoreStore(store).put(("users",), "taste", {"likes": "tea"})


def workflow(store):
    import asyncio

    from agent_framework import Message

    from casstore.agent_framework import CasstoreCheckpointStorage
    from tests.agent_framework_storage.support import checkpoint

    state = {"chat": [Message("user", ["Draft the memo."])]}
    asyncio.run(CasstoreCheckpointStorage(store).save(checkpoint(state=state)))


def build(folder):
    keys = casstore.Keyring.create(folder / "keys")
    with casstore.open(folder / "store", key=keys) as store:
        killed(refunds, store, dies_at=1049)
        with suppress(casstore.Waiting):
            refunds(store)
        killed(payout, store, dies=True)
        with suppress(ValueError):
            nightly(store)
        for step in range(250):
            store.run("long").save({"numbers": list(range(step * 50))}, label=f"page {step}")
        coding(store, folder / "project")
        threads(store)
        workflow(store)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
