"""gc of a large store beside a writer: `python -m bench.gc [--megabytes 1000]`.

gc drops every other step. Each shape of store is also measured at a quarter of the size, to show
how memory grows. The writer is another process, and saves a small state every few milliseconds.
"""

import multiprocessing
import random
import resource
import tempfile
import time
from pathlib import Path

import casstore

from .measure import Target, disk_bytes, latency, options, report, size_text, table

SHAPES = {
    "1 MB of new bytes a step": (1_000_000, 20),
    "8 KB of new bytes a step": (8_000, 25_000),
}


def fill(path, size, step_bytes, steps):
    source = random.Random(0)
    with casstore.open(path) as store:
        for step in range(size // step_bytes):
            # Half of it compresses, so that gc has something to recompress.
            fresh = (
                source.randbytes(step_bytes // 2) + source.randbytes(step_bytes // 2).hex().encode()
            )
            store.run(f"run-{step // steps}").save({"fresh": fresh, "step": step})


def keep_saving(path, started, stop, results):
    waits = []
    with casstore.open(path) as store:
        while not stop.is_set():
            start = time.perf_counter()
            store.run("live").save({"step": len(waits)})
            waits.append(time.perf_counter() - start)
            started.set()
            time.sleep(0.005)
        assert store.run("live").restore() == {"step": len(waits) - 1}
    results.put(waits)


def collect(path, results):
    with casstore.open(path) as store:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        start = time.perf_counter()
        store.gc(keep_every=2, run="run-*")
        seconds = time.perf_counter() - start
        results.put((seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024))


def measure(size, step_bytes, steps):
    spawn = multiprocessing.get_context("spawn")
    started, stop, saves, collected = spawn.Event(), spawn.Event(), spawn.Queue(), spawn.Queue()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store")
        filler = spawn.Process(target=fill, args=(path, size, step_bytes, steps))
        filler.start()
        filler.join()
        before = disk_bytes(path)
        writer = spawn.Process(target=keep_saving, args=(path, started, stop, saves))
        writer.start()
        started.wait()
        collector = spawn.Process(target=collect, args=(path, collected))
        collector.start()
        collector.join()
        stop.set()
        waits, (seconds, memory) = saves.get(timeout=60), collected.get(timeout=1)
        writer.join()
        return {
            "before": before,
            "after": disk_bytes(path),
            "seconds": seconds,
            "memory": memory,
            "longest_save": max(waits),
            **latency(waits),
        }


def main():
    parser = options(__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    arguments = parser.parse_args()
    results, rows, targets = {}, [], []
    for shape, (step_bytes, steps) in SHAPES.items():
        small, large = results[shape] = [
            measure(arguments.megabytes * 10**6 // share, step_bytes, steps) for share in (4, 1)
        ]
        rows += [
            [
                shape,
                size_text(result["before"]),
                size_text(result["after"]),
                f"{result['seconds']:.1f} s",
                size_text(result["memory"]),
                f"{result['median_ms']:.1f} / {result['p99_ms']:.1f} ms",
                f"{result['longest_save'] * 1e3:.0f} ms",
            ]
            for result in (small, large)
        ]
        share = large["longest_save"] / large["seconds"]
        growth = (large["memory"] - small["memory"]) / (large["before"] - small["before"])
        targets += [
            Target(f"{shape}: longest save under 10% of gc", f"{share:.1%}", share < 0.1),
            Target(
                f"{shape}: memory grows by under 5% of the store", f"{growth:.1%}", growth < 0.05
            ),
        ]
    headers = [
        "Store",
        "Before",
        "After",
        "gc",
        "gc's extra memory",
        "Save, median / p99",
        "Longest",
    ]
    report("gc", results, [table(headers, rows)], data=None, targets=targets, out=arguments.out)


if __name__ == "__main__":
    main()
