"""Kills a recorded job at random moments: `python -m bench.recorder_soak`.

Each job must end with the result of an undisturbed one, repeat only calls that were in flight, and
never repeat an effect. Calls and payments are counted in a file outside the store.
"""

import argparse
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import casstore

DOCS = 120
PAY_EVERY = 10
RESULT = {
    "done": [
        [{"doc": doc, "total": doc * 7}, None if doc % PAY_EVERY else f"receipt {doc}"]
        for doc in range(DOCS)
    ]
}


@dataclass
class Outcome:
    kills: int = 0
    jobs: int = 0
    repeated_calls: int = 0
    reconciled: int = 0
    problems: list[str] = field(default_factory=list)


def job(store_path, name, journal_path, workers):
    def note(line):
        with journal_path.open("ab", buffering=0) as journal:
            journal.write(f"{line}\n".encode())

    def find_charge(invoice):
        note(f"reconcile {invoice}")
        if f"charge {invoice}" not in journal_path.read_text().splitlines():
            raise casstore.NotApplied
        return f"receipt {invoice}"

    @casstore.tool
    def extract(doc):
        note(f"call {doc}")
        time.sleep(0.0005)
        return {"doc": doc, "total": doc * 7}

    @casstore.effect(id=lambda invoice: invoice, reconcile=find_charge)
    def pay(invoice):
        time.sleep(0.001)
        note(f"charge {invoice}")
        time.sleep(0.001)
        return f"receipt {invoice}"

    def work(doc):
        result = extract(doc)
        note(f"seen {doc}")
        return [result, pay(doc) if doc % PAY_EVERY == 0 else None]

    note("start")
    with casstore.open(store_path) as store, store.record(name) as run:
        state = run.resume({"done": []})
        while (at := len(state["done"])) < DOCS:
            if workers == 1:
                state["done"].append(work(at))
            else:
                state["done"] += run.map(work, range(at, min(at + 40, DOCS)), workers=workers)
            run.save(state)


def check_journal(lines, workers, outcome):
    seen, called, repeats = set(), set(), 0
    for line in lines:
        kind, _, doc = line.partition(" ")
        if kind == "call":
            if doc in seen:
                outcome.problems.append(f"the finished call {doc} was repeated")
            repeats += doc in called
            called.add(doc)
        elif kind == "seen":
            seen.add(doc)
    counts = Counter(lines)
    if repeats > workers * (counts["start"] - 1):
        outcome.problems.append(f"{repeats} calls were repeated, more than can have been in flight")
    for invoice in range(0, DOCS, PAY_EVERY):
        if (charges := counts[f"charge {invoice}"]) != 1:
            outcome.problems.append(f"invoice {invoice} was charged {charges} times")
    outcome.repeated_calls += repeats
    outcome.reconciled += sum(line.startswith("reconcile") for line in lines)


def kill_at_random(folder, *, workers, kills, seed):
    moments, outcome = random.Random(seed), Outcome()
    location = folder / "store"
    fork = multiprocessing.get_context("fork")
    # casstore imports lazily, and a child that had to do so would be killed before its first call.
    job(location, "undisturbed", folder / "journal-0", workers)
    while outcome.kills < kills:
        outcome.jobs += 1
        name, journal = f"job-{outcome.jobs}", folder / f"journal-{outcome.jobs}"
        exit_code = -signal.SIGKILL
        while exit_code == -signal.SIGKILL:
            child = fork.Process(target=job, args=(location, name, journal, workers))
            child.start()
            child.join(moments.uniform(0.005, 0.1) if outcome.kills < kills else None)
            child.kill()
            child.join()
            exit_code = child.exitcode
            outcome.kills += exit_code == -signal.SIGKILL
        check_journal(journal.read_text().splitlines(), workers, outcome)
        with casstore.open(location) as store:
            if exit_code or store.run(name).restore() != RESULT:
                outcome.problems.append(
                    f"{name} ended with exit code {exit_code}, or a wrong result"
                )
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    failed = False
    for workers in (1, 8):
        with tempfile.TemporaryDirectory() as folder:
            outcome = kill_at_random(
                Path(folder), workers=workers, kills=arguments.kills, seed=arguments.seed
            )
        print(f"{workers} workers: {outcome}")
        failed |= bool(outcome.problems)
    sys.exit(failed)


if __name__ == "__main__":
    main()
