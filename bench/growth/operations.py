"""What is timed. Each generator prepares one use of an operation, and yields the part to time."""

import io
import itertools
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from random import Random

import casstore
from casstore._cli import main as command_line

from . import stores
from .stores import RUN, look, run_name, state


@dataclass
class Subject:
    location: str
    store: casstore.Store
    count: int
    chance: Random = field(default_factory=lambda: Random(0))

    def __post_init__(self):
        self.unused = itertools.count(self.count)  # numbers that no item has yet
        self.run = self.store.run(RUN)

    def old(self, start=0, step=1):
        """The numbers of the stored items, shuffled."""
        numbers = range(start, self.count, step)
        return self.chance.sample(numbers, len(numbers))

    def call_ids(self, stride=1):
        """Those of the stored calls, shuffled. A call may take `stride` entries."""
        steps = self.run.latest() and stores.BATCH
        for number in self.old():
            step, entry = divmod(number, steps) if steps else (0, number)
            yield f"{step}.{entry * stride + 1}"

    def command(self, *arguments):
        with redirect_stdout(io.StringIO()):
            assert command_line([*arguments, "--store", self.location]) == 0

    def go_on(self):
        """Some operations read the open segment, so each use should find it filled differently."""
        with self.store.record(RUN) as run:
            run.resume()
            look(next(self.unused))
            run.save(state(0))


# Among many runs


def open_and_close(subject):
    while True:
        yield lambda: casstore.open(subject.location).close()


def save_to_a_run(subject):
    for number in subject.old():
        yield partial(subject.store.run(run_name(number)).save, state(-1))


def save_a_new_run(subject):
    for number in subject.unused:
        yield partial(subject.store.run(run_name(number)).save, state(number))


def restore_a_run(subject):
    for number in subject.old():
        yield subject.store.run(run_name(number)).restore


def fork_a_run(subject):
    for number in subject.old():
        yield partial(subject.store.run(run_name(number)).fork, f"{run_name(number)}/fork")


def list_the_first_50(subject):
    while True:
        yield lambda: list(itertools.islice(subject.store.runs(), 50))


def list_a_prefix(subject):
    for number in subject.old():
        yield partial(list, subject.store.runs(prefix=f"user-{number // 10}/"))


def record_a_new_run(subject):
    def job(number):
        with subject.store.record(run_name(number)) as run:
            run.resume()
            look(number)
            stores.send(number)

    return (partial(job, number) for number in subject.unused)


def delete_a_run(subject):
    for number in subject.old():
        yield partial(subject.store.delete, run_name(number))


# In one long run


def start_and_end(subject):
    def job():
        with subject.store.record(RUN):
            pass

    while True:
        yield job


def start_resume_and_end(subject):
    def job(store):
        with store.record(RUN) as run:
            run.resume()

    while True:
        subject.go_on()
        with casstore.open(subject.location) as store:  # which has cached nothing
            yield partial(job, store)


def new_call(subject):
    return _in_one_recording(subject, lambda run, number: look(number), subject.unused)


def replayed_call(subject):
    with subject.store.record(RUN, from_start=True, replay_only=True):
        yield from (partial(look, number) for number in range(subject.count))


def replayed_call_out_of_order(subject):
    with subject.store.record(RUN, from_start=True, replay_only=True):
        yield from (partial(look, number) for number in subject.old())


def save(subject):
    return _in_one_recording(subject, lambda run, number: run.save(state(number)), subject.unused)


def restore_a_step(subject):
    for number in subject.old():
        yield partial(subject.run.restore, number // stores.BATCH)


def log_last_20(subject):
    while True:
        subject.run.save(state(0))
        yield partial(subject.command, "log", RUN, "--last", "20")


def show_call(subject):
    return (partial(subject.command, "show", RUN, "--call", id) for id in subject.call_ids())


def show_effect(subject):
    return (partial(subject.command, "show", RUN, "--call", id) for id in subject.call_ids(2))


def show_open_effect(subject):
    for step in subject.old():
        yield partial(subject.command, "show", RUN, "--call", f"{step // stores.BATCH}.1")


def forget(subject):
    return (partial(subject.run.forget, id) for id in subject.call_ids())


def show_call_after_forget(subject):
    return show_call(subject)


def log_last_20_after_forget(subject):
    return log_last_20(subject)


def new_effect(subject):
    return _first_in_a_recording(subject, stores.send, subject.unused)


def later_effect_with_a_dataclass_id(subject):
    with subject.store.record(RUN) as run:
        run.resume()
        stores.pay(next(subject.unused))
        yield from (partial(stores.pay, number) for number in subject.unused)


def replayed_effect(subject):
    return _first_in_a_recording(subject, stores.send, subject.old(0, len(stores.EFFECTS)))


def ask(subject):
    for number in subject.unused:
        with subject.store.record(RUN) as run:
            run.resume()
            yield partial(stores.leave_waiting, run, number)
            run.save(state(0))


def answer(subject):
    for number in subject.unused:
        with subject.store.record(RUN) as run:
            run.resume()
            stores.leave_waiting(run, number)
            run.save(state(0))
        yield partial(subject.run.answer, f"approve-{number}", True)


def resolve(subject):
    for number in subject.unused:
        with subject.store.record(RUN) as run:
            run.resume()
            stores.leave_in_doubt(number)
            run.save(state(0))
        yield partial(subject.run.resolve, f"send:mail-{number}", result=number)


def answer_an_old_question(subject):
    return (partial(subject.run.answer, f"approve-{n}", True) for n in subject.old(1, 2))


def resolve_an_old_effect(subject):
    return (partial(subject.run.resolve, f"send:mail-{n}", result=n) for n in subject.old(0, 2))


def turn_with_3_calls_in_a_node(subject):
    graph = stores.graph(subject.store)
    for number in subject.unused:
        yield partial(graph.invoke, {"cursor": 3 * number, "stop": 3 * number + 3}, stores.THREAD)


def _in_one_recording(subject, work, numbers):
    with subject.store.record(RUN) as run:
        run.resume()
        yield from (partial(work, run, number) for number in numbers)


def _first_in_a_recording(subject, function, numbers):
    """Later ones would hide a cost that each recording pays once."""
    for number in numbers:
        with subject.store.record(RUN) as run:
            run.resume()
            yield partial(function, number)
            run.save(state(0))


# These must read or copy every item. Each is a plain function, timed whole.


def list_runs(subject):
    assert sum(1 for _ in subject.store.runs())


def resume_and_replay(subject):
    with subject.store.record(RUN) as run:
        run.resume()
        for number in range(subject.count):
            look(number)


def first_effect_with_a_dataclass_id(subject):
    """It may be an earlier effect whose class has since moved or gained a field."""
    with subject.store.record(RUN) as run:
        run.resume()
        stores.pay(next(subject.unused))


def list_calls(subject):
    assert sum(1 for _ in subject.run.calls()) == subject.count


def fork_and_delete(subject):
    subject.run.fork("fork")
    subject.store.delete("fork")


def log_naming_all(subject):
    subject.command("log", RUN, "--last", "20", "--json")


def verify(subject):
    assert subject.store.verify().ok


def copy(subject):
    with tempfile.TemporaryDirectory() as scratch, casstore.open(scratch) as target:
        subject.store.copy(target)


def gc(subject):
    subject.store.gc(keep_last=10)
