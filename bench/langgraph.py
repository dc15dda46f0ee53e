"""An unchanged LangGraph graph on casstore, beside SqliteSaver with and without DeltaChannel."""

import sys
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import _messages_delta_reducer, add_messages

from casstore.langgraph import CasstoreSaver

from . import measure, workloads
from .measure import Target, disk_bytes, in_turn, size_text, timed

STOCK, DELTA, OURS = "SqliteSaver", "SqliteSaver, DeltaChannel", "CasstoreSaver"
PLACES = ("first", "middle", "last")
_READS = 9


class TimedReducer:
    """`add_messages`, which walks the whole conversation at each call, whatever the saver."""

    seconds = 0.0

    def __call__(self, left, right):
        start = perf_counter()
        merged = add_messages(left, right)
        self.seconds += perf_counter() - start
        return merged


REDUCER = TimedReducer()


class State(TypedDict):
    messages: Annotated[list, REDUCER]


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


def conversations(data, kind, run=0, steps=None):
    """From thread id to LangChain messages, with ids as random as those that LangGraph gives."""
    threads, random = {}, Random(0)
    for name, messages in workloads.transcripts(data, kind, run):
        left = None if steps is None else steps - sum(map(len, threads.values()))
        if left != 0:
            threads[name] = [_message(message, random) for message in messages[:left]]
    return threads


def _message(message, random):
    fields = {
        "content": message["content"],
        "name": message.get("name"),
        "id": str(uuid.UUID(int=random.getrandbits(128), version=4)),
    }
    if message["role"] == "assistant":
        return AIMessage(**fields, tool_calls=message.get("tool_calls", []))
    if message["role"] == "tool":
        return ToolMessage(**fields, tool_call_id=message.get("tool_call_id", ""))
    return SystemMessage(**fields) if message["role"] == "system" else HumanMessage(**fields)


def build_graph(threads, checkpointer, *, delta=False):
    """One node, which appends its thread's next message until there is none."""

    def script(config):
        return threads[config["configurable"]["thread_id"]]

    def speak(state, config):
        return {"messages": [script(config)[len(state["messages"])]]}

    def route(state, config):
        return "speak" if len(state["messages"]) < len(script(config)) else END

    builder = StateGraph(DeltaState if delta else State)
    builder.add_node(speak)
    builder.add_edge(START, "speak")
    builder.add_conditional_edges("speak", route)
    return builder.compile(checkpointer=checkpointer)


def play(graph, thread_id):
    config = {"configurable": {"thread_id": thread_id}, "recursion_limit": 1_000_000}
    return graph.invoke({"messages": []}, config, durability="sync")


def read_times(graph, thread_id, messages):
    """Milliseconds for `get_state` after the first, the middle and the last message."""
    config, times = {"configurable": {"thread_id": thread_id}}, {}
    for place, count in zip(PLACES, (1, (len(messages) + 1) // 2, len(messages)), strict=True):
        [found] = graph.checkpointer.list(config, filter={"step": count})
        if graph.get_state(found.config).values["messages"] != messages[:count]:
            raise SystemExit(f"the {place} step of {thread_id} did not come back")
        times[place] = median(timed(graph.get_state, found.config) for _ in range(_READS)) * 1e3
    return times


def _round(threads, turn):
    """The savers take turns on each thread, so that all meet the same noise."""
    steps, longest = sum(map(len, threads.values())), max(threads, key=lambda t: len(threads[t]))
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, str(at)) for at, name in enumerate((STOCK, DELTA, OURS))}
        with ExitStack() as stack:
            graphs = {}
            for name, folder in folders.items():
                folder.mkdir()
                if name == OURS:
                    saver = CasstoreSaver(folder)
                else:
                    saver = SqliteSaver.from_conn_string(str(folder / "checkpoints.db"))
                graphs[name] = build_graph(threads, stack.enter_context(saver), delta=name == DELTA)
            seconds, reducing = dict.fromkeys(graphs, 0.0), dict.fromkeys(graphs, 0.0)
            for number, thread_id in enumerate(threads, turn):
                for name in in_turn(number, graphs):
                    REDUCER.seconds = 0.0
                    seconds[name] += timed(play, graphs[name], thread_id)
                    reducing[name] += REDUCER.seconds
            reads = {name: read_times(graphs[name], longest, threads[longest]) for name in graphs}
        return {
            name: {"bytes": disk_bytes(folder), "step_ms": seconds[name] / steps * 1e3}
            | {"reducer_ms": reducing[name] / steps * 1e3}
            | reads[name]
            for name, folder in folders.items()
        }


def compare(threads, rounds):
    found = [_round(threads, turn) for turn in range(rounds)]
    savers = {
        name: {key: median(one[name][key] for one in found) for key in figures}
        for name, figures in found[0].items()
    }
    return {"steps": sum(map(len, threads.values())), "savers": savers}


def targets(kind, result):
    savers, speed = result["savers"], 2 if kind == "coding" else 1
    smaller = savers[DELTA]["bytes"] / savers[OURS]["bytes"]
    faster = savers[STOCK]["step_ms"] / savers[OURS]["step_ms"]
    found = [
        Target(f"{kind}: at least 5 x smaller than DeltaChannel", f"{smaller:.1f} x", smaller >= 5),
        Target(
            f"{kind}: at least {speed} x as fast as {STOCK}", f"{faster:.2f} x", faster >= speed
        ),
    ]
    if kind == "coding":
        ours = savers[OURS]
        ratio = savers[DELTA]["step_ms"] / ours["step_ms"]
        share = f"{ratio:.2f} x; add_messages takes {ours['reducer_ms'] / ours['step_ms']:.0%}"
        found.append(Target(f"{kind}: as fast as DeltaChannel", share, ratio >= 1))
    return found


def _table(kind, result):
    keys = "step_ms", "reducer_ms", *PLACES
    rows = [
        [name, size_text(found["bytes"]), *(f"{found[key]:.2f}" for key in keys)]
        for name, found in result["savers"].items()
    ]
    reads = [f"get_state, {place}, ms" for place in PLACES]
    headers = [f"{kind}, {result['steps']:,} steps", "Size", "ms a step", "In add_messages", *reads]
    return measure.table(headers, rows)


def graph_options(description):
    parser = measure.options(description)
    kinds = ["coding", "support"]
    parser.add_argument("--workloads", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=3, metavar="N")
    return parser


def main(argv=None):
    args = graph_options(__doc__).parse_args(argv)
    results = {}
    for kind in args.workloads:
        print(f"{kind}...", file=sys.stderr)
        results[kind] = compare(conversations(args.data, kind, args.run, args.steps), args.rounds)
    tables = [_table(*item) for item in results.items()]
    met = [target for item in results.items() for target in targets(*item)]
    measure.report("langgraph", results, tables, data=args.data, targets=met, out=args.out)


if __name__ == "__main__":
    main()
