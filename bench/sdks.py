"""What recording costs an agent on the OpenAI SDK: `python -m bench.sdks`."""

import json
import tempfile
from contextlib import contextmanager
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import openai
import zstandard
from openai.types.chat import ChatCompletionMessage

import casstore
from casstore.http import Client
from docs.examples.mock_models import Answer, MockModels

from .measure import Target, disk_bytes, in_turn, options, report, size_text, table, timed
from .workloads import transcripts

TURNS = 300
MESSAGES = 100
TIMED_CALLS = 200
OBJECTS = 10_000
OBJECT_STEPS = 200


def turns_from(data, run, count):
    """Pairs of what the model is told and what it answers, from as many runs as it takes."""
    turns = []
    while len(turns) < count:
        [(_, messages)] = transcripts(data, "coding", run)
        texts = [message["content"] or "" for message in messages]
        answers = (n for n, message in enumerate(messages) if message["role"] == "assistant")
        turns += [(texts[n - 1], texts[n]) for n in answers]
        run += 1
    return turns[:count]


@contextmanager
def mock_url(turns):
    """The server has a process of its own, so that it takes no time from the client's."""
    server = MockModels(lambda request: Answer(turns[len(request["messages"]) // 2][1]))
    process = get_context("fork").Process(target=server.serve_forever, daemon=True)
    process.start()
    try:
        yield server.url
    finally:
        process.kill()
        server.server_close()


def answer(client, messages, streams):
    reply = client.chat.completions.create(model="mock", messages=messages, stream=streams)
    if streams:
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


def conversation_size(folder, url, turns, streams):
    client, messages = openai.OpenAI(base_url=url, api_key="none", http_client=Client()), []
    with casstore.open(folder) as store:
        store.run("first").save({})
        empty = disk_bytes(folder)
        with store.record("chat"):
            for prompt, _ in turns:
                messages.append({"role": "user", "content": prompt})
                messages.append({"role": "assistant", "content": answer(client, messages, streams)})
    final = len(zstandard.compress(json.dumps(messages).encode()))
    return {
        "bytes": disk_bytes(folder) - empty,
        "zstd": final,
        "limit": 3 * final + 300 * len(turns),
    }


def call_times(folder, url, turns, streams, calls):
    """Each call has the same history and a new last message."""
    history = [
        {"role": role, "content": text}
        for turn in turns[: MESSAGES // 2]
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ][:-1]
    clients = {
        "plain": openai.OpenAI(base_url=url, api_key="none"),
        "recorded": openai.OpenAI(base_url=url, api_key="none", http_client=Client()),
    }
    seconds = {name: [] for name in clients}
    with casstore.open(folder) as store, store.record("chat"):
        for n, (prompt, _) in enumerate(islice(cycle(turns), calls)):
            messages = [*history[:-1], {"role": "user", "content": f"{n} {prompt}"}]
            for name in in_turn(n, clients):
                seconds[name].append(timed(answer, clients[name], messages, streams))
    return {name: median(times) * 1e3 for name, times in seconds.items()}


def object_steps(folder, turns, objects, steps):
    def message(n):
        text = f"{n} {turns[n % len(turns)][1][:300]}"
        return ChatCompletionMessage.construct(role="assistant", content=text)

    @casstore.tool
    def count(messages):
        return len(messages)

    messages, new_content = list(map(message, range(objects))), 0
    seconds = {"call": [], "save": []}
    with casstore.open(folder) as store, store.record("agent") as run:
        work = {"call": lambda: count(messages), "save": lambda: run.save({"messages": messages})}
        for step in range(-1, steps):
            if step == 0:
                before, new_content = disk_bytes(folder), 0
            messages.append(message(len(messages)))
            new_content += len(messages[-1].content.encode())
            for name in in_turn(step, work):
                seconds[name].append(timed(work[name]))
    extra = (disk_bytes(folder) - before - new_content) / steps
    return {"extra_bytes": extra, **{name: median(times) * 1e3 for name, times in seconds.items()}}


def main(argv=None):
    args = options(__doc__).parse_args(argv)
    turns = turns_from(args.data, args.run, max(args.steps or TURNS, MESSAGES // 2))
    kinds = {"whole": False, "streamed": True}
    with tempfile.TemporaryDirectory() as scratch, mock_url(turns) as url:
        folder, calls = Path(scratch), args.steps or TIMED_CALLS
        sizes = {
            kind: conversation_size(folder / f"size-{kind}", url, turns[: args.steps], streams)
            for kind, streams in kinds.items()
        }
        times = {
            kind: call_times(folder / f"time-{kind}", url, turns, streams, calls)
            for kind, streams in kinds.items()
        }
        objects = object_steps(folder / "objects", turns, OBJECTS, args.steps or OBJECT_STEPS)

    rows, targets = [], []
    for kind in kinds:
        size, time = sizes[kind], times[kind]
        share, overhead = size["bytes"] / size["limit"], time["recorded"] / time["plain"] - 1
        milliseconds = (f"{time[name]:.1f} ms" for name in ("plain", "recorded"))
        rows.append([kind, size_text(size["zstd"]), size_text(size["bytes"]), *milliseconds])
        targets += [
            Target(f"{kind}: at most 3 x zstd and 300 B a call", f"{share:.2f} of it", share <= 1),
            Target(f"{kind}: recording adds at most 20%", f"{overhead:.0%}", overhead <= 0.2),
        ]
    extra, ratio = objects["extra_bytes"], objects["call"] / objects["save"]
    targets += [
        Target("SDK objects: at most 2 KB a step beyond content", f"{extra:,.0f} B", extra <= 2000),
        Target("SDK objects: a call takes at most 1.5 x a save", f"{ratio:.2f} x", ratio <= 1.5),
    ]
    headers = ["Replies", "zstd of the conversation", "Store", "A call", "Recorded"]
    results = {"sizes": sizes, "times": times, "objects": objects}
    report("sdks", results, [table(headers, rows)], data=args.data, targets=targets, out=args.out)


if __name__ == "__main__":
    main()
