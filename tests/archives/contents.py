"""Small stores of each kind of run, and every way to read one. Each use may raise `Error`."""

import asyncio
import io
import operator
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple, TypedDict

from agent_framework import Message, WorkflowCheckpoint
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import casstore
from casstore._cli import app, exits
from casstore.agent_framework import CasstoreCheckpointStorage
from casstore.langgraph import CasstoreSaver, CasstoreStore

KEY = bytes(32)
THREAD = {"configurable": {"thread_id": "r"}}


@dataclass(frozen=True)
class Invoice:
    number: int


@casstore.tool(version=1)
def look(number):
    if number < 0:
        raise KeyError(number)
    return {"found": (number, "text")}


@casstore.tool(key=lambda count: count)
def words(count):
    yield from range(count)


@casstore.effect(id=lambda number: Invoice(number) if number > 2 else number)
def pay(number):
    if number == 2:
        raise TimeoutError
    return "receipt"


@casstore.restartable
def plan():
    look(2)
    pay(1)


def job(recording):
    """It builds on nothing that it is given, so an error is never its own."""
    with recording as run:
        run.resume()
        look(1)
        run.save({"n": 1, "card": casstore.Secret("4111")}, label="first")
        for work in (plan, lambda: look(-1), lambda: list(words(2)), lambda: pay(2)):
            with suppress(LookupError, TimeoutError, casstore.Error):
                work()
        pay(3)
        run.ask("first", 1)
        with suppress(casstore.Waiting):
            run.ask("second")
        raise casstore.NotApplied("the job failed")


def fill_recording(store, scratch):
    with suppress(casstore.Waiting):
        job(store.record("r"))
    store.run("r").answer("first", True)
    with suppress(casstore.NotApplied):
        job(store.record("r"))
    store.run("r").forget(next(store.run("r").calls()))


def use_recording(store, scratch):
    run = store.run("r")
    yield lambda: [(call.args, call.result, call.error) for call in run.calls()]
    yield lambda: job(store.replay("r"))
    yield lambda: run.forget(*run.calls(name="look"))
    yield lambda: run.resolve("pay:2", result=1)
    yield lambda: run.answer("second", 1)
    yield lambda: job(store.record("r"))
    yield lambda: job(store.record("r", from_start=True))


def fill_folder(store, scratch):
    tree = scratch / "tree"
    (tree / "in").mkdir(parents=True)
    (tree / "link").symlink_to("in")
    for step, name in enumerate(["in/plain", "secret", ".gitignore"]):
        (tree / name).write_text(f"file {step}")
        store.run("r").save({"work": casstore.Folder(tree), "secret": [step], "n": [step]})


def use_folder(store, scratch):
    """A folder is only ever checked out into `scratch`, since its own path may be any."""

    def check_out(step):
        if isinstance(folder := store.run("r").restore(step).get("work"), casstore.Folder):
            folder.checkout(scratch / "out")

    yield from (partial(check_out, step) for step in range(3))
    yield lambda: store.run("r").update(append={"secret": [1], "n": [1]})


class State(TypedDict):
    log: Annotated[list, operator.add]


def saver_of(store):
    return CasstoreSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=None))


def fill_thread(store, scratch):
    inner = StateGraph(State).add_node("ask", lambda state: {"log": [pay(1), interrupt("ok?")]})
    outer = StateGraph(State).add_node("look", lambda state: {"log": [look(1), 1 << 70]})
    outer.add_node("inner", inner.add_edge(START, "ask").compile())
    outer.add_edge(START, "look").add_edge("look", "inner")
    graph = outer.compile(checkpointer=saver_of(store))
    graph.invoke({"log": [AIMessage("hi", id="1")]}, THREAD | {"metadata": {"user": 7}})
    CasstoreStore(store).put(("user", "7"), "tastes", {"likes": ("tea",)}, ttl=1e6)


def use_thread(store, scratch):
    saver, memories = saver_of(store), CasstoreStore(store)
    yield lambda: saver.get_tuple(THREAD)
    yield lambda: list(saver.list(THREAD))
    yield lambda: list(saver.list(None, filter={"user": 7}))
    yield lambda: [(call.args, call.result) for call in store.run("r").calls()]
    yield lambda: memories.get(("user", "7"), "tastes")
    yield lambda: memories.search(("user",), filter={"likes": "tea"})
    yield memories.list_namespaces
    yield lambda: saver.copy_thread("r", "twin")
    yield lambda: saver.prune(["r"])


def fill_workflow(store, scratch):
    for id, parent in (("c1", None), ("c2", "c1")):
        state = {"chat": [Message("user", ["hi"])], "kind": int, "_executor_state": {"a": {"n": 1}}}
        checkpoint = WorkflowCheckpoint("r", "graph", id, parent, state=state, metadata={"a": 1})
        asyncio.run(CasstoreCheckpointStorage(store).save(checkpoint))


def use_workflow(store, scratch):
    storage = CasstoreCheckpointStorage(store)
    yield lambda: asyncio.run(storage.list_checkpoints(workflow_name="r"))
    yield lambda: asyncio.run(storage.get_latest(workflow_name="r"))
    yield lambda: asyncio.run(storage.load("c2"))
    yield lambda: asyncio.run(storage.delete("c1"))


class Content(NamedTuple):
    fill: Callable
    uses: Callable
    contract: casstore.Contract | None = None

    def open(self, path):
        return casstore.open(path, key=KEY, contract=self.contract)


CONTENTS = {
    "recording": Content(fill_recording, use_recording),
    "folder": Content(fill_folder, use_folder, casstore.Contract(encrypt=["**.secret"])),
    "thread": Content(fill_thread, use_thread),
    "workflow": Content(fill_workflow, use_workflow),
}


def common_uses(store, path, scratch):
    def command(*arguments):
        sink = io.StringIO()
        with redirect_stdout(sink), redirect_stderr(sink), suppress(exits.UsageError):
            app.run([*arguments, "--store", str(path)])

    def copy(**options):
        with casstore.open(scratch / "copy", key=KEY) as target:
            store.copy(target, **options)

    run = store.run("r")
    return [
        lambda: list(store.runs()),
        lambda: [run.restore(step.step) for step in run.history()],
        lambda: run.diff(0, -1, reveal=True),
        lambda: run.fork("fork", at=0),
        lambda: store.export_file(scratch / "again"),
        lambda: store.gc(keep_last=1),
        lambda: store.gc(idle=0, dry_run=True),
        partial(copy, reseal=True),
        partial(command, "log", "r"),
        partial(command, "log", "r", "--json", "--last", "3"),
        partial(command, "show", "r"),
        partial(command, "diff", "r", "0", "-1"),
        partial(command, "audit"),
    ]
