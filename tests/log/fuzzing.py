"""What the fuzz tests share. `python -m bench.fuzz` runs them at length."""

import faulthandler
import json
import mmap
import os
import random
import resource
import signal
import sys
import tempfile
import traceback
from contextlib import suppress

import ormsgpack

import casstore
from casstore._values.tree import Tagged, read_tree

_PACKAGE = os.path.dirname(casstore.__file__)
_SPARE_BYTES = 512 << 20
_CPU_SECONDS_A_CASE = 10
_SECONDS_A_CASE = 120  # for one that waits; a busy machine must not trip it

ODD_VALUES = [
    *(None, True, 0, 1, -1, 2, 255, 1 << 20, (1 << 31) - 9, 1 << 32, 1 << 62, (1 << 64) - 1),
    *(-(1 << 63), 1.5, float("nan"), "", "text", b"", b"\xff", bytes(16), [], [[]], {}, {"a": 1}),
]
_ODD_TEXTS = ["", *"09-.:/,([*é\0", "..", "9" * 12, "e999999999", "x" * 300]
_CONTAINERS = {bytes([first]) for first in (*range(0x80, 0xA0), *range(0xDC, 0xE0))}


def limit_address_space(spare):
    with open("/proc/self/statm") as statm:
        used = int(statm.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))


def fuzz(case, count):
    found = failures(case, range(count))
    assert not found, "\n".join(f"seed {seed}: {text}" for seed, text in found.values())


def failures(case, seeds):
    """Run `case` with each seed, in a child that a hang or a huge allocation brings down.

    Returns the first seed and traceback of each kind of failure.
    """
    current = memoryview(mmap.mmap(-1, 8)).cast("q")
    with tempfile.TemporaryFile("a+", buffering=1) as log:
        while seeds:
            if not (pid := os.fork()):
                _run_cases(case, seeds, current, log)
            if not (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])):
                break
            ending = signal.Signals(-code).name if code < 0 else f"exit {code}"
            print(json.dumps([f"{ending} at {current[0]}", current[0], ending]), file=log)
            seeds = range(current[0] + 1, seeds.stop)
        log.seek(0)
        return {kind: (seed, text) for kind, seed, text in map(json.loads, reversed(list(log)))}


def _run_cases(case, seeds, current, log):
    try:
        limit_address_space(_SPARE_BYTES)
        for number in (signal.SIGPROF, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
            faulthandler.register(number, sys.__stderr__, chain=True)  # says where it hung
        for seed in seeds:
            current[0] = seed
            signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_A_CASE)
            signal.alarm(_SECONDS_A_CASE)
            try:
                case(random.Random(seed))
            except BaseException as error:
                frames = traceback.extract_tb(error.__traceback__)
                ours = [f for f in frames if f.filename.startswith(_PACKAGE)] or frames
                kind = f"{type(error).__name__} at {ours[-1].filename}:{ours[-1].lineno}"
                print(json.dumps([kind, seed, traceback.format_exc()[-4000:]]), file=log)
        os._exit(0)
    finally:
        os._exit(1)


def packed(tree):
    """Without the encoder, which expects sound nodes."""
    return ormsgpack.packb(_as_extensions(tree), option=ormsgpack.OPT_NON_STR_KEYS)


def _as_extensions(tree):
    if type(tree) is Tagged:
        tag, payload = tree
        data = payload if type(payload) is bytes else packed(payload)
        return ormsgpack.Ext(tag % 128 if isinstance(tag, int) else 0, data)
    if type(tree) is dict:
        return {key: _as_extensions(value) for key, value in tree.items()}
    return list(map(_as_extensions, tree)) if type(tree) is list else tree


def mutated(chance, value, odd=ODD_VALUES):
    """A copy with one change somewhere inside."""
    if isinstance(value, list | tuple) and value and chance.random() < 0.9:
        items, at = list(value), chance.randrange(len(value))
        if (roll := chance.random()) < 0.12:
            items[at : at + 1] = [] if roll < 0.06 else [items[at], chance.choice(items)]
        else:
            items[at] = mutated(chance, items[at], odd)
        return value._make(items) if hasattr(value, "_make") and roll >= 0.12 else items
    if type(value) is dict and value and chance.random() < 0.9:
        key = chance.choice(list(value))
        rest = {other: item for other, item in value.items() if other != key}
        if (roll := chance.random()) < 0.2:
            return rest if roll < 0.15 else {**rest, chance.choice(["", "x", 0, b"x"]): value[key]}
        return {**value, key: mutated(chance, value[key], odd)}
    if type(value) is str and value and chance.random() < 0.5:
        at = chance.randrange(len(value))
        return value[:at] + chance.choice(_ODD_TEXTS) + value[at + chance.choice([0, 1, 99]) :]
    if type(value) is bytes and value[:1] in _CONTAINERS and chance.random() < 0.7:
        with suppress(casstore.Corrupt):  # it may hold msgpack, as a listing or a contract does
            return packed(mutated(chance, read_tree(value), odd))
    if type(value) is bytes and value and chance.random() < 0.7:
        at = chance.randrange(min(len(value), chance.choice([40, 1 << 30])))
        return value[:at] + chance.randbytes(chance.randrange(3)) + value[at + 1 :]
    if type(value) is int and abs(value) < 1 << 62 and chance.random() < 0.6:
        return value + chance.choice([-1, 1, 16, -16, 1 << 32, -(1 << 32)])
    return chance.choice(odd)
