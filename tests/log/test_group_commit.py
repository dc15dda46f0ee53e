"""Writes that wait for one commit share the next."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import casstore
from tests.support.crashing import die, killed


class Gate:
    """Holds up a backend's first commit, so that the writes behind it gather."""

    def __init__(self, store, backend, monkeypatch):
        store.run("warm").save({})
        self.sizes, self.is_reached, self.is_open = [], threading.Event(), threading.Event()
        self.after_commit = lambda: None
        real = backend.commit

        def commit(changes, chunks):
            changes = list(changes)
            if not self.is_reached.is_set():
                self.is_reached.set()
                self.is_open.wait(10)
            real(changes, chunks)
            self.sizes.append(len(changes))
            self.after_commit()

        monkeypatch.setattr(backend, "commit", commit)


def together(store, gate, *writes):
    """Queues these coroutines behind a commit that is held up."""

    async def main():
        first = asyncio.ensure_future(store.run("first").asave({}))
        await asyncio.to_thread(gate.is_reached.wait)
        tasks = list(map(asyncio.ensure_future, writes))
        await asyncio.sleep(0)
        gate.is_open.set()
        return (await asyncio.gather(first, *tasks, return_exceptions=True))[1:]

    return asyncio.run(main())


@pytest.fixture
def store(any_backend):
    with casstore.open(any_backend) as store:
        yield store


@pytest.fixture
def gate(store, any_backend, monkeypatch):
    monkeypatch.setattr("casstore._log.queue._STALLED_SECONDS", 10)
    return Gate(store, any_backend, monkeypatch)


def test_waiting_writes_share_a_commit_and_keep_their_order(store, gate):
    writes = [store.run(f"r{n % 4}").aupdate(append={"seen": [n]}) for n in range(20)]
    snapshots = together(store, gate, *writes)
    assert gate.sizes == [1, 4]
    assert [snapshot.step for snapshot in snapshots] == [n // 4 for n in range(20)]
    assert store.run("r1").restore() == {"seen": [1, 5, 9, 13, 17]}
    assert store.verify().ok


def test_one_callers_refusal_or_conflict_does_not_fail_the_others(store, any_backend, monkeypatch):
    for name in ("stale", "text", "raced"):
        store.run(name).save({"field": "text"})
    casstore.open(any_backend).run("raced").save({"field": "from elsewhere"})
    stale, text, raced, fine = together(
        store,
        Gate(store, any_backend, monkeypatch),
        store.run("stale").aupdate({"n": 1}, if_step=7),
        store.run("text").aupdate(append={"field": [1]}),
        store.run("raced").aupdate({"n": 1}),
        store.run("fine").asave({"n": 1}),
    )
    assert (type(stale), type(text)) == (casstore.Outdated, casstore.InvalidInput)
    assert (raced.step, fine.step) == (2, 0)
    assert store.run("raced").restore() == {"field": "from elsewhere", "n": 1}
    assert [store.run(name).latest().step for name in ("stale", "text")] == [0, 0]


@pytest.mark.parametrize("was_applied", [False, True])
def test_an_interrupted_commit_neither_loses_nor_repeats_the_others(
    was_applied, store, any_backend, gate, monkeypatch
):
    class Interrupt(Exception):
        pass

    held_up, calls = any_backend.commit, []

    def commit(changes, chunks):
        calls.append(None)
        if len(calls) != 2 or was_applied:
            held_up(changes, chunks)
        if len(calls) == 2:
            raise Interrupt

    monkeypatch.setattr(any_backend, "commit", commit)
    results = together(store, gate, *(store.run(name).asave({}) for name in "abc"))
    steps = {run.name: run.steps for run in store.runs()}
    others = [
        name for name, result in zip("abc", results, strict=True) if type(result) is not Interrupt
    ]
    assert len(others) >= 2
    assert [steps[name] for name in others] == [1] * len(others)


def test_a_stalled_commit_holds_up_only_its_own_run(store, any_backend, monkeypatch):
    gate = Gate(store, any_backend, monkeypatch)
    with ThreadPoolExecutor(2) as pool:
        stalled = pool.submit(store.run("slow").save, {"n": 0})
        gate.is_reached.wait()
        behind = pool.submit(store.run("slow").save, {"n": 1})
        time.sleep(0.1)
        store.run("other").save({})
        assert not (stalled.done() or behind.done())
        gate.is_open.set()
    assert (stalled.result().step, behind.result().step) == (0, 1)


def test_every_save_that_returned_survives_a_kill(location, tmp_path):
    def job():
        def save(name):
            for number in range(1000):
                store.run(name).update(append={"numbers": [number]})
                with (tmp_path / name).open("a") as file:
                    file.write(".")
                if number == 30:
                    die()

        with casstore.open(location) as store, ThreadPoolExecutor(8) as pool:
            pool.map(save, "abcdefgh")

    killed(job)
    with casstore.open(location) as store:
        for file in tmp_path.glob("?"):
            numbers = store.run(file.name).restore()["numbers"]
            assert numbers == list(range(len(numbers)))
            assert len(numbers) - len(file.read_text()) in (0, 1)
        assert store.verify().ok
