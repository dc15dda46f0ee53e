"""SIGKILLs writers and gc at random, and checks each acknowledged step: `python -m bench.soak`.

Four writers share three runs, and one of them also forks and deletes. Two more save and append from
several threads or tasks, whose writes share commits. Two collectors thin two runs and sweep. A
writer notes each step outside the store once its call has returned.
"""

import argparse
import asyncio
import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

import casstore

WRITERS = ("kept-1", "kept-1", "kept-2", "thinned")
LISTS = ("list", "thinned-list")  # each step of these appends one item
CALLERS = (*LISTS, *LISTS, "kept-1", "thinned")  # the runs of one process's threads or tasks
KEEP_EVERY = 5
WINDOW = 30


@dataclass
class Outcome:
    kills: int = 0
    kills_of_gc: int = 0
    finished_gcs: int = 0
    acknowledged: int = 0
    of_them_appends: int = 0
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


def _load_modules(location):
    """casstore imports lazily, and a child that had to do so would be killed before it wrote."""
    with casstore.open(location) as store:
        asyncio.run(store.run("scratch").asave(state_of(0)))
        store.run("scratch").fork("loaded").restore()
        store.gc(idle=0)


def soak(location, folder, *, kills, seed):
    source, outcome, journal = random.Random(seed), Outcome(), folder / "journal"
    journal.touch()
    _load_modules(location)
    fork = multiprocessing.get_context("fork")

    groups = _write_in_threads, _write_in_tasks
    first_gc = len(WRITERS) + len(groups)
    first_seeds = itertools.count(0, 10**6)  # far apart, so that no item is appended twice

    def launch(slot):
        if slot < len(WRITERS):
            arguments = location, journal, WRITERS[slot], source.randrange(10**6)
            child = fork.Process(target=_write, args=arguments)
        elif slot < first_gc:
            seeds = itertools.count(next(first_seeds))
            child = fork.Process(
                target=groups[slot - len(WRITERS)], args=(location, journal, seeds)
            )
        else:
            child = fork.Process(target=_collect, args=(location, journal))
        child.start()
        return child

    def stop(child):
        child.kill()
        child.join()
        if child.exitcode != -signal.SIGKILL:
            outcome.problems.append(f"a process ended by itself, with code {child.exitcode}")

    children = [launch(slot) for slot in range(first_gc + 2)]
    try:
        while outcome.kills < kills:
            time.sleep(source.uniform(0, 0.12))
            slot = source.randrange(len(children))
            stop(children[slot])
            children[slot] = launch(slot)
            outcome.kills += 1
            outcome.kills_of_gc += slot >= first_gc
    finally:
        for child in children:
            stop(child)
    with casstore.open(location) as store:
        _check(store, journal.read_text().splitlines(), outcome)
    return outcome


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
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5, help="stores to spread the kills over")
    parser.add_argument("--postgres", action="store_true", help="on a throwaway server")
    arguments = parser.parse_args()
    failed = False
    with contextlib.ExitStack() as stack:
        if arguments.postgres:
            from tests.support.postgres import Server

            server = stack.enter_context(Server())
        for seed in range(arguments.rounds):
            with tempfile.TemporaryDirectory() as folder:
                location = server.new_url() if arguments.postgres else Path(folder, "store")
                kills = -(-arguments.kills // arguments.rounds)
                outcome = soak(location, Path(folder), kills=kills, seed=seed)
            print(outcome, flush=True)
            failed |= bool(outcome.problems)
    sys.exit(failed)


if __name__ == "__main__":
    main()
