"""Look for cliffs in time, size and memory: long runs, many runs, large states, many writers."""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from .. import measure
from . import contention, counts, large, shapes

CASES = {
    "long-run": counts.long_run,
    "many-runs": counts.many_runs,
    "tenfold": large.tenfold,
    "array": large.array,
    "gigabyte": large.gigabyte,
    "shapes": shapes.plain,
    "sealed": shapes.sealed,
    "writers": contention.writers,
}


def main(argv=None):
    parser = measure.options(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    args = parser.parse_args(argv)
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    results, tables, targets = {}, [], []
    for name in args.cases or CASES:
        print(f"{name}...", file=sys.stderr)
        # A process each, so that no case inherits another's heap.
        with (
            tempfile.TemporaryDirectory() as scratch,
            ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process,
        ):
            rows, found = process.submit(CASES[name], Path(scratch), args).result()
        results[name] = rows
        targets += found
        cells = [[_cell(column, value) for column, value in row.items()] for row in rows]
        tables.append(measure.table([name, *map(_heading, list(rows[0])[1:])], cells))
    measure.report("scale", results, tables, data=args.data, targets=targets, out=args.out)


def _heading(column):
    is_time = column in ("save", "restore", "encode", "unpack", "time")
    return f"{column} ms, median / p99" if is_time else column.removesuffix("_bytes")


def _cell(column, value):
    if type(value) is dict:
        return f"{value['median_ms']:,.2f} / {value['p99_ms']:,.2f}"
    if column.endswith("_bytes"):
        return measure.size_text(value)
    return f"{value:,}" if type(value) is int else value


if __name__ == "__main__":
    main()
