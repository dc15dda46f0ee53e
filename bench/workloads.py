"""The five workloads. `data` is a directory of public data, or None for generated stand-ins."""

import gzip
import json
import random
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from . import generated

WINDOW_MESSAGES = 100
WORLD_STEPS = 500


class Workload(NamedTuple):
    name: str
    # Yields each step's run name and state. A state is only valid until the next one is taken.
    steps: Callable[[], Iterator[tuple[str, dict]]]
    # What the floor counts, if that is not each run's final state.
    content: list | None = None

    def first(self, count):
        """Cut short, for a quick look. None keeps every step."""
        if count is None:
            return self
        return Workload(self.name, lambda: islice(self.steps(), count))


def transcripts(data, kind, run=0):
    """(name, messages) of every "support" run, or of one "coding" run; 0 is the longest."""
    if data is None:
        return generated.coding(run) if kind == "coding" else generated.support()
    runs = [(line["id"], line["messages"]) for line in _json_lines(data, f"{kind}.jsonl.gz")]
    if kind == "support":
        return runs
    if not 0 <= run < len(runs):
        raise SystemExit(f"there are {len(runs)} coding runs, numbered from 0, so no run {run}")
    return [sorted(runs, key=lambda found: -len(found[1]))[run]]


def coding(data, run=0):
    return _conversations("coding", transcripts(data, "coding", run))


def window(data, run=0):
    [(name, messages)] = transcripts(data, "coding", run)

    def steps():
        for i in range(len(messages)):
            latest = messages[max(1, i + 1 - WINDOW_MESSAGES) : i + 1]
            yield name, {"messages": messages[:1] + latest, "step": i}

    return Workload("window", steps, [{"messages": messages}])


def support(data):
    return _conversations("support", transcripts(data, "support"))


def world(data):
    text = json.dumps(generated.world()) if data is None else _read(data, "world.json.gz")

    def steps():
        tables, chance = json.loads(text), random.Random(1)
        records = [record for table in tables.values() for record in table.values()]
        for i in range(WORLD_STEPS):
            chance.choice(records)["note"] = f"note {i} {chance.random():.4f}"
            yield "world", {"world": tables, "step": i}

    return Workload("world", steps)


def batch(data):
    records = generated.records() if data is None else _json_lines(data, "records.jsonl.gz")

    def steps():
        results = {}
        for i, record in enumerate(records):
            results[f"doc-{i}"] = record
            yield "batch", {"results": results, "cursor": i}

    return Workload("batch", steps)


WORKLOADS = {make.__name__: make for make in (coding, window, support, world, batch)}


def load(name, data, run=0):
    make = WORKLOADS[name]
    return make(data, run) if make in (coding, window) else make(data)


def _conversations(name, runs):
    def steps():
        for run, messages in runs:
            for i in range(len(messages)):
                yield run, {"messages": messages[: i + 1], "step": i}

    return Workload(name, steps)


def _read(data, name):
    try:
        return gzip.decompress((Path(data) / name).read_bytes())
    except OSError as error:
        raise SystemExit(f"cannot read {name} in {data}: {error}") from None


def _json_lines(data, name):
    return [json.loads(line) for line in _read(data, name).split(b"\n") if line]
