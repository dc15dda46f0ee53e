import asyncio
import contextlib
import uuid

import pytest

import casstore
from tests.support.crashing import die, in_child, killed

from .jobs import batch, tools_for


def test_a_forgotten_call_alone_runs_again(location, tally):
    in_child(batch, location, tally, 5)
    with casstore.open(location) as store:
        run = store.run("job")
        [bad] = [call for call in run.calls(name="read") if call.args == {"doc": "3"}]
        assert run.forget(bad) == [bad.id]
        [listed] = run.calls(status="forgotten")
        assert (listed.id, listed.result) == (bad.id, "text of 3")
        assert store.verify().ok
    for _ in range(2):
        in_child(batch, location, tally, 5, from_start=True)
        assert tally.counts() == {"read": 6, "classify": 5, "summarize": 5, "pay": 1}


def test_a_call_since_the_last_snapshot_runs_again_at_a_plain_resume(path, tally):
    killed(batch, path, tally, 3, dies_at="1")
    with casstore.open(path) as store:
        run = store.run("job")
        run.forget(list(run.calls(name="classify"))[-1].id)
    in_child(batch, path, tally, 3)
    assert tally.counts() == {"read": 3, "classify": 4, "summarize": 3, "pay": 1}


def checkout(path, tally, decorator=casstore.tool, *, fresh_id=False, dies=False):
    read, classify, _, pay = tools_for(tally)

    @decorator
    def order():
        tally.add("order")
        text = classify(read("cart"))
        if dies:
            die()
        return text, pay(uuid.uuid4().hex if fresh_id else "inv-1", 5)

    @casstore.tool
    def shop():
        return order()

    with casstore.open(path) as store, store.record("job"):
        return shop()


def forget(path, name):
    with casstore.open(path) as store:
        run = store.run("job")
        run.forget(*run.calls(name=name))
        return [call.name for call in run.calls(status="forgotten")]


def test_the_calls_around_it_are_forgotten_and_their_effects_replay(path, tally):
    first = in_child(checkout, path, tally)
    assert forget(path, "read") == ["shop", "order", "read"]
    killed(checkout, path, tally, dies=True)
    assert in_child(checkout, path, tally) == in_child(checkout, path, tally) == first
    assert tally.counts() == {"order": 3, "read": 2, "classify": 1, "pay": 1}


@pytest.mark.parametrize("decorator", [casstore.tool, casstore.restartable])
def test_a_forgotten_call_cannot_repeat_its_effect_under_a_new_id(path, tally, decorator):
    in_child(checkout, path, tally, decorator, fresh_id=True)
    forget(path, "read")
    for _ in range(2):
        with pytest.raises(casstore.EffectMismatch, match="another id"):
            in_child(checkout, path, tally, decorator, fresh_id=True)
    assert tally["pay"] == 1


def test_a_call_inside_an_effect_is_forgotten_without_the_effect(store, tally):
    read = tools_for(tally)[0]

    @casstore.effect(id=lambda: "once")
    def send():
        return read("letter")

    with store.record("job") as run:
        send()
    with pytest.warns(casstore.ReplayWarning, match="inside the effect 'send'"):
        run.forget(*run.calls(name="read"))
    with store.record("job", from_start=True):
        send()
    assert tally["read"] == 1


def test_forgetting_an_old_outcome_leaves_the_newer_one(store, tally):
    read = tools_for(tally)[0]
    for attempt in range(3):
        with store.record("job") as run:
            read("a")
        if attempt == 0:
            [old] = run.calls()
        run.forget(old)
    assert tally["read"] == 2


def test_a_forgotten_call_is_not_replayed_for_a_test(store, tally):
    read = tools_for(tally)[0]
    with store.record("job") as run:
        read("a")
    asyncio.run(run.aforget(*run.calls()))
    with pytest.raises(casstore.ReplayMiss), store.record("job", replay_only=True):
        read("a")


def test_what_cannot_be_forgotten_is_named_and_nothing_else_is(path, store, tally):
    batch(path, tally, 1)
    run = store.run("job")
    first, *_, payment = run.calls()
    for wrong, error, cause in [
        (payment, casstore.InvalidInput, "'pay': it is an effect"),
        ("pay:inv-1", casstore.InvalidInput, "it is an effect"),
        ("7.7", casstore.NotFound, "no call with the id '7.7'"),
        ("1.0", casstore.NotFound, "no call with the id"),
        ("read", casstore.NotFound, "no call with the id 'read'"),
        (3, casstore.InvalidInput, "not int"),
    ]:
        with pytest.raises(error, match=cause):
            run.forget(first, wrong)
    assert not list(run.calls(status="forgotten"))
    with pytest.raises(casstore.InvalidInput, match="belongs to run 'job'"):
        run.fork("other").forget(first)
    with pytest.raises(casstore.NotFound, match="no run named"):
        store.run("missing").forget("0.1")


def test_a_run_that_is_being_recorded_is_refused(path, store, tally):
    batch(path, tally, 1)
    with store.record("job") as run, casstore.open(path) as other:
        with pytest.raises(casstore.InvalidInput, match="inside the run's recording"):
            run.forget("0.1")
        with pytest.raises(casstore.RunLocked):
            other.run("job").forget("0.1")


def test_it_stays_forgotten_in_a_copy_and_an_export(path, tmp_path, store, tally):
    batch(path, tally, 2)
    store.run("job").forget("0.1")
    store.export_file(tmp_path / "export")
    with casstore.open(tmp_path / "a") as imported, casstore.open(tmp_path / "b") as copied:
        imported.import_file(tmp_path / "export")
        store.copy(copied, reseal=True)
    for paid, name in enumerate("ab", 3):
        batch(tmp_path / name, tally, 2, from_start=True)
        assert tally["read"] == paid


@pytest.mark.parametrize("history", ["failed since", "resolved", "unfinished"])
def test_no_history_lets_a_forgotten_call_give_its_effect_a_new_id(store, tally, history):
    def job(stops_at=None):
        def reach(place, error=OSError):
            if place == stops_at:
                raise error

        @casstore.tool
        def new_order():
            tally.add("order")
            return tally["order"]

        @casstore.effect(id=lambda order: order)
        def pay(order):
            tally.add("pay")
            reach("pay")

        @casstore.tool
        def buy():
            reach("start")
            pay(new_order())
            reach("end", KeyboardInterrupt)

        with contextlib.suppress(OSError, KeyboardInterrupt), store.record("job"):
            buy()

    run = store.run("job")
    job({"resolved": "pay", "unfinished": "end"}.get(history))
    if history == "resolved":
        run.resolve("pay:1", result=None)
        job()
    run.forget(*run.calls(name="new_order"))
    if history == "failed since":
        job("start")
    for _ in range(2):
        with pytest.raises(casstore.EffectMismatch, match="another id"):
            job()
    assert tally["pay"] == 1
