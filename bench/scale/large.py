"""Large states."""

import gc
import random
import string
from itertools import islice

import numpy as np
import ormsgpack
import zstandard

import casstore

from .. import workloads
from ..measure import disk_bytes, latency, timed
from ..peers import FLOOR_BYTES_A_STEP, baseline_restore
from .probes import PeakMemory, within

RESTORES = 20
GIGABYTE = 10**9


def tenfold(scratch, args):
    [(_, messages)] = workloads.transcripts(args.data, "coding", args.run)
    _, first = next(workloads.world(args.data).steps())
    rows, targets = [], []
    for name, shape, content in (("coding", _coding, messages), ("world", _world, first["world"])):
        once, ten = (
            _measure(f"{name} x {times}", scratch, shape(_variants(content, times)), args.steps)
            for times in (1, 10)
        )
        rows += [once, ten]
        growth = ten["state_bytes"] / once["state_bytes"]
        targets.append(
            within(f"{name} x 10: size against the floor", 3, ten["disk_bytes"], ten["floor_bytes"])
        )
        for what, cost in (
            ("save", lambda row: row["save"]["median_ms"]),
            ("restore", lambda row: row["restore"]["median_ms"]),
            ("memory", lambda row: row["peak_bytes"]),
        ):
            claim = f"{name} x 10: {what} for each byte of state, against x 1"
            targets.append(within(claim, 1.25, cost(ten), cost(once) * growth))
    return rows, targets


def _variants(content, count):
    """Copies that share no text, since exact ones would be stored once."""
    letters = string.ascii_lowercase + string.digits
    for shift in range(count):
        table = str.maketrans(letters, letters[shift:] + letters[:shift])
        yield _translated(content, table)


def _translated(value, table):
    if type(value) is dict:
        return {key.translate(table): _translated(item, table) for key, item in value.items()}
    if type(value) is list:
        return [_translated(item, table) for item in value]
    return value.translate(table) if type(value) is str else value


def _coding(variants):
    messages = [message for variant in variants for message in variant]
    return ({"messages": messages[: i + 1], "step": i} for i in range(len(messages)))


def _world(variants):
    tables, chance = [table for world in variants for table in world.values()], random.Random(1)
    records = [record for table in tables for record in table.values()]

    def steps():
        for i in range(workloads.WORLD_STEPS):
            chance.choice(records)["note"] = f"note {i} {chance.random():.4f}"
            yield {"world": tables, "step": i}

    return steps()


def _afresh(work, *args):
    gc.collect()  # or full collections would keep falling on the same one of two contenders
    return timed(work, *args)


def _measure(name, scratch, states, limit):
    saves = []
    with casstore.open(scratch / name) as store:
        run = store.run("r")
        with PeakMemory() as peak:
            for state in islice(states, limit):
                saves.append(timed(run.save, state))
        steps = [len(saves) * n // RESTORES for n in range(RESTORES)]
        packed = ormsgpack.packb(state)
        frame = zstandard.compress(packed, 3)
        pairs = [(_afresh(run.restore, step), _afresh(baseline_restore, frame)) for step in steps]
        restores, unpacks = zip(*pairs, strict=True)
        assert run.restore() == state
    return {
        "case": name,
        "steps": len(saves),
        "state_bytes": len(packed),
        "floor_bytes": len(frame) + FLOOR_BYTES_A_STEP * len(saves),
        "disk_bytes": disk_bytes(scratch / name),
        "peak_bytes": peak.extra,
        "save": latency(saves),
        "restore": latency(restores),
        "unpack": latency(unpacks),
    }


def array(scratch, args):
    chance = np.random.default_rng(0)
    values, saves = chance.random((8000, 1000)), []
    with casstore.open(scratch) as store:
        run = store.run("r")
        for _ in range(args.steps or 20):
            values[chance.integers(len(values), size=16)] = chance.random((16, 1000))
            saves.append(timed(run.save, {"array": values}))
        restores = [timed(run.restore, step) for step in range(len(saves))]
        assert (run.restore()["array"] == values).all()
    size = disk_bytes(scratch)
    row = {
        "case": f"64 MB, 16 rows changed in each of {len(saves)} steps",
        "disk_bytes": size,
        "save": latency(saves),
        "restore": latency(restores),
    }
    return [row], [within("an array's steps against one array", 1.25, size, values.nbytes)]


def gigabyte(scratch, args):
    chance = np.random.default_rng(0)
    kinds = {
        "one array": lambda: chance.random(GIGABYTE // 8),
        "10,000 blobs": lambda: [chance.bytes(GIGABYTE // 10_000) for _ in range(10_000)],
    }
    rows, targets = [], []
    for name, make in kinds.items():
        with casstore.open(scratch / name) as store:
            run, value = store.run("r"), make()
            for verb in ("first save", "next save", "restore"):
                value[len(value) // 2] = value[len(rows)]
                work = (run.restore,) if verb == "restore" else (run.save, {"value": value})
                with PeakMemory() as peak:
                    seconds = timed(*work)
                case = f"1 GB as {name}: {verb}"
                rows.append({"case": case, "seconds": f"{seconds:.1f}", "peak_bytes": peak.extra})
                targets.append(within(f"{case}, extra memory", 3, peak.extra, GIGABYTE))
            del value, work
    return rows, targets
