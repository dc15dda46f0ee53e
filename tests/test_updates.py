"""Steps that are stored by what changed."""

import asyncio
import os
import random
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import casstore
from casstore import Contract, Secret
from tests.support.crashing import FORK, die, killed
from tests.support.internals import decoded_bytes, set_limits

KEY = bytes(32)
CONTRACTS = {
    "none": None,
    "sealed lists": Contract(encrypt=["a", "b"]),
    "inside items": Contract(encrypt=["a.*.text"], drop=["**.n"]),
    "by index": Contract(encrypt=["a.1", "b.2.text"]),
    "dropped": Contract(drop=["a"]),
}


def item(size):
    return {"text": random.Random(size).randbytes(size).hex(), "n": size}


items = st.lists(st.sampled_from([0, 40, 3000, 9000]).map(item), max_size=3)
edits = st.dictionaries(
    st.sampled_from("abc"), st.tuples(st.sampled_from(["set", "remove", *["append"] * 4]), items)
)


@pytest.mark.parametrize("contract", CONTRACTS.values(), ids=CONTRACTS)
def test_an_update_equals_the_save_that_it_stands_for(contract, monkeypatch):
    set_limits(monkeypatch, segment_records=3)

    @settings(max_examples=20, deadline=None, derandomize=True)
    @given(st.lists(st.tuples(edits, st.booleans()), min_size=6, max_size=14))
    def check(steps):
        with tempfile.TemporaryDirectory() as folder:
            store, state = casstore.open(folder, contract=contract, key=KEY), {}
            for edit, reopens in steps:
                if reopens:
                    store.close()
                    store = casstore.open(folder, contract=contract, key=KEY)
                fields, append, remove = (
                    {name: new for name, (how, new) in edit.items() if how == wanted}
                    for wanted in ("set", "append", "remove")
                )
                state = {name: value for name, value in state.items() if name not in remove}
                state |= fields | {name: state.get(name, []) + new for name, new in append.items()}
                store.run("updated").update(fields, append=append, remove=list(remove))
                store.run("saved").save(state)
            with store:
                for step in range(len(steps)):
                    saved, updated = (store.run(n).restore(step) for n in ("saved", "updated"))
                    assert list(updated.items()) == list(saved.items())
                assert store.verify().ok

    check()


def test_appends_go_on_in_a_new_process_and_past_each_size_of_header(location):
    def job(first, end):
        with casstore.open(location) as store:
            for number in range(first, end):
                store.run("r").update(append={"numbers": [number]})
        die()

    with casstore.open(location) as store:
        store.run("r").save({"numbers": list(range(65_530))})
    killed(job, 65_530, 65_534)
    killed(job, 65_534, 65_540)
    with casstore.open(location) as store:
        assert store.run("r").restore() == {"numbers": list(range(65_540))}
        assert store.run("r").restore(1) == {"numbers": list(range(65_531))}


def test_an_append_to_a_long_list_reads_none_of_it(backend, spied, monkeypatch):
    run = spied.run("r")
    run.save({"items": [item(10_000 + n) for n in range(50)]})
    monkeypatch.setattr(backend, "chunks", lambda ids: pytest.fail("read") if ids else {})
    for number in range(300):
        run.update(append={"items": [number]})
    monkeypatch.undo()
    assert run.restore()["items"][50:] == list(range(300))


@pytest.mark.parametrize("contract", [None, Contract(encrypt=["seen"])])
def test_concurrent_appends_lose_nothing(contract, path):
    def append(number):
        with casstore.open(path, contract=contract, key=KEY) as store:
            store.run("r").update(append={"seen": [number]})

    async def in_order(run):
        await asyncio.gather(*(run.aupdate(append={"seen": [n]}) for n in range(20, 30)))

    with casstore.open(path, contract=contract, key=KEY) as store, ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(20)))
        asyncio.run(in_order(store.run("r")))
        seen = store.run("r").restore()["seen"]
    assert (sorted(seen[:20]), seen[20:]) == (list(range(20)), list(range(20, 30)))


