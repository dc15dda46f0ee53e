"""SIGKILLs writers and gc at random, and checks each acknowledged step: `python -m bench.soak`.

Four writers share three runs, and one of them also forks and deletes. Two more save and append from
several threads or tasks, whose writes share commits. Two run the jobs of `recorder_soak`, with
calls and effects. Two collectors thin two runs and sweep. A writer notes each step outside the
store once its call has returned.
"""

import argparse
import asyncio
import contextlib
import gc
import itertools
import multiprocessing
import operator
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import astuple, dataclass, field
from pathlib import Path

import casstore

from . import recorder_soak

WRITERS = ("kept-1", "kept-1", "kept-2", "thinned")
LISTS = ("list", "thinned-list")  # each step of these appends one item
CALLERS = (*LISTS, *LISTS, "kept-1", "thinned")  # the runs of one process's threads or tasks
JOB_WORKERS = (1, 8)
KEEP_EVERY = 5
WINDOW = 30
KILLS_A_STORE = 125  # gc copies the whole store, so it would rarely finish in a large one
# The odds that a chosen process is killed. Most are spared while they start, or none would get as
# far as writing on a busy machine; and so are collectors until they sweep.
ODDS_AT_START, ODDS_BEFORE_SWEEP = 0.05, 0.2


@dataclass
class Outcome:
    kills: int = 0
    kills_of_gc: int = 0
    kills_of_jobs: int = 0
    early_kills: int = 0
    finished_gcs: int = 0
    acknowledged: int = 0
    of_them_appends: int = 0
    jobs: int = 0
    repeated_calls: int = 0
    reconciled: int = 0
    problems: list[str] = field(default_factory=list)


