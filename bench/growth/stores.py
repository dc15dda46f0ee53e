"""Stores of many runs, calls or effects. Each function adds the items with these numbers."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from typing import TypedDict

from langgraph.graph import END, START, StateGraph

import casstore
from casstore.langgraph import CasstoreSaver

RUN = "job"
THREAD = {"configurable": {"thread_id": RUN}, "recursion_limit": 1 << 30}
BATCH = 20  # calls between two saves, or in one node


def scratch_place():
    """Memory, if it has room: building there spares a flush for each item."""
    has_room = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 1 << 30
    return "/dev/shm" if has_room else None


@dataclass(frozen=True)
class Invoice:
    number: int


@casstore.tool(name="look")
def look(number):
    return f"the result for item {number}"


@casstore.effect(id=lambda number: f"mail-{number}", name="send")
def send(number, times_out=False):
    if times_out:
        raise TimeoutError
    return number


@casstore.effect(id=lambda number: Invoice(number), name="pay")
def pay(number):
    return number


EFFECTS = send, pay


def leave_in_doubt(number):
    with suppress(TimeoutError):
        send(number, times_out=True)


def leave_waiting(run, number):
    with suppress(casstore.Waiting):
        run.ask(f"approve-{number}", {"item": number})


def run_name(number):
    return f"user-{number // 10}/chat-{number}"


def state(number):
    return {"messages": [f"message {number + n}" for n in range(3)], "cursor": number}


def runs(store, numbers):
    for number in numbers:
        store.run(run_name(number)).save(state(number))


def calls(store, numbers):
    with store.record(RUN):
        for number in range(numbers.stop):  # without a snapshot, a job replays from its start
            look(number)


def calls_and_saves(store, numbers):
    _with_saves(store, numbers, lambda run, number: look(number))


def effects(store, numbers):
    _with_saves(store, numbers, lambda run, number: EFFECTS[number % len(EFFECTS)](number))


def open_effects(store, numbers):
    """Even numbers are effects in doubt, and odd ones are questions that wait."""
    _with_saves(
        store, numbers, lambda run, n: leave_waiting(run, n) if n % 2 else leave_in_doubt(n)
    )


def _with_saves(store, numbers, call):
    with store.record(RUN) as run:
        run.resume()
        for number in numbers:
            call(run, number)
            if number % BATCH == BATCH - 1:
                run.save(state(number))


class Progress(TypedDict):
    cursor: int
    stop: int


def graph(store):
    def work(progress):
        numbers = range(progress["cursor"], progress["stop"])[:BATCH]
        for number in numbers:
            look(number)
        return {"cursor": numbers.stop}

    builder = StateGraph(Progress).add_node("work", work).add_edge(START, "work")
    builder.add_conditional_edges("work", lambda p: "work" if p["cursor"] < p["stop"] else END)
    return builder.compile(checkpointer=CasstoreSaver(store))


def thread(store, numbers):
    graph(store).invoke({"cursor": numbers.start, "stop": numbers.stop}, THREAD, durability="sync")
