"""SIGKILLs writers and gc at random, and checks each acknowledged step: `python -m bench.soak`.

Four writers share three runs, and one of them also forks and deletes. Two collectors thin one run
and sweep. A writer notes each step outside the store once `save` has returned.
"""

import argparse
import contextlib
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import casstore

WRITERS = ("kept-1", "kept-1", "kept-2", "thinned")
KEEP_EVERY = 5
WINDOW = 30


@dataclass
class Outcome:
    kills: int = 0
    kills_of_gc: int = 0
    finished_gcs: int = 0
    acknowledged: int = 0
    problems: list[str] = field(default_factory=list)


def state_of(seed):
    """Neighbouring seeds share most of their content, and far ones share their blobs."""
    messages = [random.Random(n).randbytes(300).hex() for n in range(seed, seed + WINDOW)]
    return {
        "seed": seed,
        "messages": messages,
        "blob": random.Random(seed // 8 % 50).randbytes(40_000),
    }


def _note(journal, line):
    with journal.open("ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def _write(location, journal, name, seed):
    with casstore.open(location) as store:
        while True:
            seed += 1
            snapshot = store.run(name).save(state_of(seed))
            _note(journal, f"step {name} {snapshot.step} {snapshot.id} {seed}")
            if name == "kept-2" and seed % 10 == 0:
                with contextlib.suppress(casstore.NotFound):
                    store.delete("scratch")
                fork = store.run("thinned" if seed % 20 else name)
                with contextlib.suppress(casstore.NotFound, casstore.AlreadyExists):
                    restored = fork.fork("scratch").restore()
                    assert restored == state_of(restored["seed"])
            time.sleep(0.005)


def _collect(location, journal):
    with casstore.open(location) as store:
        while True:
            store.gc(keep_last=3, keep_every=KEEP_EVERY, run="thinned")
            _note(journal, "gc")


def soak(location, folder, *, kills, seed):
    source, outcome, journal = random.Random(seed), Outcome(), folder / "journal"
    journal.touch()
    fork = multiprocessing.get_context("fork")

    def launch(slot):
        if slot < len(WRITERS):
            arguments = location, journal, WRITERS[slot], source.randrange(10**6)
            child = fork.Process(target=_write, args=arguments)
        else:
            child = fork.Process(target=_collect, args=(location, journal))
        child.start()
        return child

    def stop(child):
        child.kill()
        child.join()
        if child.exitcode != -signal.SIGKILL:
            outcome.problems.append(f"a process ended by itself, with code {child.exitcode}")

    children = [launch(slot) for slot in range(len(WRITERS) + 2)]
    try:
        while outcome.kills < kills:
            time.sleep(source.uniform(0, 0.12))
            slot = source.randrange(len(children))
            stop(children[slot])
            children[slot] = launch(slot)
            outcome.kills += 1
            outcome.kills_of_gc += slot >= len(WRITERS)
    finally:
        for child in children:
            stop(child)
    with casstore.open(location) as store:
        _check(store, journal.read_text().splitlines(), outcome)
    return outcome


def _check(store, lines, outcome):
    store.gc()
    outcome.problems += map(str, store.verify().damage)
    ids = {name: {s.step: s.id for s in store.run(name).history()} for name in WRITERS}
    for line in lines:
        if line == "gc":
            outcome.finished_gcs += 1
            continue
        _, name, step, step_id, seed = line.split()
        step = int(step)
        outcome.acknowledged += 1
        may_be_dropped = name == "thinned" and step % KEEP_EVERY and step < max(ids[name]) - 2
        if step not in ids[name] and may_be_dropped:
            continue
        if ids[name].get(step) != step_id or store.run(name).restore(step) != state_of(int(seed)):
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
