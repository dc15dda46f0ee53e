"""Recorded functions that call, wrap or resemble one another."""

import asyncio
import contextlib
import threading

import pytest

import casstore
from tests.support.commands import log_entries
from tests.support.crashing import die, killed


def test_reconcile_never_gets_a_replayed_answer(record, tally):
    @casstore.tool(pure=True)
    def charges(invoice):
        return tally[invoice]

    def find(invoice):
        if not charges(invoice):
            raise casstore.NotApplied
        return "found"

    def job(before=lambda: None, after=lambda: None):
        @casstore.effect(id=lambda invoice: invoice, reconcile=find)
        def pay(invoice):
            before()
            tally.add(invoice)
            after()
            return "paid"

        with record():
            return pay("inv-1")

    killed(job, before=die)
    killed(job, after=die)
    assert (job(), tally["inv-1"]) == ("found", 1)


@pytest.mark.parametrize("through_a_tool", [False, True])
def test_an_inner_effects_not_applied_does_not_speak_for_the_outer(through_a_tool, record, tally):
    @casstore.effect(id=lambda order: order)
    def notify(order):
        raise casstore.NotApplied("the mail server is down")

    @casstore.tool(pure=True)
    def wrap_up(order):
        notify(order)

    @casstore.effect(id=lambda order: order)
    def checkout(order):
        tally.add("charge")
        (wrap_up if through_a_tool else notify)(order)

    with pytest.raises(casstore.InDoubt), record():
        checkout("o-1")
    with pytest.raises(casstore.InDoubt), record():
        checkout("o-1")
    assert tally["charge"] == 1


def test_an_inner_effects_not_applied_does_not_answer_for_reconcile(record, tally):
    @casstore.effect(id=lambda order: order)
    def alert(order):
        raise casstore.NotApplied

    @casstore.effect(id=lambda order: order, reconcile=lambda order: alert(order))
    def checkout(order):
        tally.add("charge")
        raise TimeoutError

    with pytest.raises(TimeoutError), record():
        checkout("o-1")
    with pytest.raises(casstore.InDoubt), record():
        checkout("o-1")
    assert tally["charge"] == 1


def test_an_effect_may_say_that_it_too_was_not_applied(record, tally):
    @casstore.effect(id=lambda order: order)
    def reserve(order):
        tally.add("tried")
        raise casstore.NotApplied

    @casstore.effect(id=lambda order: order)
    def checkout(order):
        try:
            reserve(order)
        except casstore.NotApplied as error:
            raise casstore.NotApplied from error

    for _ in range(2):
        with pytest.raises(casstore.NotApplied), record():
            checkout("o-1")
    assert tally["tried"] == 2


def test_a_tool_cannot_hide_a_cancelled_effect(record):
    timeouts = []

    @casstore.effect(id=lambda invoice: invoice)
    async def pay(invoice):
        timeouts[-1].reschedule(0)
        await asyncio.Event().wait()

    @casstore.tool
    async def try_to_pay(invoice):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                timeouts.append(timeout)
                return await pay(invoice)
        return "unpaid"

    with record():
        assert asyncio.run(try_to_pay("inv-1")) == "unpaid"
    with pytest.raises(casstore.InDoubt), record():
        asyncio.run(try_to_pay("inv-1"))


@pytest.mark.parametrize("as_method", [False, True])
def test_call_leaves_out_what_a_decorated_function_ignores(as_method, store, path, tally):
    @casstore.tool(ignore=["api_key"])
    def search(query, api_key):
        tally.add(query)

    class Client:
        @casstore.tool(ignore=["self", "api_key"])
        def search(self, query, api_key):
            tally.add(query)

    for api_key in ("sk-first", "sk-second"):
        with store.record("job") as run:
            run.call("chosen", Client().search if as_method else search, "q", api_key)
    assert "sk-" not in repr(log_entries(path, "job"))
    assert tally["q"] == 1


def test_call_heeds_a_decorated_functions_version(record):
    for version in (1, 2):

        @casstore.tool(version=version)
        def parse():
            return version  # noqa: B023

        with record() as run:
            assert run.call("chosen", parse) == version


def test_local_functions_with_one_name_are_refused(record):
    def by_mail():
        @casstore.effect(id=lambda order: order)
        def send(order):
            return "mailed"

        return send

    def by_text():
        @casstore.effect(id=lambda order: order)
        def send(order):
            return "texted"

        return send

    with record():
        assert by_mail()("o-1") == by_mail()("o-2") == "mailed"
        with pytest.raises(casstore.InvalidInput, match="name="):
            by_text()("o-1")


def test_two_lambdas_are_refused(record):
    double, square = casstore.tool(lambda n: n * 2), casstore.tool(lambda n: n**2)
    with record():
        assert double(3) == 6
        with pytest.raises(casstore.InvalidInput, match="name="):
            square(3)


def test_a_forks_new_calls_are_not_taken_for_inherited_ones(record, store):
    @casstore.tool
    def echo(text):
        return text

    with record() as run:
        echo("a")
        run.save({})
    store.run("job").fork("fork")
    with record("fork"):
        echo("b")
    with record("fork"):
        assert (echo("a"), echo("b")) == ("a", "b")


@pytest.mark.parametrize("ring", [1, 2, 3])
def test_effects_that_wait_for_each_other_are_refused(ring, record, tally):
    async def main():
        together = asyncio.Barrier(ring)

        @casstore.effect(id=lambda account: account)
        async def close(account):
            tally.add(account)
            await together.wait()
            await close((account + 1) % ring)

        async with asyncio.timeout(10):
            return await asyncio.gather(*map(close, range(ring)), return_exceptions=True)

    with record():
        errors = asyncio.run(main())
    assert sorted(type(e).__name__ for e in errors) == ["InDoubt"] * (ring - 1) + ["InvalidInput"]
    assert list(tally.counts().values()) == [1] * ring


def test_effects_may_share_an_inner_effect(record, tally):
    together = threading.Barrier(4)

    @casstore.effect(id=lambda: "account")
    def open_account():
        tally.add("open")

    @casstore.effect(id=lambda order: order)
    def checkout(order):
        together.wait(30)
        open_account()
        return order

    with record() as run:
        assert run.map(checkout, range(4)) == [0, 1, 2, 3]
    assert tally["open"] == 1
