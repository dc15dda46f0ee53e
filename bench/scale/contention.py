"""Saves that compete with other writers, with a busy thread, or with loading the library."""

import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import casstore

from .. import workloads
from ..measure import latency, timed

WRITERS = 8
STEPS = 200
PROCESSES = 20

_FRESH_PROCESS = """
import sys, time
times = [time.perf_counter()]
import casstore
times.append(time.perf_counter())
run = casstore.open(sys.argv[1]).run("r")
times.append(time.perf_counter())
state = run.restore()
times.append(time.perf_counter())
run.save({"messages": [*state["messages"], "one more"]})
times.append(time.perf_counter())
print(*(after - before for before, after in zip(times, times[1:])))
"""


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


def busy_thread(scratch, args):
    messages, done = _messages(args)[: args.steps or STEPS], threading.Event()

    def spin():
        while not done.is_set():
            pass

    def measure(case):
        with casstore.open(scratch / case) as store:
            run = store.run("r")
            saves = _save_steps(run, messages)
            restores = [timed(run.restore, step) for step in range(0, len(saves), 10)]
        return {"case": case, "save": latency(saves), "restore": latency(restores)}

    alone = measure("alone")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(spin)
        try:
            return [alone, measure("beside a busy Python thread")], []
        finally:
            done.set()


def first_save(scratch, args):
    _write(scratch, _messages(args)[: args.steps], "r")
    command = [sys.executable, "-c", _FRESH_PROCESS, scratch]
    runs = [subprocess.check_output(command).split() for _ in range(args.steps or PROCESSES)]
    stages = zip(("import", "open", "restore", "save"), zip(*runs, strict=True), strict=True)
    return [
        {"case": stage, "time": latency(list(map(float, times)))} for stage, times in stages
    ], []
