"""Many callers at once, appends to a long list, and the import: `python -m bench.concurrency`.

Each measurement runs in a fresh process, so that it can use another checkout's casstore or a
slower disk. Python's collector stays on.
"""

import asyncio
import inspect
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median

import casstore

from .measure import Target, in_turn, latency, options, report, table, timed
from .workloads import transcripts

ROUNDS = 5
STEPS = 200
SAVES = 1280
APPENDS = 2000
ITEM_BYTES = 1000
LIST_BYTES = {"100 KB": 100_000, "100 MB": 100_000_000}
THREADS, TASKS = 8, 64

_THIS_CHECKOUT = Path(casstore.__file__).parent.parent
_WORKER = """
import json, sys
sys.path.insert(0, sys.argv[1])
import casstore
sys.path[0] = sys.argv[2]
from bench import concurrency
print(json.dumps(getattr(concurrency, sys.argv[3])(*json.loads(sys.argv[4]))))
"""
_IMPORT = """
import sys, time
sys.path.insert(0, sys.argv[1])
start = time.perf_counter()
import casstore
print(time.perf_counter() - start)
casstore.open(sys.argv[2]).run("r").save({"step": 1})
print(time.perf_counter() - start)
"""
# An LMDB commit flushes twice: the pages with fdatasync, and the meta page through an O_DSYNC
# descriptor. Only the first is slowed, so a commit gains 1 ms.
_SLOW_FLUSH = """
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int fd) { usleep(1000); return syscall(SYS_fsync, fd); }
int fdatasync(int fd) { usleep(1000); return syscall(SYS_fdatasync, fd); }
"""


