"""Interrupt the store at seeded moments, keep the exception, and check what is left.

After each interrupt no lock or lease is held, another thread records the same run at once, all
that was acknowledged is there, and no effect has repeated. Once the store is closed, the process
has no more descriptors, threads or connections than before. It needs Linux's /proc.
"""

import argparse
import asyncio
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count, cycle, islice, repeat
from pathlib import Path
from random import Random

import casstore
from tests.support import crashing, postgres

from . import measure
from .interrupters import Cancellation, Injection, Signal

SYNC = ("open", "record", "job", "save", "call", "effect", "contended", "fork", "gc", "close")
ASYNC = ("arecord", "ajob", "asave")
WAYS = {
    "injected": (Injection, SYNC + ASYNC),
    "signal": (Signal, SYNC + ASYNC),
    "cancelled": (Cancellation, ASYNC),
}
HANG_SECONDS = 60
SETTLE_SECONDS = 10  # a server sees a closed connection a moment later, and threads take one to end
KEPT = []  # every interrupter, with the exception that it caught
SESSIONS = """SELECT state, query FROM pg_stat_activity
WHERE application_name = current_setting('search_path')"""


class Trial:
    """One store, and the operations that can be interrupted."""

    def __init__(self, location, name):
        self.location, self.name = location, name
        self.store = casstore.open(location)
        self.numbers = count()
        self.saved = {}  # the states that were acknowledged, by step
        self.tried, self.payments, self.receipts = [], Counter(), set()
        self.forks = []
        effect = casstore.effect(name="pay", id=lambda n: n, reconcile=self._reconcile)
        self.pay, self.apay = effect(lambda n: self._pay(n)), effect(self._async_pay())

    def _pay(self, n):
        self.payments[n] += 1
        return n

    def _async_pay(self):
        async def pay(n):
            await asyncio.sleep(0)
            return self._pay(n)

        return pay

    def _reconcile(self, n):
        assert n not in self.receipts, "an acknowledged effect is in doubt"
        if not self.payments[n]:
            raise casstore.NotApplied
        return n

    def _state(self):
        n = next(self.numbers)
        return {"n": n, "blob": Random(n).randbytes(20_000)}

    def _invoice(self):
        self.tried.append(f"invoice-{next(self.numbers)}")
        return self.tried[-1]

    def _save(self, run):
        state = self._state()
        self.saved[run.save(state).step] = state

    async def _asave(self, run):
        state = self._state()
        self.saved[(await run.asave(state)).step] = state

    def open(self, interrupt):
        self.store.close()
        opened = []
        interrupt(lambda: opened.extend(map(casstore.open, [self.location])))
        self.store = opened[0] if opened else casstore.open(self.location)

    def close(self, interrupt):
        self._save(self.store.run(self.name))
        interrupt(self.store.close)
        with suppress(casstore.StorageError):
            self._save(self.store.run(self.name))  # so the interrupt came before `close` began
            self.store.close()
        self.store = casstore.open(self.location)

    def record(self, interrupt):
        def work():
            with self.store.record(self.name):
                pass

        interrupt(work)

    def job(self, interrupt):
        def work():
            with self.store.record(self.name) as run:
                run.resume()
                run.call("double", lambda n: 2 * n, next(self.numbers))
                self.receipts.add(self.pay(self._invoice()))
                self._save(run)

        interrupt(work)

    def save(self, interrupt):
        interrupt(lambda: self._save(self.store.run(self.name)))

    def call(self, interrupt):
        self._inside(interrupt, lambda run: run.call("double", lambda n: 2 * n, next(self.numbers)))

    def effect(self, interrupt):
        self._inside(interrupt, lambda _: self.receipts.add(self.pay(self._invoice())))

    def _inside(self, interrupt, work):
        """The recording catches the interrupt, and goes on."""
        with self.store.record(self.name) as run:
            run.resume()
            interrupt(lambda: work(run))
            self.receipts.update(map(self.pay, self.tried))
            self._save(run)
            assert run.resume() == self.saved[max(self.saved)], "the call is still under way"

    def contended(self, interrupt):
        """A save that shares its commits with another thread's."""
        stop, run, failures = threading.Event(), self.store.run(self.name), []

        def keep_saving():
            try:
                while not stop.wait(0.001):
                    self._save(run)
            except BaseException as error:
                failures.append(error)

        other = threading.Thread(target=keep_saving)
        other.start()
        try:
            interrupt(lambda: [self._save(run) for _ in range(3)])
        finally:
            stop.set()
            other.join()
        if failures:
            raise failures[0]

    def fork(self, interrupt):
        run, name = self.store.run(self.name), f"{self.name}-{next(self.numbers)}"
        self._save(run)
        interrupt(lambda: self.forks.append(run.fork(name).name))

    def gc(self, interrupt):
        for _ in range(3):
            self.store.run("thinned").save(self._state())
        interrupt(lambda: self.store.gc(keep_last=1, run="thinned"))

    def arecord(self, interrupt):
        async def work():
            async with self.store.record(self.name):
                pass

        interrupt(self._then_record(work))

    def ajob(self, interrupt):
        async def double(n):
            return 2 * n

        async def work():
            async with self.store.record(self.name) as run:
                await run.call("double", double, next(self.numbers))
                self.receipts.add(await self.apay(self._invoice()))
                await self._asave(run)

        interrupt(self._then_record(work))

    def _then_record(self, work):
        """The run must be free when the task goes on, not just when the loop has ended."""

        async def checked():
            try:
                await work()
            except asyncio.CancelledError:
                with self.store.record(self.name):
                    raise

        return checked

    def asave(self, interrupt):
        async def work():
            await self._asave(self.store.run(self.name))

        interrupt(work)

    def check(self):
        with self.store.record(self.name) as run:
            run.resume()
            self.receipts.update(map(self.pay, self.tried))
            self._save(run)
        assert self.payments == Counter(self.tried), "an effect was repeated or skipped"
        for step, state in self.saved.items():
            assert run.restore(step) == state, "an acknowledged step is lost"
        for name in self.forks:
            assert self.store.run(name).restore()


