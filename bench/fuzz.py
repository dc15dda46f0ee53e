"""Runs the tests' fuzzers at length. Each case must end in a value or a casstore error.

A case has 512 MiB of spare memory and 10 seconds of CPU. Stores go where TMPDIR says.
"""

import logging
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from pytest import MonkeyPatch

import casstore
from tests.archives.contents import CONTENTS
from tests.archives.test_fuzz import archive_case
from tests.log.fuzzing import failures
from tests.log.test_fuzz import record_case
from tests.support.internals import open_backend
from tests.values.test_fuzz import TREES, value_case

from . import measure
from .measure import Target


def _records(stack, scratch):
    store = stack.enter_context(casstore.open(scratch))
    backend = stack.enter_context(closing(open_backend(scratch)))
    return record_case(store, backend, scratch, stack.enter_context(MonkeyPatch.context()))


def _archives(content, stack, scratch):
    return archive_case(stack.enter_context(content.open(scratch / "source")), content, scratch)


def _values(trees, stack, scratch):
    return value_case(trees())


FUZZERS = {  # what makes the case, and how often it runs
    "records": (_records, 5000),
    **{f"archive-{name}": (partial(_archives, c), 2000) for name, c in CONTENTS.items()},
    **{f"values-{name}": (partial(_values, trees), 100_000) for name, trees in TREES.items()},
}


def main(argv=None):
    parser = measure.options(f"{__doc__} --steps is the number of cases for each fuzzer.")
    parser.add_argument("--fuzzers", nargs="+", choices=FUZZERS, default=list(FUZZERS))
    parser.add_argument("--seed", type=int, default=0, help="that of the first case")
    args = parser.parse_args(argv)
    results = {}
    for name in args.fuzzers:
        make_case, count = FUZZERS[name]
        seeds, start = range(args.seed, args.seed + (args.steps or count)), time.monotonic()
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            logging.disable(logging.WARNING)
            stack.callback(logging.disable, logging.NOTSET)
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            found = failures(make_case(stack, scratch), seeds)
        for kind, (seed, text) in found.items():
            print(f"\n--- {name}, seed {seed}: {kind}\n{text}", file=sys.stderr)
        seconds = round(time.monotonic() - start)
        results[name] = {"cases": len(seeds), "seconds": seconds, "failures": list(found)}
    rows = [(n, f"{r['cases']:,}", r["seconds"], len(r["failures"])) for n, r in results.items()]
    tables = [measure.table(["fuzzer", "cases", "seconds", "kinds of failure"], rows)]
    kinds = sum(row[-1] for row in rows)
    target = Target("only values and casstore errors", f"{kinds} other kinds", not kinds)
    measure.report("fuzz", results, tables, data=None, targets=[target], out=args.out)


if __name__ == "__main__":
    main()