def _start(work, *arguments, checkout=_THIS_CHECKOUT, preload=None):
    root = Path(__file__).parent.parent
    encoded = json.dumps(arguments, default=str)
    return subprocess.Popen(
        [sys.executable, "-c", _WORKER, checkout, root, work.__name__, encoded],
        env={**os.environ, "LD_PRELOAD": str(preload)} if preload else None,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _result(process):
    output = process.communicate()[0]
    if process.returncode:
        raise SystemExit(f"a measuring process failed with status {process.returncode}")
    return json.loads(output)


def _messages(data, run, steps):
    [(_, messages)] = transcripts(data, "coding", run)
    return messages[:steps]


def _save_conversation(run, messages):
    states = ({"messages": messages[: n + 1], "step": n} for n in range(len(messages)))
    return [timed(run.save, state) for state in states]


def _ratio(rounds, name, base):
    """The median of each round's own ratio, since the machine's speed drifts."""
    return median(ours / theirs for ours, theirs in zip(rounds[name], rounds[base], strict=True))


def _at_least(claim, ratio, least):
    return Target(f"{claim}: at least {least} x", f"{ratio:.2f} x", ratio >= least)


def _a_third_of_released(claim, rounds):
    if "released" not in rounds:
        return []
    ratio = _ratio(rounds, "this", "released")
    return [Target(f"{claim}: at most a third of the release's", f"{ratio:.2f} x", ratio <= 1 / 3)]


def _checkouts(args):
    return {"this": _THIS_CHECKOUT} | ({"released": args.released} if args.released else {})


def _rounds(args):
    return range(min(ROUNDS, args.steps or ROUNDS))


def restore_rate(folder, name, seconds):
    with casstore.open(folder) as store:
        run = store.run(name)
        steps = [snapshot.step for snapshot in run.history()]
        print("ready", flush=True)
        input()
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            run.restore(steps[count * 37 % len(steps)])
            count += 1
    return count / elapsed


def _restore_rate_of(processes, *arguments):
    with ExitStack() as stack:
        readers = [stack.enter_context(_start(restore_rate, *arguments)) for _ in range(processes)]
        for reader in readers:
            reader.stdout.readline()
        for reader in readers:
            print(file=reader.stdin, flush=True)
        return sum(map(_result, readers))


def readers(scratch, args):
    steps = args.steps or STEPS
    with casstore.open(scratch) as store:
        _save_conversation(store.run("coding"), _messages(args.data, args.run, steps))
        for n in range(steps):
            store.run("small").save({"cursor": n})
    results, rows, targets = {}, [], []
    for name in ("coding", "small"):
        rates = results[name] = {1: [], 2: []}
        for turn in _rounds(args):
            for processes in in_turn(turn, rates):
                rates[processes].append(_restore_rate_of(processes, scratch, name, steps / STEPS))
        rows.append([name, *(f"{median(each):,.0f}" for each in rates.values())])
        claim = f"{name} restores a second from 2 processes, over one"
        targets.append(_at_least(claim, _ratio(rates, 2, 1), 1.7))
    return results, table(["Restores a second", "1 process", "2 processes"], rows), targets


def saves_beside_a_busy_thread(folder, data, run, steps):
    """On one core a thread seldom takes the GIL during a brief call, so each gets its own."""
    messages, done = _messages(data, run, steps), threading.Event()
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

    def pin(index):
        if cores:
            os.sched_setaffinity(0, {cores[index]})

    def spin():
        pin(-1)
        while not done.is_set():
            pass

    with casstore.open(folder) as store, ThreadPoolExecutor(1) as pool:
        pin(0)
        alone = _save_conversation(store.run("alone"), messages)
        store.delete("alone")
        store.gc()  # or the next run would find its chunks stored
        pool.submit(spin)
        try:
            return alone, _save_conversation(store.run("beside"), messages)
        finally:
            done.set()


def busy_thread(scratch, args):
    checkouts = _checkouts(args)
    alone, beside, medians = ({name: [] for name in checkouts} for _ in range(3))
    for turn in _rounds(args):
        for name in in_turn(turn, checkouts):
            arguments = scratch / f"{name}-{turn}", args.data, args.run, args.steps or STEPS
            process = _start(saves_beside_a_busy_thread, *arguments, checkout=checkouts[name])
            quiet, busy = _result(process)
            alone[name] += quiet
            beside[name] += busy
            medians[name].append(median(busy))
    results = {n: {"alone": latency(alone[n]), "beside": latency(beside[n])} for n in checkouts}
    rows = [
        [name, *(f"{t['median_ms']:.2f} / {t['p99_ms']:.2f}" for t in result.values())]
        for name, result in results.items()
    ]
    headers = ["Save ms, median / p99", "Alone", "Beside a busy thread, on another core"]
    return (
        results,
        table(headers, rows),
        _a_third_of_released("a save beside a busy thread", medians),
    )


def imports(scratch, args):
    """Both checkouts get compiled files, as an installed package has, in a first, untimed run."""
    checkouts = _checkouts(args)
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(scratch), "PYTHONDONTWRITEBYTECODE": ""}

    def once(name):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            command = [sys.executable, "-c", _IMPORT, checkouts[name], folder]
            return map(float, subprocess.check_output(command, env=environment).split())

    for name in checkouts:
        once(name)
    imported, saved = ({name: [] for name in checkouts} for _ in range(2))
    for turn in range(3 * len(_rounds(args))):
        for name in in_turn(turn, checkouts):
            to_import, to_save = once(name)
            imported[name].append(to_import)
            saved[name].append(to_save)
    results = {n: {"import": latency(imported[n]), "save": latency(saved[n])} for n in checkouts}
    rows = [
        [name, *(f"{times['median_ms']:.0f}" for times in result.values())]
        for name, result in results.items()
    ]
    headers = ["Median ms", "`import casstore`", "Import, open and first save"]
    return results, table(headers, rows), _a_third_of_released("`import casstore`", imported)


def _states(name, count):
    return ({"cursor": n, "note": f"{name} has reached item {n}"} for n in range(count))


def _from_threads(runs, count):
    def work(run):
        for state in _states(run.name, count):
            run.save(state)

    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(work, runs))


def _from_tasks(runs, count):
    async def work(run):
        for state in _states(run.name, count):
            await run.asave(state)

    async def together():
        await asyncio.gather(*map(work, runs))

    asyncio.run(together())


_ONE_CALLER = "1 caller"
_CALLERS = {
    _ONE_CALLER: (_from_threads, 1),
    f"{THREADS} threads": (_from_threads, THREADS),
    f"{TASKS} tasks": (_from_tasks, TASKS),
}


