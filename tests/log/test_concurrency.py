import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import casstore

from .processes import forked, in_child, python

STEPS = 30


def write_shared(store, writer):
    """Each save must land on its own step, and each update must keep the others' fields."""
    text = random.Random(writer).randbytes(10_000)
    for count in range(STEPS):
        state = {f"w{writer}": [count, text]}
        step = store.run("shared").update(state).step
        assert store.run("shared").restore(step, fields=list(state)) == state
        assert store.run(f"own {writer}").save(state).step == count


def assert_nothing_lost(store, writers):
    run = store.run("shared")
    history = list(run.history())
    assert [snapshot.step for snapshot in history] == list(range(writers * STEPS))
    assert [s.parent for s in history[1:]] == [s.id for s in history[:-1]]
    assert [count for count, _ in run.restore().values()] == [STEPS - 1] * writers


def test_threads_share_a_store(any_store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(write_shared, any_store), range(4)))
    assert_nothing_lost(any_store, 4)


def test_threads_that_each_open_the_store(location):
    def work(writer):
        with casstore.open(location) as store:
            write_shared(store, writer)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    with casstore.open(location) as store:
        assert_nothing_lost(store, 4)


def test_processes_race_to_create_and_write_a_store(location):
    def work(writer):
        with casstore.open(location) as store:
            write_shared(store, writer)

    for wait in [forked(partial(work, writer)) for writer in range(4)]:
        wait()
    with casstore.open(location) as store:
        assert_nothing_lost(store, 4)


def test_a_server_forks_while_its_threads_write(any_store):
    any_store.run("warm").save({})
    with ThreadPoolExecutor(2) as pool:
        threads = [pool.submit(write_shared, any_store, writer) for writer in (0, 1)]
        for wait in [forked(partial(write_shared, any_store, writer)) for writer in (2, 3)]:
            wait()
        in_child(any_store.close)
    for thread in threads:
        thread.result()
    assert_nothing_lost(any_store, 4)


def test_two_writers_take_turns_on_one_run(location):
    with casstore.open(location) as one, casstore.open(location) as other:
        for step in range(110):
            state = {"items": list(range(300 + step))}
            assert (one, other)[step % 2].run("r").save(state).step == step
        assert all(len(one.run("r").restore(n)["items"]) == 300 + n for n in range(110))


def test_a_reader_sees_only_whole_steps(any_store):
    run, done = any_store.run("r"), threading.Event()
    run.save({"items": [], "count": 0})

    def read():
        seen = 0
        while not done.is_set():
            state = run.restore()
            assert state["count"] >= seen and state["items"] == ["text" * 50] * state["count"]
            seen = state["count"]

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for count in range(110):
                run.save({"items": ["text" * 50] * count, "count": count})
        finally:
            done.set()
        reading.result()


def test_a_killed_writer_loses_no_acknowledged_step(location):
    writer = """
        import casstore, random, sys
        run = casstore.open(sys.argv[1]).run("r")
        step = sum(1 for _ in run.history())
        while True:
            print(run.save({"n": step, "data": random.Random(step // 3).randbytes(30_000)}).step,
                  flush=True)
            step += 1
    """
    for lines in (1, 9, 100):
        with python(writer, location) as process:
            printed = [process.stdout.readline() for _ in range(lines)]
            process.kill()
            acknowledged = int([*printed, *process.stdout.read().split()][-1])
        with casstore.open(location) as store:
            run = store.run("r")
            latest = run.restore()["n"]
            assert latest in (acknowledged, acknowledged + 1)
            for step in range(latest - lines + 1, latest + 1):
                assert run.restore(step)["data"] == random.Random(step // 3).randbytes(30_000)