def test_appended_items_pass_the_contract(path):
    contract = Contract(allow=["open"], encrypt=["sealed", "open.*.email"], drop=["gone.0"])
    with casstore.open(path, contract=contract, key=KEY) as store:
        run = store.run("r")
        run.update(append={"sealed": ["canary"], "open": [{"email": "canary"}, Secret("canary")]})
        with pytest.raises(casstore.ContractViolation, match="'other'"):
            run.update(append={"other": [1]})
        with pytest.raises(casstore.ContractViolation, match=r"gone\.0"):
            run.update(append={"gone": [1]})
        assert b"canary" not in decoded_bytes(store)


@pytest.mark.parametrize(
    ("rules", "items"),
    [
        ({"drop": ["a.0.0"]}, [[1, 2, 3]] * 3),
        ({"encrypt": ["a"], "drop": ["a.*.parts.0"]}, [{"parts": [1, 2, Secret("canary")]}] * 3),
        ({"encrypt": ["a"], "drop": ["a.1.0", "a.*.2"]}, [[1, 2, 3, "canary"]] * 3),
        ({"encrypt": ["a"], "drop": ["**.handle"]}, [{"handle": object(), "n": "canary"}] * 2),
        ({"encrypt": ["a.1"]}, [Secret("canary"), "canary", Secret("canary"), 3]),
        ({"allow": ["a.0.x", "a.1.y"]}, [{"x": 1}, {"y": 2}]),
    ],
)
def test_each_appended_item_passes_the_contract_once_and_at_its_own_index(rules, items, path):
    with casstore.open(path, contract=Contract(**rules), key=KEY) as store:
        store.run("saved").save({"a": items})
        for new in items:
            store.run("updated").update(append={"a": [new]})
        assert store.run("updated").restore() == store.run("saved").restore()
        assert b"canary" not in decoded_bytes(store)


def before_next_call(backend, method, action, monkeypatch):
    real = getattr(backend, method)

    def call(*arguments):
        monkeypatch.setattr(backend, method, real)
        action()
        return real(*arguments)

    monkeypatch.setattr(backend, method, call)


@pytest.mark.parametrize("contract", [None, Contract(encrypt=["a"])], ids=["clear", "sealed"])
@pytest.mark.parametrize("moment", ["chunks", "commit"])
@pytest.mark.parametrize("change", ["replaced", "deleted", "made again"])
def test_an_append_builds_on_the_run_as_it_is_at_the_commit(
    change, moment, contract, path, backend, monkeypatch
):
    def interfere():
        if change != "replaced":
            other.delete("r")
        if change != "deleted":
            other.run("r").save({"a": ["new"]})
        other.gc(keep_last=1)

    with (
        casstore.open(path, contract=contract, key=KEY) as other,
        casstore.open(backend, contract=contract, key=KEY) as store,
    ):
        other.run("r").save({"a": [item(40_000)]})
        store.run("warm").save({})
        before_next_call(backend, moment, interfere, monkeypatch)
        store.run("r").update(append={"a": ["x"]})
        assert store.run("r").restore() == {"a": ["x"] if change == "deleted" else ["new", "x"]}


def test_a_logged_call_does_not_let_an_update_keep_fields_from_before_the_contract(path):
    with casstore.open(path) as store:
        store.run("r").save({"password": "canary"})
    with (
        casstore.open(path, contract=Contract(drop=["password"])) as store,
        store.record("r") as run,
    ):
        run.call("f", lambda: 1)
        with pytest.raises(casstore.ContractViolation, match="save the whole state once"):
            run.update({"n": 1})
        run.save(run.restore())
        run.update({"n": 1})
        assert run.restore() == {"n": 1}


def append_and_exit(run, number):
    run.update(append={"a": [number]})
    os._exit(0)  # without waiting for the parent's pool


