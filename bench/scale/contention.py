"""Saves that compete with other writers, in threads or in processes."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import casstore

from .. import workloads
from ..measure import latency, timed

WRITERS = 8
STEPS = 200


def _messages(args):
    [(_, messages)] = workloads.transcripts(args.data, "coding", args.run)
    return messages


def _save_steps(run, messages):
    return [timed(run.save, {"messages": messages[: i + 1]}) for i in range(len(messages))]


def _write(path, messages, name):
    with casstore.open(path) as store:
        return _save_steps(store.run(name), messages)


def writers(scratch, args):
    messages, rows = _messages(args)[: args.steps or STEPS], []
    processes = partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("fork"))
    own, shared = [f"run {number}" for number in range(WRITERS)], ["shared"] * WRITERS
    for case, pool_of, names in (
        ("1 thread", ThreadPoolExecutor, own[:1]),
        ("8 threads, a run each", ThreadPoolExecutor, own),
        ("8 threads, one run", ThreadPoolExecutor, shared),
        ("8 processes, a run each", processes, own),
        ("8 processes, one run", processes, shared),
    ):
        path = scratch / case
        with casstore.open(path) as store, pool_of(len(names)) as pool:
            if pool_of is processes:
                work = partial(_write, path, messages)
            else:
                work = lambda name: _save_steps(store.run(name), messages)  # noqa: E731
            start = time.perf_counter()
            saves = [seconds for each in pool.map(work, names) for seconds in each]
            rate = round(len(saves) / (time.perf_counter() - start))
            assert store.stats().steps == len(saves)
        rows.append({"case": case, "saves a second": rate, "save": latency(saves)})
    return rows, []
