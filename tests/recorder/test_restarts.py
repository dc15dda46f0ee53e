"""A restart may take another path. Here each one would pay for a new cart."""

import contextlib

import pytest

import casstore
from tests.support.crashing import die, killed

with_and_without_reconcile = pytest.mark.parametrize("reconcile", [None, lambda cart: "found"])


def nothing():
    pass


def raiser(error):
    def then():
        raise error

    return then


drop_the_line = raiser(ConnectionError)


def shopper(tally, reconcile=None, *, before=nothing, during=nothing, after=nothing):
    @casstore.effect(id=lambda cart: cart, reconcile=reconcile)
    def pay(cart):
        tally.add("charge")
        during()

    @casstore.restartable
    def shop(account="ada"):
        before()
        pay(f"cart-{tally['charge']}")
        after()
        return {"token": "t"}

    return shop


def stops(job):
    """A logged error may first be replayed, and so end the run."""
    with pytest.raises(casstore.InDoubt):
        with contextlib.suppress(ConnectionError):
            job()
        job()


@with_and_without_reconcile
@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize(
    "failure",
    [{"after": drop_the_line}, {"during": drop_the_line}, {"after": raiser(KeyboardInterrupt)}],
    ids=["after paying", "while paying", "interrupted"],
)
def test_a_save_on_the_way_out(failure, is_killed, reconcile, record, tally):
    def job(then=nothing, **failure):
        with record() as run:
            state = run.resume()
            try:
                shopper(tally, reconcile, **failure)()
            finally:
                run.save(state)
                then()

    if is_killed:
        killed(job, die, **failure)
    else:
        with pytest.raises((ConnectionError, KeyboardInterrupt)):
            job(**failure)
    stops(job)
    assert tally["charge"] == 1


@with_and_without_reconcile
@pytest.mark.parametrize("resumes", [False, True])
def test_an_error_that_is_kept_and_raised_after_a_save(resumes, reconcile, record, tally):
    def job(then=nothing):
        with record() as run:
            state = run.resume() if resumes else {}
            with pytest.raises(ConnectionError) as caught:
                shopper(tally, reconcile, after=drop_the_line)()
            run.save(state)
            then()
            raise caught.value

    if not resumes:
        killed(job, die)
    with pytest.raises(ConnectionError):
        job()
    stops(job)
    assert tally["charge"] == 1


@with_and_without_reconcile
@pytest.mark.parametrize("first_try", [{}, {"before": drop_the_line}])
def test_a_retry_loop_does_not_get_past_the_doubt(first_try, reconcile, record, tally):
    def job(**first_try):
        with record():
            with contextlib.suppress(Exception):
                shopper(tally, reconcile, **first_try)()
            shopper(tally, reconcile)()

    killed(job, after=die)
    for _ in range(2):
        with pytest.raises(casstore.InDoubt):
            job(**first_try)
    assert tally["charge"] == 1


def test_a_restartable_whose_result_cannot_be_replayed_is_unfinished(record, tally):
    def job(then=nothing):
        with record(contract=casstore.Contract(drop=["**.token"])):
            shopper(tally)()
            then()

    killed(job, die)
    stops(job)
    assert tally["charge"] == 1


@pytest.mark.parametrize("handler", ["saves", "is in a tool", "goes on"])
def test_a_failure_that_was_dealt_with_stops_nothing(handler, record, store, tally):
    def job(then=nothing):
        with record() as run:
            state = run.resume()

            def try_to_shop():
                try:
                    shopper(tally, after=drop_the_line)()
                except ConnectionError:
                    state["failed"] = True
                    if handler == "saves":
                        run.save(state)

            if not state:
                run.call("try", try_to_shop) if handler == "is in a tool" else try_to_shop()
            if handler == "goes on":
                run.save(state)
            then()
            shopper(tally)("grace")

    killed(job, die)
    job()
    assert tally["charge"] == 2
    assert [run.status for run in store.runs()] == ["finished"]


def test_another_accounts_doubt_waits_for_its_own_restart(record, store, tally):
    def job(accounts, then=nothing):
        @casstore.effect(id=lambda account: account, reconcile=lambda account: "found")
        def pay(account):
            tally.add(account)
            then()

        with record():
            for account in accounts:
                casstore.restartable(name="shop")(lambda account: pay(account))(account)

    killed(job, ["ada"], die)
    job(["grace", "ada"])
    assert tally.counts() == {"ada": 1, "grace": 1}
    assert [run.status for run in store.runs()] == ["finished"]


def test_a_restartable_may_ask_for_one_effect_twice(record, store, tally):
    pay = casstore.effect(id=lambda: "cart", name="pay")(lambda: tally.add("charge"))
    with record():
        casstore.restartable(name="shop")(lambda: (pay(), pay()))()
    assert tally["charge"] == 1
    assert [run.status for run in store.runs()] == ["finished"]


@pytest.mark.parametrize("is_caught_again", [True, False])
def test_a_failure_that_passed_through_a_tool(is_caught_again, record, store, tally):
    def job(*caught, then=nothing):
        with record() as run:
            with contextlib.suppress(*caught):
                run.call("visit", lambda: shopper(tally, after=drop_the_line)())
            then()
            shopper(tally)("grace")

    killed(job, ConnectionError, then=die)
    if is_caught_again:
        job(ConnectionError)
        assert tally["charge"] == 2
        assert [run.status for run in store.runs()] == ["finished"]
    else:
        with pytest.raises(ConnectionError):
            job()
        stops(job)
        assert tally["charge"] == 1
