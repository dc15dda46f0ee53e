"""Damages a store, one flipped bit or one truncation at a time: `python -m bench.bit_flips`.

After each, the command line reads the store and salvages it, in forked children. No value may be
wrong, no command may crash, and no effect may run again. The salvage must keep every step that does
not depend on the damaged bytes. LMDB itself says which key those belong to, and the ordinary reader
says which steps need that key, so nothing of the salvage's own page reader is trusted.
"""

import argparse
import ctypes
import faulthandler
import io
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path

import lmdb
import numpy

import casstore
from casstore.__main__ import main as command_line

RUNS = {"long": 130, "short": 6, "tiny": 1, "job": 4}
_NODE_HEADER, _PAGE_NUMBER, _PAGE = 8, 8, 4096
payments = []


@cache
def state_of(name, step):
    messages = [random.Random(f"{name}{n}").randbytes(40).hex() for n in range(step + 1)]
    blob = random.Random(name).randbytes(5000)
    return {"run": name, "step": step, "messages": messages, "blob": blob}


@casstore.tool
def new_invoice(number):
    return os.urandom(8).hex()  # so that a lost call would give its effect another id


@casstore.effect(id=lambda invoice: invoice)
def pay(invoice):
    payments.append(invoice)


def job(store, **options):
    with store.record("job", **options) as run:
        for step in range(run.resume({"step": -1})["step"] + 1, RUNS["job"]):
            pay(new_invoice(step))
            run.save(state_of("job", step))


def build(path, *, collected):
    """Returns the run and number of each step, by its id."""
    with casstore.open(path) as store:
        for step in range(RUNS["long"]):
            for name, steps in (*RUNS.items(), ("deleted", 20)):
                if step < steps and name != "job":
                    store.run(name).save(state_of(name, step))
            if step == 60:
                job(store)
            if step == RUNS["long"] - 3:
                steps_by_id = _steps_by_id(store)
                store.delete("deleted")
        if collected:
            store.gc()
        payments.clear()
        return steps_by_id | _steps_by_id(store)


def _steps_by_id(store):
    return {s.id: (run.name, s.step) for run in store.runs() for s in store.run(run.name).history()}


def in_child(function, *arguments):
    """What it returned, or else how the child ended: an exit code, or minus a signal's number."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            faulthandler.disable()
            signal.alarm(120)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.write(writer, json.dumps(function(*arguments)).encode())
        except BaseException:
            os.write(writer, json.dumps([f"EXCEPTION {traceback.format_exc()}"]).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        output = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return code or json.loads(output)


def run_command(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = command_line([*map(str, arguments), "--json"])
    assert "unexpected" not in err.getvalue(), err.getvalue()
    return code, out.getvalue() or err.getvalue()


def restorable(path, every=1):
    """The steps that the ordinary reader gives. It asserts that each is right."""
    found = []
    with suppress(casstore.Error), casstore.open(path, create=False) as store:
        for name, steps in RUNS.items():
            for step in (*range(0, steps, every), -1):
                with suppress(casstore.Error):
                    state = store.run(name).restore(step)
                    assert state == state_of(name, step % steps), f"wrong: {name} {step}"
                    found.append((name, step % steps))
    return found


class Dependencies:
    """Which steps need which bytes of the sound file."""

    def __init__(self, path, sound):
        self._path, self._sound = path, sound
        self._needed_by = {}
        self.items = []  # the byte ranges of each key's node and value
        with lmdb.open(str(path / "data.mdb"), subdir=False, lock=False, readonly=True) as env:
            txn = env.begin(buffers=True)
            stamp = txn.get(b"i")
            base = _address(stamp) - sound.index(bytes(stamp))
            for key, value in txn.cursor():
                key_at, value_at = _address(key) - base, _address(value) - base
                node_end = key_at + len(key) + _PAGE_NUMBER * (value_at != key_at + len(key))
                # A head or a summary only leads to steps, which a salvage must find without it.
                if bytes(key[:1]) in b"cdew":
                    node = range(key_at - _NODE_HEADER, node_end)
                    self.items.append((node, range(value_at, value_at + len(value))))
            txn.abort()

    def spared_by(self, damaged):
        spared = set(ALL_STEPS)
        for item in self.items:
            if any(part.start < damaged.stop and damaged.start < part.stop for part in item):
                spared &= self._without(item[1])
        return spared

    def _without(self, value):
        if value not in self._needed_by:
            data = bytearray(self._sound)
            data[value.start : value.stop] = b"\xff" * len(value)
            (self._path / "data.mdb").write_bytes(data)
            self._needed_by[value] = set(restorable(self._path))
        return self._needed_by[value]


ALL_STEPS = [(name, step) for name, steps in RUNS.items() for step in range(steps)]


def _address(buffer):
    return numpy.frombuffer(buffer, ctypes.c_uint8).ctypes.data


def use_command_line(path):
    codes = [run_command(*verb, "--store", path)[0] for verb in (["runs"], ["log", "job"])]
    code, shown = run_command("show", "long", "--field", "messages", "--store", path)
    assert code or all(text in shown for text in state_of("long", RUNS["long"] - 1)["messages"])
    verified = run_command("verify", "--store", path)[0]
    assert verified or not any([*codes, code]), "verify missed it"
    return ["found by verify" if verified else "harmless"]


def use_library(path):
    restorable(path, every=32)
    return []


def salvage(path, target, steps_by_id):
    """The steps kept under their own run's name and under any name, or else a list of faults."""
    code, printed = run_command("copy", "--salvage", path, target)
    assert code == 0, printed
    lost = json.loads(printed)["lost"]
    own, kept = [], []
    with casstore.open(target) as store:
        assert store.verify().ok, store.verify()
        for info in store.runs():
            run, is_named = store.run(info.name), not info.name.startswith("lost+found")
            assert info.name != "deleted", "a deleted run came back"
            for snapshot in run.history():
                # An id covers its step's values, and verify has checked them against it.
                name, step = steps_by_id[snapshot.id]
                assert step == snapshot.step
                assert name == info.name or not is_named
                assert step % 16 or run.restore(step) == state_of(name, step)
                kept.append((name, step))
                own += kept[-1:] if is_named else []
            with suppress(casstore.Corrupt):
                assert not is_named or run.latest().step == RUNS[info.name] - 1, "not the latest"
        for name, step in set(ALL_STEPS) - set(own):
            is_listed = (
                d["run"] is None or (d["run"] == name and (step in d["steps"] or "head" in str(d)))
                for d in lost
            )
            assert any(is_listed), f"{name} {step} is not in {lost}"
        for options in ({}, {"from_start": True}):
            with suppress(casstore.Error):
                job(store, **options)
        assert not payments, "an effect ran again"
    return {"own": own, "kept": kept}


