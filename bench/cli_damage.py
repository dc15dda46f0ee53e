"""Damages LMDB's page headers, and runs verbs that read and write: `python -m bench.cli_damage`.

Each must end by itself, under a cap on memory, and name the salvage command if it finds damage.
"""

import argparse
import io
import json
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
from collections import Counter
from contextlib import chdir, redirect_stdout
from pathlib import Path

import casstore
from casstore._cli import main as command_line

PAGE_BYTES = 4096
PATIENCE_SECONDS = 30
SPARE_MEMORY_BYTES = 1 << 30
VERBS = [
    ["runs"],
    ["stats"],
    ["log", "long"],
    ["restore", "long"],
    ["verify"],
    ["audit"],
    ["export", "export"],
    ["copy", "copy"],
    ["save", "long", "state.json"],
    ["fork", "long", "fork"],
    ["rm", "long"],
    ["gc", "--keep-last", "2"],
]


def make_store(path):
    source = random.Random(0)
    with casstore.open(path) as store:
        for step in range(110):
            store.run("long").save({"step": step, "text": source.randbytes(40).hex()})
        for number in range(30):
            store.run(f"short-{number}").save({"blob": source.randbytes(number * 300)})
    return (path / "data.mdb").read_bytes()


def damaged(sound, source):
    """One bit is flipped in a page's header, its list of nodes, or a node's header."""
    data = bytearray(sound)
    while True:
        page = source.randrange(len(data) // PAGE_BYTES) * PAGE_BYTES
        flags, lower = (int.from_bytes(data[page + at :][:2], "little") for at in (10, 12))
        if flags in (1, 2) and 16 < lower < PAGE_BYTES:  # a branch or a leaf
            break
    pointer = source.randrange(16, lower, 2)
    node = int.from_bytes(data[page + pointer :][:2], "little")
    at = source.choice([source.randrange(16), pointer + source.randrange(2)] * 2 + [node] * 3)
    data[page + at + (source.randrange(8) if at == node else 0)] ^= 1 << source.randrange(8)
    return data


def run_verb(folder, verb):
    """In a forked child. Returns its exit code, negative for a signal, and what it printed."""
    if (pid := os.fork()) == 0:
        try:
            os.chdir(folder)
            sys.stdout = sys.stderr = open("output", "w", buffering=1)  # noqa: SIM115
            os.dup2(sys.stdout.fileno(), 2)
            mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_MEMORY_BYTES,) * 2)
            resource.setrlimit(resource.RLIMIT_FSIZE, (SPARE_MEMORY_BYTES,) * 2)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE_SECONDS)
            os._exit(command_line([*verb, "--store", "store"]))
        finally:
            os._exit(99)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return code, (folder / "output").read_text(errors="replace")


def outcome_of(code, output):
    """In capitals if it is a failure."""
    if code < 0:
        return "HANG" if code == -signal.SIGALRM else "KILLED BY A SIGNAL"
    if "casstore: unexpected" in output or code not in (0, 1, 3):
        return "UNEXPECTED ERROR"
    if code == 3 and "casstore copy --salvage" not in output:
        return "NO COMMAND NAMED"
    if "casstore: stopped by SIG" in output:
        return "crash, reported as damage"
    return {0: "done", 1: "refused", 3: "damage reported"}[code]


def soak(folder, *, trials, seed, say=lambda *words: None):
    sound, outcomes = make_store(folder / "store"), Counter()
    (folder / "state.json").write_text(json.dumps({"text": random.Random(1).randbytes(3000).hex()}))
    with chdir(folder), redirect_stdout(io.StringIO()):  # so that no child has anything to import
        for verb in VERBS:
            assert command_line([*verb, "--store", "store"]) == 0
    for trial in range(trials):
        source = random.Random(f"{seed} {trial}")
        (folder / "store" / "data.mdb").write_bytes(damaged(sound, source))
        shutil.rmtree(folder / "copy", ignore_errors=True)
        verb = source.choice(VERBS)
        code, output = run_verb(folder, verb)
        outcomes[outcome := outcome_of(code, output)] += 1
        if outcome.isupper():
            say(trial, verb[0], outcome, code, output[-200:].strip())
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcomes = soak(Path(folder), trials=arguments.trials, seed=arguments.seed, say=print)
    print(dict(outcomes))
    sys.exit(any(outcome.isupper() for outcome in outcomes))


if __name__ == "__main__":
    main()
