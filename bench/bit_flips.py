"""Flips one bit of a store at a time, and reads all of it: `python -m bench.bit_flips`.

Each flip must give the right states or a casstore error. The reads run in a child, so that a crash
inside LMDB, which trusts its own page headers, can be counted apart.
"""

import argparse
import faulthandler
import multiprocessing
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import casstore

RUNS = {"long": 130, "short": 6, "tiny": 1}
OUTCOMES = {0: "right", 10: "casstore error", 11: "WRONG", 12: "MISSED BY VERIFY"}


def state_of(name, step):
    messages = [random.Random(f"{name}{n}").randbytes(40).hex() for n in range(step + 1)]
    return {"messages": messages, "step": step, "blob": random.Random(name).randbytes(5000)}


def _read_all(path, expected):
    faulthandler.disable()
    errors = 0
    try:
        with casstore.open(path, create=False) as store:
            for (name, step), state in expected.items():
                try:
                    if store.run(name).restore(step) != state:
                        sys.exit(11)
                except casstore.Error:
                    errors += 1
            if errors and store.verify().ok:
                sys.exit(12)
    except casstore.Error:
        errors += 1
    sys.exit(10 if errors else 0)


def flip_bits(folder, *, flips, seed, within=None):
    """`within` limits the flips to the first so many bytes of each page."""
    path = folder / "store"
    with casstore.open(path) as store:
        for step in range(max(RUNS.values())):
            for name, steps in RUNS.items():
                if step < steps:
                    store.run(name).save(state_of(name, step))
    expected = {(name, None): state_of(name, steps - 1) for name, steps in RUNS.items()}
    expected |= {(n, s): state_of(n, s) for n, steps in RUNS.items() for s in range(0, steps, 5)}
    sound = (path / "data.mdb").read_bytes()
    source, outcomes = random.Random(seed), Counter()
    for _ in range(flips):
        data = bytearray(sound)
        at = source.randrange(len(data))
        if within:
            at = at // 4096 * 4096 + at % within
        data[at] ^= 1 << source.randrange(8)
        (path / "data.mdb").write_bytes(data)
        child = multiprocessing.get_context("fork").Process(target=_read_all, args=(path, expected))
        child.start()
        child.join(60)
        if child.exitcode is None:
            child.kill()
            outcomes["HANG"] += 1
        elif child.exitcode < 0:
            outcomes["crash inside LMDB"] += 1
        else:
            outcomes[OUTCOMES.get(child.exitcode, "ANOTHER EXCEPTION")] += 1
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flips", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    failed = False
    for where, within in (("anywhere", None), ("in page headers", 160)):
        with tempfile.TemporaryDirectory() as folder:
            outcomes = flip_bits(
                Path(folder), flips=arguments.flips, seed=arguments.seed, within=within
            )
        print(f"{where}: {dict(outcomes)}")
        failed |= any(outcome.isupper() for outcome in outcomes)
    sys.exit(failed)


if __name__ == "__main__":
    main()