class Trials:
    def __init__(self, folder, *, collected):
        self._path, self._target = folder / f"store-{collected}", folder / "salvaged"
        self._steps_by_id = build(self._path, collected=collected)
        self.sound = (self._path / "data.mdb").read_bytes()
        # Besides being a control, this loads all the code once for the children.
        shutil.rmtree(self._target, ignore_errors=True)
        assert use_command_line(self._path) == ["harmless"]
        assert len(salvage(self._path, self._target, self._steps_by_id)["own"]) == len(ALL_STEPS)
        self._dependencies = Dependencies(self._path, self.sound)

    def flip(self, source, *, within):
        """`within` limits the flip to the first so many bytes of a page."""
        data, at = bytearray(self.sound), source.randrange(len(self.sound))
        at = at // _PAGE * _PAGE + at % within
        data[at] ^= 1 << source.randrange(8)
        return self.attempt(data, range(at, at + 1))

    def truncate(self, source):
        size = source.randrange(len(self.sound))
        size -= size % source.choice([1, _PAGE])
        return self.attempt(self.sound[:size], range(size, len(self.sound)))

    def attempt(self, data, damaged):
        """Outcomes, of which those in capitals are failures; and shares of the longest run."""
        spared = self._dependencies.spared_by(damaged)
        file = self._path / "data.mdb"
        file.write_bytes(data)
        shutil.rmtree(self._target, ignore_errors=True)
        used = in_child(use_command_line, self._path)
        if isinstance(used, int):
            used = ["crash inside LMDB, reported" if used == 3 else f"CLI CRASHED: {used}"]
        read = in_child(use_library, self._path)
        outcomes = used + (["library killed by LMDB"] if isinstance(read, int) else read)
        outcomes = [f"{o} at {damaged}" if o[:3].isupper() else o for o in outcomes]
        salvaged = in_child(salvage, self._path, self._target, self._steps_by_id)
        if not isinstance(salvaged, dict):
            return [*outcomes, f"SALVAGE FAILED at {damaged}: {salvaged}"], (0, 0, 0)
        own, kept = (set(map(tuple, salvaged[which])) for which in ("own", "kept"))
        if spared - kept:
            outcomes.append(f"NOT KEPT at {damaged}: {sorted(spared - kept)[:5]}")
        if file.read_bytes() != data or os.listdir(self._path) != [file.name]:
            outcomes.append("SOURCE CHANGED")
        if any(name == "deleted" for name, _ in kept):
            outcomes.append("deleted steps in lost+found")
        counts = (sum(name == "long" for name, _ in steps) for steps in (kept, own, spared))
        return outcomes, tuple(count / RUNS["long"] for count in counts)


def measure(folder, *, flips, truncations, seed):
    """By kind of damage. Half of each is in a store that gc has rebuilt."""
    source, results = random.Random(seed), {}
    stores = [Trials(folder, collected=collected) for collected in (False, True)]
    for kind, count, damage in (
        ("flips anywhere", flips - flips // 4, lambda trials: trials.flip(source, within=_PAGE)),
        ("flips in page headers", flips // 4, lambda trials: trials.flip(source, within=160)),
        ("truncations", truncations, lambda trials: trials.truncate(source)),
    ):
        results[kind] = [damage(stores[number % 2]) for number in range(count)]
    return results


def failures(results):
    outcomes = (each for trials in results.values() for found, _ in trials for each in found)
    return [outcome for outcome in outcomes if outcome[:3].isupper()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flips", type=int, default=2000)
    parser.add_argument("--truncations", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as folder:
        results = measure(Path(folder), **vars(parser.parse_args()))
    for kind, trials in filter(lambda item: item[1], results.items()):
        kept, own, spared = zip(*(shares for _, shares in trials), strict=True)
        print(f"{len(trials)} {kind}: {dict(Counter(o for found, _ in trials for o in found))}")
        print(
            f"  of the longest run, salvage kept {sum(kept) / len(kept):.1%} on average and"
            f" {min(kept):.1%} at worst, and all of it {kept.count(1)} times;"
            f" {sum(own) / len(own):.1%} under its own name;"
            f" {sum(spared) / len(spared):.1%} did not depend on the damaged key"
        )
    sys.exit(bool(failures(results)))


if __name__ == "__main__":
    main()