def save_rates(folder, turn, saves):
    rates = {}
    for name in in_turn(turn, _CALLERS):
        drive, callers = _CALLERS[name]
        count = max(1, saves // callers)
        with casstore.open(Path(folder, name)) as store:
            runs = [store.run(f"run-{n}") for n in range(callers)]
            drive(runs, 1)  # creating a run is not what is measured
            rates[name] = callers * count / timed(drive, runs, count)
            assert store.stats().steps == callers * (count + 1)
    return rates


def _slow_flush_library(scratch):
    compiler = shutil.which("cc")
    if sys.platform != "linux" or compiler is None:
        return None
    library = scratch / "slow_flush.so"
    command = [compiler, "-shared", "-fPIC", "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=_SLOW_FLUSH, text=True, check=True)
    return library


def writers(scratch, args):
    disks = {"this disk": (None, 1)}
    if library := _slow_flush_library(scratch):
        disks["slow disk"] = library, 4
        note = "The slow disk is this one, with an LD_PRELOAD shim that adds 1 ms to each flush."
    else:
        note = "No slow disk was measured: simulating one needs Linux and a C compiler."
    results, rows, targets = {}, [], []
    for disk, (preload, least) in disks.items():
        rounds = [
            _result(
                _start(save_rates, scratch / disk / str(n), n, args.steps or SAVES, preload=preload)
            )
            for n in _rounds(args)
        ]
        rates = results[disk] = {name: [each[name] for each in rounds] for name in _CALLERS}
        rows.append([disk, *(f"{median(each):,.0f}" for each in rates.values())])
        for name in list(_CALLERS)[1:]:
            claim = f"saves a second from {name} over one caller's, {disk}"
            targets.append(_at_least(claim, _ratio(rates, name, _ONE_CALLER), least))
    return results, f"{table(['Saves a second', *_CALLERS], rows)}\n\n{note}", targets


def append_times(folder, count):
    """The stores are opened afresh, so the mean includes a process's first append."""
    generate = random.Random(0)

    def item():
        return generate.randbytes(ITEM_BYTES // 2).hex()

    for name, size in LIST_BYTES.items():
        length = size // ITEM_BYTES * min(count, APPENDS) // APPENDS  # shorter in a quick look
        with casstore.open(Path(folder, name)) as store:
            store.run("r").save({"items": [item() for _ in range(length)]})
    seconds = {name: [] for name in LIST_BYTES}
    with ExitStack() as stack:
        runs = {n: stack.enter_context(casstore.open(Path(folder, n))).run("r") for n in seconds}
        for turn in range(count):
            last = item()
            for name in in_turn(turn, runs):
                start = time.perf_counter()
                runs[name].update(append={"items": [last]})
                seconds[name].append(time.perf_counter() - start)
        assert all(run.restore()["items"][-1] == last for run in runs.values())
    return seconds


def appends(scratch, args):
    if "append" not in inspect.signature(casstore.Run.update).parameters:
        return {}, "No appends were measured: this casstore has no `update(append=)`.", []
    count = args.steps or APPENDS
    seconds = _result(_start(append_times, scratch, count))
    results = {
        name: {"mean_ms": mean(times) * 1e3, **latency(times), "first_ms": times[0] * 1e3}
        for name, times in seconds.items()
    }
    rows = [[name, *(f"{ms:.2f}" for ms in result.values())] for name, result in results.items()]
    short, long = (result["mean_ms"] for result in results.values())
    claim = f"mean of {count:,} appends to a 100 MB list, over a 100 KB list: at most 2 x"
    target = Target(claim, f"{long / short:.2f} x", long <= 2 * short)
    return results, table(["Append ms", "Mean", "Median", "p99", "First"], rows), [target]


PARTS = {part.__name__: part for part in (readers, busy_thread, imports, writers, appends)}


def main(argv=None):
    parser = options(__doc__)
    parser.add_argument("--released", type=Path, metavar="DIR", help="a checkout to compare with")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    args = parser.parse_args(argv)
    if args.released and not (args.released / "casstore" / "__init__.py").exists():
        parser.error(f"there is no casstore package in {args.released}")
    results, tables, targets = {}, [], []
    for name in args.parts:
        print(f"{name}...", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            results[name], text, found = PARTS[name](Path(scratch), args)
        tables.append(text)
        targets += found
    report("concurrency", results, tables, data=args.data, targets=targets, out=args.out)


if __name__ == "__main__":
    main()
