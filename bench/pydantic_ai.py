"""A Pydantic AI agent bare, on casstore and on its DBOS engine: `python -m bench.pydantic_ai`."""

import asyncio
import logging
import tempfile
import time
from collections import deque
from pathlib import Path
from statistics import median

from dbos import DBOS
from pydantic_ai import Agent, Tool, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

import casstore
from casstore.pydantic_ai import CasstoreDurability

from .measure import Target, disk_bytes, in_turn, options, report, size_text, table
from .workloads import transcripts

ROUNDS = 3
CONVERSATIONS = 50  # of the support runs
BARE, OURS, PEER = "Not durable", "casstore", "DBOS on SQLite"


class Script:
    """Plays transcripts through an agent: each user's message starts a run of it."""

    def __init__(self, conversations):
        self.conversations = conversations
        self.calls = 0
        self._left = deque()

    def agent(self, *capabilities, step=lambda function: function):
        messages = [message for found in self.conversations.values() for message in found]
        names = {call["name"] for message in messages for call in message.get("tool_calls", ())}

        @step
        async def tool(**arguments):
            return self._take("tool")["content"]

        return Agent(
            FunctionModel(self._respond),
            name="bench",
            instructions=next((m["content"] for m in messages if m["role"] == "system"), None),
            tools=[
                Tool.from_schema(tool, name, None, {"type": "object"}) for name in sorted(names)
            ],
            capabilities=capabilities,
        )

    def _take(self, role):
        self.calls += 1
        is_next = self._left and self._left[0]["role"] == role
        return self._left.popleft() if is_next else {"content": "(the transcript has no more)"}

    async def _respond(self, messages, info):
        message = self._take("assistant")
        calls = [ToolCallPart(c["name"], c["args"], c["id"]) for c in message.get("tool_calls", ())]
        text = [TextPart(message["content"] or ".")] if message["content"] or not calls else []
        # With no usage given, FunctionModel would estimate it by reading the whole conversation.
        usage = RequestUsage(input_tokens=100 * len(messages), output_tokens=50)
        return ModelResponse([*text, *calls], usage=usage)

    async def converse(self, agent, name):
        self._left, history = deque(self.conversations[name]), None
        while self._left:
            # A transcript's model may go on after an answer, which an agent does only when asked.
            is_unasked = self._left[0]["role"] == "assistant"
            message = {"role": "user", "content": "Go on."} if is_unasked else self._left.popleft()
            if message["role"] == "user":
                unlimited = UsageLimits(request_limit=None)
                run = agent.run(message["content"], message_history=history, usage_limits=unlimited)
                history = (await run).all_messages()

    def play(self, converse):
        async def all_of_them():
            start = time.perf_counter(), time.process_time()
            for name in self.conversations:
                await converse(name)
            return time.perf_counter() - start[0], time.process_time() - start[1]

        return asyncio.run(all_of_them())


def bare(folder, script):
    agent = script.agent()
    return script.play(lambda name: script.converse(agent, name))


def with_casstore(folder, script):
    agent = script.agent(CasstoreDurability())

    async def converse(name):
        async with store.record(name):
            await script.converse(agent, name)

    with casstore.open(folder) as store:
        return script.play(converse)


def with_dbos(folder, script, *, records_tools=True):
    """Its engine records a function tool only if that is declared a step."""
    url = f"sqlite:///{folder / 'dbos.sqlite'}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    agent = script.agent(DBOSDurability(), **({"step": DBOS.step()} if records_tools else {}))

    @DBOS.workflow()
    async def converse(name):
        await script.converse(agent, name)

    DBOS.launch()
    try:
        return script.play(converse)
    finally:
        DBOS.destroy(destroy_registry=True)


ENGINES = {
    BARE: bare,
    OURS: with_casstore,
    PEER: with_dbos,
    "DBOS, tools not recorded": lambda *args: with_dbos(*args, records_tools=False),
}


def played(engine, conversations):
    script = Script(conversations)
    with tempfile.TemporaryDirectory() as folder:
        seconds, cpu = ENGINES[engine](Path(folder), script)
        return {"calls": script.calls, "seconds": seconds, "cpu": cpu, "bytes": disk_bytes(folder)}


def measure(conversations, empty):
    rounds = {engine: [] for engine in ENGINES}
    for turn in range(ROUNDS):
        for engine in in_turn(turn, ENGINES):
            rounds[engine].append(played(engine, conversations))
    found = {
        engine: {figure: median(result[figure] for result in results) for figure in results[0]}
        for engine, results in rounds.items()
    }
    [calls] = {figures["calls"] for figures in found.values()}
    return {
        engine: {
            "calls": calls,
            "seconds": figures["seconds"],
            "added_ms": (figures["seconds"] - found[BARE]["seconds"]) / calls * 1e3,
            "added_cpu_ms": (figures["cpu"] - found[BARE]["cpu"]) / calls * 1e3,
            "bytes": figures["bytes"] - empty[engine],
        }
        for engine, figures in found.items()
    }


def first_messages(runs, count):
    kept = {}
    for name, messages in runs:
        if part := messages[:count]:
            kept[name] = part
        count = count and count - len(part)
    return kept


def targets(workload, found):
    ours, theirs = found[OURS], found[PEER]
    time_ratio = ours["added_ms"] / theirs["added_ms"]
    size_ratio = ours["bytes"] / max(theirs["bytes"], 1)
    is_quicker = ours["added_ms"] < theirs["added_ms"]
    return [
        Target(f"{workload}: less added time than DBOS", f"{time_ratio:.2f} x", is_quicker),
        Target(f"{workload}: at most 0.2 x DBOS's bytes", f"{size_ratio:.2f} x", size_ratio <= 0.2),
    ]


def main(argv=None):
    arguments = options(__doc__).parse_args(argv)
    logging.disable(logging.WARNING)
    # The size of an empty store or database is not counted.
    empty = {engine: played(engine, {})["bytes"] for engine in ENGINES}
    results = {}
    for workload in "coding", "support":
        runs = transcripts(arguments.data, workload, arguments.run)[:CONVERSATIONS]
        results[workload] = measure(first_messages(runs, arguments.steps), empty)
    headers = ["Workload", "Engine", "Calls", "Time", "Added a call", "Added CPU a call", "Size"]
    rows = [
        [
            workload,
            engine,
            f"{f['calls']:,}",
            f"{f['seconds']:.1f} s",
            f"{f['added_ms']:.2f} ms",
            f"{f['added_cpu_ms']:.2f} ms",
            size_text(f["bytes"]),
        ]
        for workload, found in results.items()
        for engine, f in found.items()
    ]
    verdicts = [target for item in results.items() for target in targets(*item)]
    tables = [table(headers, rows)]
    report("pydantic_ai", results, tables, data=arguments.data, targets=verdicts, out=arguments.out)


if __name__ == "__main__":
    main()