def test_a_child_that_is_forked_among_saving_threads_can_append_to_a_sealed_list(path):
    def save(name):
        while not is_done.is_set():
            store.run(name).save({})

    is_done, interval = threading.Event(), sys.getswitchinterval()
    contract = Contract(encrypt=["a"])
    with casstore.open(path, contract=contract, key=KEY) as store, ThreadPoolExecutor(6) as pool:
        run = store.run("r")
        run.update(append={"a": []})
        pool.map(save, "abcdef")
        sys.setswitchinterval(1e-5)  # so that a thread often pauses while it holds a lock
        try:
            for number in range(40):
                child = FORK.Process(target=append_and_exit, args=(run, number))
                child.start()
                child.join(20)
                child.kill()
                assert child.exitcode == 0
        finally:
            sys.setswitchinterval(interval)
            is_done.set()
        assert run.restore() == {"a": list(range(40))}


def test_async_appends_to_a_sealed_list_keep_their_order_off_the_loop(path, backend, monkeypatch):
    async def main():
        def commit(*arguments):
            committers.add(threading.get_ident())
            is_submitted.wait(10)
            real(*arguments)

        real, is_submitted = backend.commit, threading.Event()
        monkeypatch.setattr(backend, "commit", commit)
        before_next_call(backend, "commit", lambda: other.run("r").update({"n": 1}), monkeypatch)
        steps = [run.aupdate(append={"a": [n]}) for n in range(5)]
        tasks = list(map(asyncio.ensure_future, [*steps, run.aupdate(label="async")]))
        await asyncio.sleep(0)
        tasks[2].cancel()
        on_the_loop = threading.get_ident() in committers
        is_submitted.set()
        run.update(label="sync")
        await asyncio.wait(tasks)
        return on_the_loop

    contract, committers = Contract(encrypt=["a"]), set()
    with (
        casstore.open(path, contract=contract, key=KEY) as other,
        casstore.open(backend, contract=contract, key=KEY) as store,
    ):
        run = store.run("r")
        run.save({})
        assert not asyncio.run(main())
        assert run.restore() == {"n": 1, "a": list(range(5))}
        assert [step.label for step in run.history()][-2:] == ["async", "sync"]


@pytest.mark.parametrize("contract", [None, Contract(encrypt=["a"])], ids=["clear", "sealed"])
def test_cancelled_appends_are_stored_before_the_store_closes(contract, path):
    async def main(run):
        tasks = [asyncio.ensure_future(run.aupdate(append={"a": [n]})) for n in range(30)]
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()

    with casstore.open(path, contract=contract, key=KEY) as store:
        asyncio.run(main(store.run("r")))
    with casstore.open(path, key=KEY) as store:
        assert store.run("r").restore() == {"a": list(range(30))}


def test_cancelled_appends_are_stored_before_their_recording_ends(path):
    async def main():
        async with store.record("r") as run:
            tasks = [asyncio.ensure_future(run.aupdate(append={"a": [n]})) for n in range(30)]
            await asyncio.sleep(0)
            for task in tasks:
                task.cancel()

    with casstore.open(path, contract=Contract(encrypt=["a"]), key=KEY) as store:
        asyncio.run(main())
        assert store.run("r").restore() == {"a": list(range(30))}


def test_if_step(location):
    with casstore.open(location) as store, casstore.open(location) as other:
        run = store.run("r")
        with pytest.raises(casstore.Outdated):
            run.update({"n": 0}, if_step=0)
        assert (run.latest(), list(store.runs())) == (None, [])
        first = run.save({"n": 0}, label="first")
        assert run.latest() == asyncio.run(run.alatest()) == first
        other.run("r").update({"n": 1}, if_step=0)
        with pytest.raises(casstore.Outdated, match="step 0"):
            run.update({"n": 2}, if_step=0)
        other.run("r").update({"n": 3})
        assert run.update(if_step=2).step == 3
        assert run.restore() == {"n": 3}


