import asyncio
import random
from datetime import UTC, datetime

import pytest

import casstore
from tests.support.crashing import die, in_child, killed

from .jobs import batch


@casstore.tool
def invert(number):
    return 1 / number


@casstore.effect(id=lambda invoice: invoice, ignore=["bank"])
def pay(invoice, bank):
    return bank()


def paying(path, bank):
    with casstore.open(path) as store, store.record("job"):
        return pay("inv-42", bank)


def test_calls_are_listed_oldest_first_with_what_they_took_and_gave(location, tally):
    began = datetime.now(UTC)
    in_child(batch, location, tally, 2)
    with casstore.open(location) as store:
        calls = list(store.run("job").calls())
        assert [(call.name, call.step) for call in calls] == [
            *((name, step) for step in (None, 0) for name in ("read", "classify", "summarize")),
            ("pay", 1),
        ]
        payment = calls[-1]
        assert (payment.kind, payment.status, payment.error) == ("effect", "done", None)
        assert payment.args == {"invoice": "inv-1", "cents": 2}
        assert payment.result == {"receipt": "inv-1"}
    assert len({call.id for call in calls}) == 7
    assert all(call.time >= began and 0 <= call.seconds < 60 for call in calls)


def test_filters_and_errors(store):
    with store.record("job") as run:
        invert(2)
        with pytest.raises(ZeroDivisionError):
            invert(0)
        run.call("other", abs, -1)
    [failed] = run.calls(name="invert", status="error")
    assert (failed.args, failed.result) == ({"number": 0}, None)
    assert repr(failed.error) == "ZeroDivisionError('division by zero')"
    assert [call.result for call in run.calls(status="done")] == [0.5, 1]
    assert not list(run.calls(name="nothing")) and not list(store.run("missing").calls())
    with pytest.raises(casstore.InvalidInput, match="status must be one of done, error"):
        run.calls(status="failed")

    async def names():
        return [call.name async for call in run.acalls(status="done")]

    assert asyncio.run(names()) == ["invert", "other"]


def test_values_are_decoded_only_when_read(path):
    contract = casstore.Contract(encrypt=["invert.result"])
    with casstore.open(path, contract=contract, key=bytes(32)) as store, store.record("job"):
        invert(4)
    with casstore.open(path) as store:
        [call] = store.run("job").calls()
        assert call.args == {"number": 4}
        with pytest.raises(casstore.MissingKey):
            _ = call.result


def test_a_call_never_shows_the_values_of_a_run_that_took_its_name(store):
    with store.record("job") as run:
        invert(1)
    [old] = run.calls()
    store.delete("job")
    with store.record("job"):
        invert(2)
    with pytest.raises(casstore.NotFound, match="replaced"):
        _ = old.result


def test_long_and_nested_calls_are_each_listed_once_where_they_began(store):
    draw, expected = random.Random(0), []

    @casstore.tool
    def node(number, children):
        expected.append(number)
        for child in range(children):
            node(f"{number}.{child}", draw.choice([0, 0, 0, 2]))
        return number

    with store.record("job") as run:
        for number, children in enumerate([3, 700, 0, 600]):
            node(str(number), children)
    assert [call.result for call in run.calls()] == expected


@pytest.mark.parametrize(
    "naming", [lambda call: call, lambda call: call.id, lambda _: "pay:inv-42"]
)
def test_an_effect_in_doubt_is_resolved(path, store, naming):
    killed(paying, path, die)
    run = store.run("job")
    [doubt] = run.calls(status="in doubt")
    assert run.resolve(naming(doubt), result=("receipt", 1)) == "pay:inv-42"
    assert [(call.status, call.result) for call in run.calls()] == [("done", ("receipt", 1))]
    assert in_child(paying, path, die) == ("receipt", 1)
    with pytest.raises(casstore.NotFound, match="is in doubt"):
        run.resolve(naming(doubt), applied=False)


def test_an_effect_that_was_not_applied_runs(path, store):
    killed(paying, path, die)
    run = store.run("job")
    for unclear in ({}, {"result": 1, "applied": False}, {"applied": "no"}):
        with pytest.raises(casstore.InvalidInput, match="either result="):
            run.resolve("pay:inv-42", **unclear)
    asyncio.run(run.aresolve("pay:inv-42", applied=False))
    assert in_child(paying, path, dict) == {}


def test_a_job_may_settle_its_own_doubt_but_not_an_effect_under_way(path, store):
    killed(paying, path, die)
    with store.record("job") as run:
        with pytest.raises(casstore.InDoubt):
            pay("inv-42", die)
        run.resolve("pay:inv-42", result=None)
        assert pay("inv-42", die) is None

        def bank():
            with pytest.raises(casstore.RunLocked, match="under way"):
                run.resolve("pay:inv-43", applied=False)

        pay("inv-43", bank)
    assert [run.status for run in store.runs()] == ["finished"]
