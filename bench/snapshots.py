"""Saves and restores every step of a workload through the public API, beside its peers."""

import tempfile
from collections import Counter
from pathlib import Path

import ormsgpack
import zstandard

import casstore

from . import peers
from .measure import Target, disk_bytes, in_turn, latency, size_text, table, timed

RESTORE_TRIES = 3
SAVE_WORKLOADS = ("coding", "world")  # those that have a target for the time of a save
SMALL_WORKLOADS = ("window", "support")  # their states are small, so fixed costs weigh more


def measure(workload, *, git=True):
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        path = scratch / "store"
        saves, on_disk = _save_all(workload, path, scratch / "baseline")
        size = disk_bytes(path)
        restores, whole, compressed = _restore_all(workload, path)
        with casstore.open(path) as store:
            store.gc()
            for run, step, state in _numbered(workload):
                _check(store.run(run), step, ormsgpack.packb(state))
        return {
            "workload": workload.name,
            "steps": len(on_disk),
            "bytes": {
                "all_states": whole[-1],
                "zstd": compressed[-1],
                "git": peers.git_bytes(workload, scratch / "git") if git else None,
                "floor": peers.floor_bytes(workload),
                "casstore": size,
                "casstore_after_gc": disk_bytes(path),
            },
            "save": saves,
            "restore": restores,
            "growth": {"all_states": whole, "zstd": compressed, "casstore": on_disk},
        }


def _numbered(workload):
    counts = Counter()
    for run, state in workload.steps():
        yield run, counts[run], state
        counts[run] += 1


def _save_all(workload, path, baseline_path):
    seconds, on_disk = {"casstore": [], "baseline": []}, []
    with casstore.open(path) as store, peers.baseline_saver(baseline_path) as baseline:
        for turn, (run, state) in enumerate(workload.steps()):
            sides = [("casstore", store.run(run).save, state), ("baseline", baseline, turn, state)]
            for side, *call in in_turn(turn, sides):
                seconds[side].append(timed(*call))
            on_disk.append(disk_bytes(path))
    return {side: latency(times) for side, times in seconds.items()}, on_disk


def _restore_all(workload, path):
    """From a store opened anew, so that nothing comes from the writer's memory."""
    times, whole, compressed = [], [0], [0]
    with casstore.open(path) as store:
        for name, step, state in _numbered(workload):
            run, packed = store.run(name), ormsgpack.packb(state)
            frame = zstandard.compress(packed, 3)
            whole.append(whole[-1] + len(packed))
            compressed.append(compressed[-1] + len(frame))
            _check(run, step, packed)
            tries = [
                (timed(run.restore, step), timed(peers.baseline_restore, frame))
                for _ in range(RESTORE_TRIES)
            ]
            times.append((*map(min, zip(*tries, strict=True)), step))
    slowest, its_baseline, step = max(times)
    restores = {
        "casstore": latency([ours for ours, _, _ in times]),
        "baseline": latency([theirs for _, theirs, _ in times]),
        "slowest": {"step": step, "ms": slowest * 1e3, "baseline_ms": its_baseline * 1e3},
    }
    return restores, whole[1:], compressed[1:]


def _check(run, step, packed):
    # Bytes, unlike `==`, tell 1 from True and see the order of keys.
    if ormsgpack.packb(run.restore(step)) != packed:
        raise SystemExit(f"step {step} of {run.name!r} did not come back as it was saved")


def _save_ratio(result):
    return result["save"]["casstore"]["median_ms"] / result["save"]["baseline"]["median_ms"]


def _restore_ratio(result):
    slowest = result["restore"]["slowest"]
    return slowest["ms"] / slowest["baseline_ms"]


def targets(result):
    name, sizes = result["workload"], result["bytes"]
    size, limit, git = sizes["casstore"], 3 * sizes["floor"] + 64_000, sizes["git"]
    ours = size_text(size)
    yield Target(
        f"{name}: at most 3 x floor + 64 KB", f"{ours} of {size_text(limit)}", size <= limit
    )
    if git is not None:
        yield Target(f"{name}: below repacked git", f"{ours} of {size_text(git)}", size < git)
    collected = sizes["casstore_after_gc"] / sizes["floor"]
    yield Target(f"{name}: after gc, at most 1.6 x floor", f"{collected:.2f} x", collected <= 1.6)
    if name in SAVE_WORKLOADS:
        save = _save_ratio(result)
        yield Target(f"{name}: median save within 2 x", f"{save:.2f} x", save <= 2)
    yield _restore_target(result)


def _restore_target(result):
    name, ratio, ms = result["workload"], _restore_ratio(result), result["restore"]["slowest"]["ms"]
    if name in SMALL_WORKLOADS:
        claim, met = "within 4 x, or under 0.5 ms", ratio <= 4 or ms < 0.5
    else:
        claim, met = "within 2.5 x", ratio <= 2.5
    return Target(f"{name}: slowest restore {claim}", f"{ratio:.2f} x, {ms:.2f} ms", met)


def tables(results):
    sizes, saves, restores = [], [], []
    for result in results:
        name, save, restore = result["workload"], result["save"], result["restore"]
        sizes.append([name, f"{result['steps']:,}", *map(size_text, result["bytes"].values())])
        times = _ms(*save["casstore"].values(), *save["baseline"].values())
        saves.append([name, *times, f"{_save_ratio(result):.2f} x"])
        slowest = restore["slowest"]
        medians = restore["casstore"]["median_ms"], restore["baseline"]["median_ms"]
        times = _ms(*medians, slowest["ms"], slowest["baseline_ms"])
        restores.append([name, *times, slowest["step"], f"{_restore_ratio(result):.2f} x"])
    stores = ["All states", "zstd of each", "git, repacked", "Floor", "casstore", "After gc"]
    return [
        table(["Size", "Steps", *stores], sizes),
        table(["Save, ms", "Median", "p99", "Baseline median", "Baseline p99", "Ratio"], saves),
        table(
            ["Restore, ms", "Median", "Baseline", "Slowest", "Its baseline", "At step", "Ratio"],
            restores,
        ),
    ]


def _ms(*times):
    return [f"{time:.2f}" for time in times]