def test_an_update_in_a_recording_is_a_boundary(store):
    for expected in ([1], [1, 2]):
        with store.record("job") as run:
            state = run.resume({"results": []})
            result = run.call("next", lambda: len(state["results"]) + 1)  # noqa: B023
            with pytest.raises(casstore.Outdated):
                run.update(if_step=9)
            run.update(append={"results": [result]})
        assert store.run("job").restore() == {"results": expected}


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"append": {"text": ["x"]}}, "'text': it is not a list"),
        ({"append": {"long": ["x"]}}, "'long': it is not a list"),
        ({"append": {"pair": ["x"]}}, "'pair': it is not a list"),
        ({"append": {"new": "abc"}}, "lists of new items"),
        ({"append": ["x"]}, "append must be a dict"),
        ({"remove": "text"}, "remove must be a list"),
        ({"fields": {"a": []}, "append": {"a": [1]}}, "'a' is in more than one"),
        ({"append": {"a": [1]}, "remove": ["a"]}, "'a' is in more than one"),
        ({"if_step": -1}, "if_step"),
        ({"if_step": True}, "if_step"),
    ],
)
def test_a_bad_update_stores_nothing(arguments, problem, store):
    run = store.run("r")
    run.save({"text": "abc", "long": "x" * 99_999, "pair": (1, 2)})
    with pytest.raises(casstore.InvalidInput, match=problem):
        run.update(**arguments)
    assert run.latest().step == 0


def test_runs_by_prefix(location):
    long = "x" * 300
    names = ["user-7", "user-7/a", "user-7/é", "user-70/a", "user_7/a", f"{long}a", f"{long}b"]
    with casstore.open(location) as store:
        for name in names:
            store.run(name).save({})
        for prefix in ("user-7/", "user_", "%", f"{long}a", "", "user-7/é"):
            found = {run.name for run in store.runs(prefix=prefix)}
            assert found == {name for name in names if name.startswith(prefix)}


SHAPES = {
    "field": (Contract(encrypt=["text"]), lambda text: {"text": text}),
    "bytes": (Contract(encrypt=["text"]), lambda text: {"text": text.encode()}),
    "nested": (Contract(encrypt=["notes"]), lambda text: {"notes": {"n": len(text), "text": text}}),
    "secret": (None, lambda text: {"text": Secret(text)}),
}


@pytest.mark.parametrize(("contract", "shape"), SHAPES.values(), ids=SHAPES)
def test_a_sealed_text_that_grows_costs_little_more_than_its_length(contract, shape, path):
    text = random.Random(0).randbytes(50_000).hex()
    for start in range(0, 100, 10):
        with casstore.open(path, contract=contract, key=KEY) as store:
            run = store.run("r")
            assert not start or run.restore() == shape(text[: start * 1000])
            for step in range(start, start + 10):
                run.save(shape(text[: (step + 1) * 1000]))
    with casstore.open(path, contract=contract, key=KEY) as store:
        assert store.run("r").restore(41) == shape(text[:42_000])
        assert store.stats().stored_bytes < 2 * len(text)
        assert text[:32].encode() not in decoded_bytes(store)


def test_a_guess_in_another_run_at_the_start_of_a_sealed_text_shows_nothing(tmp_path):
    def cost_of_secret(guess):
        with casstore.open(tmp_path / guess, contract=Contract(encrypt=["text"]), key=KEY) as store:
            for text in (known, known + guess):
                store.run("guesser").save({"text": text})
            store.run("victim").save({"text": known + "7319"})
            return next(store.runs(prefix="victim")).logical_bytes

    known = "A known prompt. " * 500
    assert cost_of_secret("7") == cost_of_secret("8")


def test_a_sealed_text_does_not_differ_from_itself_by_how_it_grew(path):
    for lengths in ([3000, 4000, 5000], [5000]):
        with casstore.open(path, contract=Contract(encrypt=["text"]), key=KEY) as store:
            for length in lengths:
                store.run("r").save({"text": "x" * length})
    with casstore.open(path, key=KEY) as store:
        assert store.run("r").diff(2, 3) == []
        assert [change.path for change in store.run("r").diff(1, 3)] == ["text"]