def state_of(seed):
    """Neighbouring seeds share most of their content, and far ones share their blobs."""
    messages = [random.Random(n).randbytes(300).hex() for n in range(seed, seed + WINDOW)]
    return {
        "seed": seed,
        "messages": messages,
        "blob": random.Random(seed // 8 % 50).randbytes(40_000),
    }


def item_of(seed):
    return [seed, random.Random(seed).randbytes(100).hex()]


def _note(journal, line):
    with journal.open("ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def _note_step(journal, name, snapshot, seed):
    _note(journal, f"step {name} {snapshot.step} {snapshot.id} {seed}")


def _write(location, journal, name, seed):
    with casstore.open(location) as store:
        while True:
            seed += 1
            snapshot = store.run(name).save(state_of(seed))
            _note_step(journal, name, snapshot, seed)
            if name == "kept-2" and seed % 10 == 0:
                with contextlib.suppress(casstore.NotFound):
                    store.delete("scratch")
                fork = store.run("thinned" if seed % 20 else name)
                with contextlib.suppress(casstore.NotFound, casstore.AlreadyExists):
                    restored = fork.fork("scratch").restore()
                    assert restored == state_of(restored["seed"])
            time.sleep(0.005)


def _write_in_threads(location, journal, seeds):
    def write(run):
        for seed in seeds:
            if run.name in LISTS:
                snapshot = run.update(append={"items": [item_of(seed)]})
            else:
                snapshot = run.save(state_of(seed))
            _note_step(journal, run.name, snapshot, seed)
            time.sleep(0.005)

    store, pool = casstore.open(location), ThreadPoolExecutor(len(CALLERS))
    callers = [pool.submit(write, store.run(name)) for name in CALLERS]
    for failed in wait(callers, return_when=FIRST_EXCEPTION).done:
        traceback.print_exception(failed.exception())
    os._exit(1)  # a normal exit would wait for the other threads


def _write_in_tasks(location, journal, seeds):
    async def write(run):
        for seed in seeds:
            if run.name in LISTS:
                snapshot = await run.aupdate(append={"items": [item_of(seed)]})
            else:
                snapshot = await run.asave(state_of(seed))
            _note_step(journal, run.name, snapshot, seed)
            await asyncio.sleep(0.005)

    async def write_all():
        with casstore.open(location) as store:
            await asyncio.gather(*(write(store.run(name)) for name in CALLERS))

    asyncio.run(write_all())


def _collect(location, journal):
    with casstore.open(location) as store:
        while True:
            store.gc(keep_last=3, keep_every=KEEP_EVERY, run="thinned*")
            _note(journal, "gc")


def _run_jobs(location, journal, workers):
    for number in itertools.count(max(0, len(_job_journals(journal, workers)) - 1)):
        _finish_job(location, journal.with_name(f"job-{workers}-{number}"), workers)


def _finish_job(location, job_journal, workers):
    while True:
        # A server takes a moment to notice that the last holder is dead.
        with contextlib.suppress(casstore.RunLocked):
            return recorder_soak.job(location, job_journal.name, job_journal, workers)
        time.sleep(0.01)


def _job_journals(journal, workers):
    return list(journal.parent.glob(f"job-{workers}-*"))


def _work(is_at_work, function, location, *arguments):
    with casstore.open(location):
        is_at_work.value = True
        function(location, *arguments)


def _load_modules(location, folder):
    """casstore imports lazily, and a child that had to do so would be killed before it wrote."""
    recorder_soak.job(location, "undisturbed", folder / "undisturbed", max(JOB_WORKERS))
    with casstore.open(location) as store:
        asyncio.run(store.run("scratch").asave(state_of(0)))
        store.run("scratch").fork("loaded").restore()
        store.gc(idle=0)


class _Child:
    def __init__(self, function, *arguments):
        fork = multiprocessing.get_context("fork")
        self.function = function
        self.is_at_work = fork.RawValue("b", False)
        self._process = fork.Process(target=_work, args=(self.is_at_work, function, *arguments))
        self._process.start()

    def kill(self, outcome):
        self._process.kill()
        self._process.join()
        if (code := self._process.exitcode) != -signal.SIGKILL:
            outcome.problems.append(f"{self.function.__name__} ended by itself, with code {code}")


def soak(location, folder, *, kills, seed):
    source, outcome, journal = random.Random(seed), Outcome(), folder / "journal"
    journal.touch()
    _load_modules(location, folder)
    first_seeds = itertools.count(0, 10**6)  # far apart, so that no item is appended twice
    roles = [
        *((_write, name) for name in WRITERS),
        *((_run_jobs, workers) for workers in JOB_WORKERS),
        *[(_write_in_threads,), (_write_in_tasks,), (_collect,), (_collect,)],
    ]

    def launch(function, *arguments):
        if function is _write:
            arguments += (source.randrange(10**6),)
        elif function in (_write_in_threads, _write_in_tasks):
            arguments += (itertools.count(next(first_seeds)),)
        return _Child(function, location, journal, *arguments)

    children = [launch(*role) for role in roles]
    try:
        while outcome.kills < kills:
            time.sleep(source.uniform(0, 0.03))
            slot = source.randrange(len(children))
            child = children[slot]
            is_early = not child.is_at_work.value
            is_gc = child.function is _collect
            in_sweep = is_gc and os.path.exists(os.path.join(location, "data.new"))
            odds = ODDS_AT_START if is_early else ODDS_BEFORE_SWEEP if is_gc and not in_sweep else 1
            if source.random() > odds:
                continue
            child.kill(outcome)
            children[slot] = launch(*roles[slot])
            outcome.kills += 1
            outcome.early_kills += is_early
            outcome.kills_of_gc += is_gc
            outcome.kills_of_jobs += child.function is _run_jobs
    finally:
        for child in children:
            child.kill(outcome)
    with casstore.open(location) as store:
        outcome.problems += map(str, store.verify().damage)
        _check(store, journal.read_text().splitlines(), outcome)
        _check_jobs(store, location, journal, outcome)
    return outcome


def _check_jobs(store, location, journal, outcome):
    for workers in JOB_WORKERS:
        for job_journal in _job_journals(journal, workers):
            _finish_job(location, job_journal, workers)
            recorder_soak.check_journal(job_journal.read_text().splitlines(), workers, outcome)
            if store.run(job_journal.name).restore() != recorder_soak.RESULT:
                outcome.problems.append(f"{job_journal.name} has a wrong result")
            outcome.jobs += 1


def _check(store, lines, outcome):
    store.gc()
    outcome.problems += map(str, store.verify().damage)
    ids = {name: {s.step: s.id for s in store.run(name).history()} for name in WRITERS + LISTS}
    lists = {name: store.run(name).restore()["items"] if ids[name] else [] for name in LISTS}
    for name, items in lists.items():
        if len({seed for seed, _ in items}) != max(ids[name], default=-1) + 1:
            outcome.problems.append(f"{name} does not have one distinct item for each step")
    for line in lines:
        if line == "gc":
            outcome.finished_gcs += 1
            continue
        _, name, step, step_id, seed = line.split()
        step = int(step)
        outcome.acknowledged += 1
        if name in LISTS:
            outcome.of_them_appends += 1
            expected = {"items": lists[name][: step + 1]}
            if expected["items"][step:] != [item_of(int(seed))]:
                outcome.problems.append(f"the item of step {step} of {name} is lost or changed")
        else:
            expected = state_of(int(seed))
        is_thinned = name.startswith("thinned")
        if step not in ids[name] and is_thinned and step % KEEP_EVERY and step < max(ids[name]) - 2:
            continue
        if ids[name].get(step) != step_id or store.run(name).restore(step) != expected:
            outcome.problems.append(f"step {step} of {name} is lost or changed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first store")
    parser.add_argument("--postgres", action="store_true", help="on a throwaway server")
    arguments = parser.parse_args()
    total = Outcome()
    with contextlib.ExitStack() as stack:
        if arguments.postgres:
            from tests.support.postgres import Server

            server = stack.enter_context(Server())
        for seed, done in enumerate(range(0, arguments.kills, KILLS_A_STORE), arguments.seed):
            gc.freeze()  # a child's collector would copy every page that it inherited
            with tempfile.TemporaryDirectory() as folder:
                location = server.new_url() if arguments.postgres else Path(folder, "store")
                kills = min(KILLS_A_STORE, arguments.kills - done)
                outcome = soak(location, Path(folder), kills=kills, seed=seed)
            total = Outcome(*map(operator.add, astuple(total), astuple(outcome)))
            print(f"after seed {seed}: {total}", flush=True)
    sys.exit(bool(total.problems))


if __name__ == "__main__":
    main()
