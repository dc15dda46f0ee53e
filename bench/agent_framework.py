"""The coding transcript as an Agent Framework workflow, beside `FileCheckpointStorage`."""

import asyncio
import tempfile
import time
from pathlib import Path

from agent_framework import (
    Content,
    Executor,
    FileCheckpointStorage,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    handler,
)

from casstore.agent_framework import CasstoreCheckpointStorage

from . import measure, workloads
from .measure import Target, disk_bytes, in_turn, latency, size_text

OURS, FILES = "casstore", "FileCheckpointStorage"
NAME = "coding"
LOAD_TRIES = 3


def to_message(message):
    if "tool_call_id" in message:
        result = Content.from_function_result(message["tool_call_id"], result=message["content"])
        return Message(message["role"], [result])
    calls = [
        Content.from_function_call(call["id"], call["name"], arguments=call["args"])
        for call in message.get("tool_calls", ())
    ]
    return Message(message["role"], [Content.from_text(message["content"]), *calls])


class Replay(Executor):
    """Takes one message a superstep, and keeps the conversation as the stock agents do."""

    def __init__(self, transcript):
        super().__init__(id="agent")
        self._transcript = transcript
        self.conversation = []

    @handler
    async def take(self, index: int, ctx: WorkflowContext[int]) -> None:
        self.conversation.append(to_message(self._transcript[index]))
        if index + 1 < len(self._transcript):
            await ctx.send_message(index + 1)

    async def on_checkpoint_save(self):
        return {"conversation": self.conversation}


class SideBySide:
    """Hands each checkpoint to both storages in turn, so that they meet the same noise."""

    def __init__(self, storages):
        self._storages = storages
        self.seconds = {name: [] for name in storages}
        self.ids = []

    async def save(self, checkpoint):
        for name, storage in in_turn(len(self.ids), self._storages.items()):
            self.seconds[name].append((await _timed(storage.save(checkpoint)))[0])
        self.ids.append(checkpoint.checkpoint_id)
        return checkpoint.checkpoint_id


async def _timed(work):
    start = time.perf_counter()
    result = await work
    return time.perf_counter() - start, result


async def _reads(storage, ids, conversation):
    loads = {}
    for where, step in (("first", 1), ("middle", len(ids) // 2), ("last", len(ids) - 1)):
        tries = [await _timed(storage.load(ids[step])) for _ in range(LOAD_TRIES)]
        loads[where] = min(seconds for seconds, _ in tries) * 1e3
        loaded = tries[0][1].state["_executor_state"]["agent"]["conversation"]
        if [m.to_dict() for m in loaded] != [m.to_dict() for m in conversation[:step]]:
            raise SystemExit(f"checkpoint {step} did not come back as it was saved")
    return loads


async def compare(transcript, scratch):
    paths = {OURS: scratch / "store", FILES: scratch / "files"}
    files = FileCheckpointStorage(paths[FILES])
    agent = Replay(transcript)
    with CasstoreCheckpointStorage(paths[OURS]) as ours:
        both = SideBySide({OURS: ours, FILES: files})
        builder = WorkflowBuilder(
            len(transcript) + 1, NAME, start_executor=agent, checkpoint_storage=both
        )
        total, _ = await _timed(builder.add_edge(agent, agent).build().run(0))
    if len(both.ids) != len(transcript) + 1:  # the framework only logs a save that failed
        raise SystemExit(f"only {len(both.ids)} checkpoints were saved")
    framework = total - sum(map(sum, both.seconds.values()))
    results = {}
    with CasstoreCheckpointStorage(paths[OURS]) as ours:
        for name, storage in ((OURS, ours), (FILES, files)):
            results[name] = {
                "bytes": disk_bytes(paths[name]),
                "save": latency(both.seconds[name]),
                "saves_s": sum(both.seconds[name]),
                "load_ms": await _reads(storage, both.ids, agent.conversation),
            }
        # Not for the files: they would all be decoded, and held in memory at once.
        latest, _ = await _timed(ours.get_latest(workflow_name=NAME))
    return {
        "checkpoints": len(both.ids),
        "framework_s": framework,
        "get_latest_ms": latest * 1e3,
        "storages": results,
    }


def main(argv=None):
    args = measure.options(__doc__).parse_args(argv)
    [(_, transcript)] = workloads.transcripts(args.data, "coding", args.run)
    with tempfile.TemporaryDirectory() as scratch:
        result = asyncio.run(compare(transcript[: args.steps], Path(scratch)))
    storages = result["storages"]
    rows = [
        [
            name,
            size_text(found["bytes"]),
            *(f"{ms:.1f}" for ms in found["save"].values()),
            f"{found['saves_s']:.1f}",
            " / ".join(f"{ms:.1f}" for ms in found["load_ms"].values()),
        ]
        for name, found in storages.items()
    ]
    headers = [
        "Size",
        "Median save, ms",
        "p99, ms",
        "All saves, s",
        "Load first / middle / last, ms",
    ]
    tables = [
        measure.table([f"{result['checkpoints']} checkpoints", *headers], rows),
        f"Besides the saves, the framework took {result['framework_s']:.1f} s."
        f" casstore's get_latest took {result['get_latest_ms']:.1f} ms.",
    ]
    smaller, faster = (storages[FILES][key] / storages[OURS][key] for key in ("bytes", "saves_s"))
    targets = [
        Target(f"at least 100 x smaller than {FILES}", f"{smaller:,.0f} x", smaller >= 100),
        Target(f"saves faster than {FILES}", f"{faster:.1f} x", faster > 1),
    ]
    measure.report("agent_framework", result, tables, data=args.data, targets=targets, out=args.out)


if __name__ == "__main__":
    main()
