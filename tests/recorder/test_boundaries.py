"""Snapshots and the log together: every call is applied once, whatever the crashes."""

import asyncio
import random

import pytest

import casstore
from bench.recorder_soak import kill_at_random
from tests.support.crashing import die, killed


def sampler(tally):
    @casstore.tool
    def sample():
        tally.add("sample")
        return tally["sample"]

    return sample


def test_calls_before_the_snapshot_are_not_applied_again(record, tally):
    def job(die_at=None):
        with record() as run:
            state = run.resume({"samples": []})
            while len(state["samples"]) < 6:
                state["samples"].append(sampler(tally)())
                if len(state["samples"]) == die_at:
                    die()
                run.save(state)
            return state["samples"]

    killed(job, 2)
    killed(job, 5)
    assert job() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_saves_crashes_and_gc_applies_each_call_once(seed, record, store, tally):
    """A save in the middle of a replay must carry over the calls that are still to come."""
    choices = random.Random(seed)

    class Crash(BaseException):
        pass

    for _ in range(200):
        save_rate = choices.choice([0, 0.1, 0.9])
        try:
            with record() as run:
                state = run.resume({"samples": []})
                while len(state["samples"]) < 250:
                    state["samples"].append(sampler(tally)())
                    if choices.random() < save_rate:
                        run.save(state)
                    if choices.random() < 0.03:
                        raise Crash
            break
        except Crash:
            if choices.random() < 0.3:
                store.gc(keep_last=1)
    assert state["samples"] == list(range(1, 251))
    assert store.verify().ok


def test_code_that_never_resumes_replays_from_the_start_even_after_gc(record, store, tally):
    def job():
        with record() as run:
            samples = []
            for _ in range(5):
                samples.append(sampler(tally)())
                run.save({"samples": samples})
            return samples

    assert job() == [1, 2, 3, 4, 5]
    assert store.gc(keep_last=1).dropped_steps == {"job": [0, 1, 2, 3]}
    assert job() == [1, 2, 3, 4, 5]


def test_calls_before_resume_replay_from_the_start(record, store, tally):
    def job(count):
        with record() as run:
            first = sampler(tally)()
            state = run.resume({"samples": []})
            while len(state["samples"]) < count:
                state["samples"].append(sampler(tally)())
                run.save(state)
            return first, state["samples"]

    assert job(2) == (1, [2, 3])
    assert store.gc(keep_last=1).dropped_log_entries == 2
    assert job(3) == (1, [2, 3, 4])


def test_a_snapshot_taken_beside_running_calls_is_no_boundary(record, tally):
    def job(then):
        with record() as run:
            state = run.resume({"done": []})

            def work(item):
                result = run.call("double", lambda item: tally.add(item) or item * 2, item)
                if item == 5:
                    run.save({"done": ["only a part"]})
                    then()
                return result

            state["done"] += run.map(work, range(6), workers=1)
            return state

    killed(job, die)
    assert job(lambda: None) == {"done": [0, 2, 4, 6, 8, 10]}
    assert set(tally.counts().values()) == {1}


def test_a_task_that_holds_an_unapplied_result_makes_a_snapshot_unsafe(store):
    @casstore.tool
    async def fetch():
        return 1

    async def main():
        fetched, may_apply = asyncio.Event(), asyncio.Event()

        async def slow():
            await fetch()
            fetched.set()
            await may_apply.wait()

        async with store.record("job") as run:
            await fetch()
            await asyncio.create_task(run.asave({"safe": "in a child task"}))
            await fetch()
            await asyncio.to_thread(run.save, {"safe": "in a thread"})
            task = asyncio.create_task(slow())
            await fetched.wait()
            await run.asave({"safe": "no"})
            may_apply.set()
            await task

    asyncio.run(main())
    with store.record("job") as run:
        assert run.resume() == {"safe": "in a thread"}


def test_a_twin_that_finished_first_keeps_its_own_result(record):
    def job(first_hangs):
        results = iter(["second"] if first_hangs else ["first"])
        started = []

        @casstore.tool
        async def sample():
            started.append(None)
            if first_hangs and len(started) == 1:
                await asyncio.Event().wait()
            return next(results)

        async def main():
            with record():
                tasks = [asyncio.create_task(sample()) for _ in range(2)]
                if first_hangs:
                    await tasks[1]
                    die()
                return await asyncio.gather(*tasks)

        return asyncio.run(main())

    killed(job, True)
    assert job(False) == ["first", "second"]


def test_calls_inside_a_replayed_tool_are_not_handed_to_others(record, tally):
    @casstore.tool
    def outer():
        return sampler(tally)()

    with record():
        assert outer() == 1
    with record():
        assert (outer(), sampler(tally)()) == (1, 2)


def test_a_plain_handle_on_the_run_saves_through_its_recording(store):
    @casstore.tool
    def inside():
        store.run("job").save({"at": "inside"})

    with store.record("job"):
        store.run("job").save({"at": "outside"})
        inside()
    with store.record("job") as run:
        assert run.resume() == {"at": "outside"}


def test_a_result_that_goes_into_the_state_is_stored_once(store):
    source = random.Random(0)
    with store.record("job") as run:
        state = run.resume({"one by one": {}})
        for size in [2000] * 150 + [50_000] * 4:
            key = str(len(state["one by one"]))
            state["one by one"][key] = run.call(
                "get", lambda key, n: source.randbytes(n), key, size
            )
            run.save(state)
        state["at once"] = run.map(
            lambda item: run.call("get", lambda _: source.randbytes(2000), item), range(250)
        )
        run.save(state)
    assert store.run("job").restore() == state
    assert store.stats().stored_bytes < 1.2 * 1_000_000


@pytest.mark.parametrize("workers", [1, 8])
def test_killed_at_random_moments(workers, tmp_path):
    outcome = kill_at_random(tmp_path, workers=workers, kills=25, seed=workers)
    assert outcome.kills == 25
    assert outcome.problems == []


def test_an_update_on_top_of_an_unsafe_snapshot_applies_nothing_twice(record):
    @casstore.tool
    def price(item):
        return 10

    def job(stop=None):
        with record() as run:
            state = run.resume({"total": 0})
            run.update({"host": "a"})
            if stop == "early":
                return None

            def add(item):
                state["total"] = state.get("total", 0) + price(item)
                run.update({"total": state["total"]})

            run.map(add, "ab", workers=1)
            return state["total"]

    assert job() == 20
    job("early")
    assert job() == 20


@pytest.mark.parametrize("error", [ConnectionError, KeyboardInterrupt])
def test_a_save_on_the_way_out_of_a_failed_map_loses_none_of_its_results(error, record, tally):
    def job(fail_at=None):
        @casstore.tool
        def double(item):
            if item == fail_at:
                raise error
            tally.add(item)
            return item * 2

        with record() as run:
            state = run.resume()
            try:
                state["done"] = run.map(double, range(4), workers=1)
            finally:
                run.save(state)

    with pytest.raises(error):
        job(fail_at=3)
    job()
    assert list(tally.counts().values()) == [1, 1, 1, 1]
    with record() as run:
        assert run.resume() == {"done": [0, 2, 4, 6]}
