"""What every benchmark shares: its options, sizes, timing, and how results are written."""

import argparse
import json
import math
import os
import platform
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

OUT = Path(__file__).parent / "out"


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, metavar="DIR", help="public data; else generated")
    parser.add_argument("--run", type=int, default=0, help="which coding run; 0 is the longest")
    parser.add_argument("--steps", type=_positive, help="stop each workload after so many steps")
    parser.add_argument("--out", type=Path, default=OUT, metavar="DIR", help="where results go")
    return parser


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def disk_bytes(path):
    """The allocated size of a file, or of every file under a directory."""
    path = Path(path)
    files = [path] if path.is_file() else [found for found in path.rglob("*") if found.is_file()]
    return sum(file.stat().st_blocks * 512 for file in files)


def timed(work, *args):
    """Seconds, not counting the time that it takes to free the result."""
    start = time.perf_counter()
    _result = work(*args)
    return time.perf_counter() - start


def in_turn(turn, contenders):
    """Rotates who goes first, since that one warms the caches for the others."""
    contenders = list(contenders)
    first = turn % len(contenders)
    return contenders[first:] + contenders[:first]


def percentile(values, percent):
    """By nearest rank."""
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)]


def latency(seconds):
    return {"median_ms": median(seconds) * 1e3, "p99_ms": percentile(seconds, 99) * 1e3}


def size_text(size):
    if size is None:
        return "-"
    if size < 10_000_000:
        return f"{size / 1e3:,.0f} KB"
    return f"{size / 1e6:,.0f} MB"


class Target(NamedTuple):
    claim: str
    measured: str
    met: bool


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def table(headers, rows):
    """Markdown, padded so that it also reads well in a terminal."""
    lines = [[str(cell) for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def data_label(data):
    return "generated data" if data is None else "public data"


def report(name, results, tables, *, data, targets=(), out=OUT):
    """Print the tables, and write them to `name`.md and the results to `name`.json."""
    machine = hardware()
    heading = (
        f"{name}, on {data_label(data)}: {machine['cpu']}, {machine['cores']} cores,"
        f" {machine['memory_gb']} GB, {machine['system']}, Python {machine['python']}"
    )
    if targets:
        rows = [(t.claim, t.measured, "met" if t.met else "MISSED") for t in targets]
        tables = [*tables, table(["Target", "Measured", "Verdict"], rows)]
    text = "\n\n".join([heading, *tables]) + "\n"
    document = {
        "generated": data is None,
        "hardware": machine,
        "results": results,
        "targets": [target._asdict() for target in targets],
    }
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{name}.md").write_text(text)
    (out / f"{name}.json").write_text(json.dumps(document, indent=1) + "\n")
    print(f"{text}\nWritten to {out / name}.*")