def descriptors():
    links = {}
    for fd in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            links[fd.name] = os.readlink(fd)
    return links


def file_locks():
    locked = []
    for fd, link in descriptors().items():
        with suppress(FileNotFoundError):
            locked += [link] * Path("/proc/self/fdinfo", fd).read_text().count("\nlock:")
    return locked


def settles(what, probe):
    deadline = time.monotonic() + SETTLE_SECONDS
    while left := probe():
        assert time.monotonic() < deadline, f"leaked {what}: {left}"
        time.sleep(0.002)


def in_thread(work):
    """Locks that are reentrant would let the interrupted thread itself through."""
    failures = []

    def guarded():
        try:
            work()
        except BaseException as error:
            failures.append(error)

    thread = threading.Thread(target=guarded)
    thread.start()
    thread.join()
    if failures:
        raise failures[0]


def run_trial(location, sql, way, operation, seed):
    """Returns once an interrupt has landed, and everything is checked."""
    before = set(descriptors().values())
    threads = set(os.listdir("/proc/self/task"))
    trial = Trial(location, f"run-{seed}")
    interrupter = WAYS[way][0](Random(seed))
    KEPT.append(interrupter)
    while interrupter.caught is None:
        getattr(trial, operation)(interrupter.run)
    assert not (held := file_locks()), f"leaked locks: {held}"
    if sql:
        assert not sql("SELECT FROM cas_leases").fetchall(), "leaked a lease"
        settles("a transaction", lambda: sql(f"{SESSIONS} AND state <> 'idle'").fetchall())
    in_thread(trial.check)
    if operation == "gc":
        in_thread(trial.store.gc)
        assert trial.store.verify().ok
    for name in (trial.name, *trial.forks):
        trial.store.delete(name)
    trial.store.close()
    settles("descriptors", lambda: set(descriptors().values()) - before)
    settles("threads", lambda: set(os.listdir("/proc/self/task")) - threads)
    if sql:
        settles("connections", lambda: sql(SESSIONS).fetchall())


def run_trials(plan, server, folder, report):
    """In a child, which ends at its first failure since a leak would spoil the later trials."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    warnings.filterwarnings("ignore", category=casstore.ReplayWarning)
    sys.unraisablehook = lambda _: None  # Python drops an interrupt that lands in a finalizer
    location, sql = folder, None
    if server:
        schema = server.new_schema()
        location = server.url(schema, application_name=schema)
        sql = server.connect(options=f"-c search_path={schema}").execute
    for trial in plan:
        try:
            run_trial(location, sql, *trial)
        except BaseException as error:
            landed = KEPT[-1].caught.__traceback__ if KEPT and KEPT[-1].caught else None
            lines = [*traceback.format_exception(error, limit=-4), "Interrupted at:\n"]
            report.send("".join(lines + traceback.format_tb(landed, -8)))
            break
        report.send(None)
    os._exit(0)


def plan_trials(interrupts, ways=tuple(WAYS), operations=SYNC + ASYNC, seed=0):
    """The ways take turns, and so do the operations of each."""
    choices = {way: [each for each in WAYS[way][1] if each in operations] for way in ways}
    turns = [zip(repeat(way), cycle(each)) for way, each in choices.items() if each]
    cases = islice(cycle(turns), interrupts)
    return [(*next(case), seed + n) for n, case in enumerate(cases)]


def soak(trials, server=None):
    """A description of each failure. Without a server, the store is a directory."""
    plan, failures = list(trials), []
    while plan:
        batch = plan[:100]
        reports, report = multiprocessing.Pipe(duplex=False)
        with reports, report, tempfile.TemporaryDirectory() as folder:
            child = crashing.start(run_trials, batch, server, folder, report)
            for trial in batch:
                plan.remove(trial)
                if failure := reports.recv() if reports.poll(HANG_SECONDS) else "it hung":
                    failures.append(f"{trial}: {failure}")
                    print(failures[-1], file=sys.stderr)
                    break
            child.kill()
            child.join()
    return failures


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interrupts", type=int, default=1000, help="for each backend")
    parser.add_argument("--backends", nargs="+", choices=["lmdb", "postgres"])
    parser.add_argument("--ways", nargs="+", choices=list(WAYS), default=list(WAYS))
    parser.add_argument("--operations", nargs="+", choices=SYNC + ASYNC, default=SYNC + ASYNC)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=measure.OUT, metavar="DIR")
    args = parser.parse_args(argv)
    trials = plan_trials(args.interrupts, args.ways, args.operations, args.seed)
    if not trials:
        parser.error("these options leave nothing to interrupt")
    results, targets = {}, []
    for backend in args.backends or ["lmdb", "postgres"]:
        with ExitStack() as stack:
            server = None
            if backend == "postgres":
                server = stack.enter_context(postgres.Server(durable=False))
            began = time.monotonic()
            failures = results[backend] = soak(trials, server)
        claim = f"{backend}: {len(trials):,} interrupts leak and lose nothing"
        measured = f"{len(failures)} failed, in {time.monotonic() - began:.0f} s"
        targets.append(measure.Target(claim, measured, not failures))
    measure.report("interrupts", results, [], data=None, targets=targets, out=args.out)
    return int(any(results.values()))


if __name__ == "__main__":
    sys.exit(main())
