"""Times each operation among 10,000 and among 100,000 runs, calls or effects, in limited memory.

--steps is the larger number. The two stores are built first and then take turns, so that noise
hits both. An operation that must read every item is timed whole, and divided by their number.
"""

import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from contextvars import Context
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import casstore
from tests.support.postgres import Server

from .. import measure
from ..measure import Target, in_turn, timed
from . import operations as op
from . import stores

COUNT, SAMPLES, LIMIT = 100_000, 100, 2
MEMORY_BYTES = 1 << 30  # for each process, not counting mapped files


class Case(NamedTuple):
    build: Callable
    single: Sequence[Callable]  # in this order, on one store
    whole: Sequence[Callable] = ()  # by their nature, these read every item
    once: Sequence[Callable] = ()  # too slow to repeat


_UPKEEP = op.verify, op.copy, op.gc
_CALLS = op.replayed_call, op.replayed_call_out_of_order, op.show_call, op.new_call
_STEERING = op.forget, op.show_call_after_forget
_EFFECTS = op.start_resume_and_end, op.new_effect, op.ask, op.answer, op.resolve
CASES = {  # the slowest to build come first
    "effects": Case(
        stores.effects,
        [
            *(op.show_effect, op.replayed_effect, op.later_effect_with_a_dataclass_id),
            *(*_EFFECTS, op.new_call, op.save),
        ],
        _UPKEEP,
        [op.first_effect_with_a_dataclass_id],
    ),
    "open-effects": Case(
        stores.open_effects,
        [op.show_open_effect, op.answer_an_old_question, op.resolve_an_old_effect, *_EFFECTS],
        [op.list_runs, op.log_naming_all],
    ),
    "thread": Case(stores.thread, [op.turn_with_3_calls_in_a_node]),
    "calls-and-saves": Case(
        stores.calls_and_saves,
        [
            *(op.start_resume_and_end, op.replayed_call, op.show_call, op.new_call, op.save),
            *(op.restore_a_step, op.log_last_20, *_STEERING, op.log_last_20_after_forget),
        ],
        [op.fork_and_delete, *_UPKEEP],
    ),
    "calls": Case(
        stores.calls,
        [op.start_and_end, *_CALLS, *_STEERING, op.log_last_20_after_forget],
        [op.resume_and_replay, op.list_calls],
    ),
    "runs": Case(
        stores.runs,
        [
            *(op.open_and_close, op.restore_a_run, op.save_to_a_run, op.save_a_new_run),
            *(op.list_the_first_50, op.list_a_prefix, op.fork_a_run, op.record_a_new_run),
            op.delete_a_run,
        ],
        [op.list_runs, *_UPKEEP],
    ),
}
ON_POSTGRES = "effects", "calls-and-saves", "runs"


def main(argv=None):
    parser = measure.options(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--samples", type=int, default=SAMPLES, metavar="N")
    parser.add_argument("--no-postgres", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the built stores for reuse")
    args = parser.parse_args(argv)
    counts = (args.steps or COUNT) // 10, args.steps or COUNT
    with ExitStack() as stack:
        built = args.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        paths = {name: [built / f"{name}-{count}" for count in counts] for name in args.cases}
        urls = {}
        if not args.no_postgres:
            server = stack.enter_context(Server())
            urls = {n: [server.new_url() for _ in counts] for n in ON_POSTGRES if n in paths}
        with _processes(os.cpu_count()) as pool:
            list(
                pool.map(_build, paths, [counts] * len(paths), paths.values(), map(urls.get, paths))
            )
        rows = []
        for name in paths:
            with _processes(1) as process:  # so that no case inherits another's heap
                arguments = name, counts, paths[name], urls.get(name), args.samples
                rows += process.submit(_measure, *arguments).result()
    _report(rows, counts, args.out)


def _processes(count):
    cap = resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES)
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), resource.setrlimit, cap)


def _build(name, counts, paths, urls):
    if not paths[-1].exists():
        print(f"building {name}...", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=stores.scratch_place()) as scratch:
            for start, stop, path in zip((0, *counts), counts, paths, strict=False):
                with casstore.open(scratch) as store:
                    CASES[name].build(store, range(start, stop))
                shutil.copytree(scratch, path, dirs_exist_ok=True)
    for path, url in zip(paths, urls or (), strict=False):
        with casstore.open(path) as source, casstore.open(url) as target:
            source.copy(target)


def _measure(name, counts, paths, urls, samples):
    print(f"timing {name}...", file=sys.stderr)
    case, sides = CASES[name], list(zip(paths, counts, strict=True))
    with ExitStack() as stack:
        subjects = [_subject(stack, _copied(stack, path), count) for path, count in sides]
        rows = [(name, _title(o), *_in_turns(o, subjects, samples)) for o in case.single]
    if urls:
        with ExitStack() as stack:
            subjects = [_subject(stack, *side) for side in zip(urls, counts, strict=True)]
            times = ((o, _in_turns(o, subjects, samples // 3 + 1)) for o in case.single)
            rows += [(f"{name}, PostgreSQL", _title(o), *pair) for o, pair in times]
    slow = [*case.once, *case.whole]
    before, large, after = (_timed_once(slow, *sides[side]) for side in (0, 1, 0))
    for o in slow:
        few, many = mean([before[o], after[o]]), large[o]
        if o in case.once:
            rows.append((name, _title(o), few, many))
        else:
            rows.append((name, f"{_title(o)}, per item", few / counts[0], many / counts[1]))
    return rows


def _copied(stack, path):
    copy = shutil.copytree(path, Path(stack.enter_context(tempfile.TemporaryDirectory()), "store"))
    with (copy / "data.mdb").open() as file:
        os.fsync(file)  # or the first commit would pay for it
    return copy


def _subject(stack, location, count):
    return op.Subject(str(location), stack.enter_context(casstore.open(location)), count)


def _in_turns(operation, subjects, samples):
    """The median time on each. A side has its own context, since it may hold a recording open."""
    sides = [(Context(), operation(subject), []) for subject in subjects]
    for turn in range(samples):
        for context, uses, times in in_turn(turn, sides):
            times.append(context.run(timed, context.run(next, uses)))
    for context, uses, _ in sides:
        context.run(uses.close)
    return [median(times) for _, _, times in sides]


def _timed_once(operations, path, count):
    with ExitStack() as stack:
        subject = _subject(stack, _copied(stack, path), count)
        return {operation: timed(operation, subject) for operation in operations}


def _title(operation):
    return operation.__name__.replace("_", " ")


def _report(rows, counts, out):
    cells = [
        (*row[:2], *(f"{t * 1e3:.3f}" for t in row[2:]), f"{row[3] / row[2]:.2f}") for row in rows
    ]
    headers = "among", "operation", *(f"{count:,}: ms" for count in counts), "ratio"
    targets = []
    for among in dict.fromkeys(row[0] for row in rows):
        ratio, worst = max((large / small, title) for a, title, small, large in rows if a == among)
        claim = f"{among}: no operation takes over {LIMIT} x, in {MEMORY_BYTES >> 20} MiB"
        targets.append(Target(claim, f"{ratio:.2f} x ({worst})", ratio <= LIMIT))
    results = [dict(zip(("among", "operation", "few_s", "many_s"), r, strict=True)) for r in rows]
    tables = [measure.table(headers, cells)]
    measure.report("growth", results, tables, data=None, targets=targets, out=out)


if __name__ == "__main__":
    main()
