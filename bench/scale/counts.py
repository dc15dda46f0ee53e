"""Many steps, and many runs. Each is timed in turn with a small store, so that noise hits both."""

import random
from collections import defaultdict
from functools import partial
from statistics import median

import casstore

from .. import workloads
from ..measure import Target, in_turn, latency, timed
from .probes import PeakMemory, within

COUNT = 100_000
SAMPLES = 1000
WINDOW_MESSAGES = 20
LISTING_BYTES = 64 << 20


def long_run(scratch, args):
    count = args.steps or COUNT
    samples = min(SAMPLES, count)
    messages = [m for _, run in workloads.transcripts(args.data, "support") for m in run]

    def state(step):
        at = step % len(messages)
        return {"messages": messages[at : at + WINDOW_MESSAGES], "step": step}

    saves, restores = defaultdict(list), defaultdict(list)
    with casstore.open(scratch / "early") as young, casstore.open(scratch / "late") as old:
        first = count - samples
        for step in range(first):
            old.run("r").save(state(step))
        sides = [("early", young.run("r"), 0), ("late", old.run("r"), first)]
        for turn in range(samples):
            for name, run, _ in in_turn(turn, sides):
                saves[name].append(timed(run.save, state(first + turn)))
        for turn in range(samples):
            for name, run, start in in_turn(turn, sides):
                restores[name].append(timed(run.restore, start + turn))
        assert old.run("r").restore() == state(count - 1)
    rows = [
        {
            "case": f"steps {start:,} to {start + samples - 1:,}",
            "save": latency(saves[name]),
            "restore": latency(restores[name]),
        }
        for name, _, start in sides
    ]
    return rows, [
        within(f"{verb} a late step against an early one", 1.5, *_medians(times, "late", "early"))
        for verb, times in (("saving", saves), ("restoring", restores))
    ]


def many_runs(scratch, args):
    count = args.steps or COUNT
    [(_, messages), *_] = workloads.transcripts(args.data, "support")
    sizes, chance = {"few": min(count, SAMPLES), "many": count}, random.Random(0)
    for name, runs in sizes.items():
        with PeakMemory() as filling, casstore.open(scratch / name) as store:
            for number in range(runs):
                store.run(f"run-{number}").save({"messages": messages[1:3], "run": number})

    times = defaultdict(partial(defaultdict, list))
    for turn in range(min(count, SAMPLES)):
        for name, runs in in_turn(turn, sizes.items()):
            times["open"][name].append(timed(_open_and_close, scratch / name))
            with casstore.open(scratch / name) as store:
                run = store.run(f"run-{chance.randrange(runs)}")
                times["restore"][name].append(timed(run.restore, 0))
                times["save"][name].append(timed(run.save, {"messages": messages[1:4]}))
    with PeakMemory() as listing, casstore.open(scratch / "many") as store:
        listed = timed(lambda: sum(1 for _ in store.runs()))
        first = [timed(next, store.runs()) for _ in range(20)]

    rows = [
        {"case": f"{verb}, among {runs:,} runs", "time": latency(times[verb][name])}
        for verb in times
        for name, runs in sizes.items()
    ]
    rows.append({"case": "list the first", "time": latency(first)})
    rows.append({"case": "list all", "time": latency([listed])})
    targets = [
        within(f"{verb} among many runs against few", 1.5, *_medians(times[verb], "many", "few"))
        for verb in times
    ]
    for verb, peak, limit in (("writing", filling, 256 << 20), ("listing", listing, LISTING_BYTES)):
        claim = f"memory for {verb} {count:,} runs: under {limit >> 20} MiB"
        targets.append(Target(claim, f"{peak.extra >> 20} MiB", peak.extra < limit))
    return rows, targets


def _open_and_close(path):
    casstore.open(path).close()


def _medians(times, *names):
    return [median(times[name]) for name in names]
