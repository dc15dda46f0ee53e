"""Each state that a call can be in at a crash, for each kind of call."""

import pytest

import casstore
from tests.support.commands import resolve
from tests.support.crashing import die, killed

KINDS = {
    "tool": casstore.tool,
    "restartable": casstore.restartable,
    "effect": casstore.effect(id=lambda name: name),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


class Boom(Exception):
    pass


def make(kind, tally, then=lambda: None):
    def work(name, amount=1):
        tally.add(name)
        then()
        return f"result {tally[name]}"

    return KINDS[kind](work)


def raiser(error):
    def then():
        raise error

    return then


@each_kind
def test_not_begun_runs(kind, record, tally):
    def job():
        with record():
            die()

    killed(job)
    with record():
        assert make(kind, tally)("a") == "result 1"


@each_kind
def test_begun_without_a_result(kind, record_anywhere, tally):
    def job():
        with record_anywhere():
            make(kind, tally, then=die)("a")

    killed(job)
    with record_anywhere():
        if kind == "effect":
            with pytest.raises(casstore.InDoubt):
                make(kind, tally)("a")
        else:
            assert make(kind, tally)("a") == "result 2"
    assert tally["a"] == (1 if kind == "effect" else 2)


@each_kind
def test_a_stored_result_replays(kind, record_anywhere, tally):
    def job():
        with record_anywhere():
            make(kind, tally)("a")
            die()

    killed(job)
    with record_anywhere():
        assert make(kind, tally)("a") == "result 1"
    assert tally["a"] == 1


@each_kind
def test_an_error_that_ended_the_run(kind, record, tally):
    def job():
        try:
            with record():
                make(kind, tally, then=raiser(Boom()))("a")
        except Boom:
            die()

    killed(job)
    with record():
        if kind == "effect":
            with pytest.raises(casstore.InDoubt):
                make(kind, tally)("a")
        else:
            assert make(kind, tally)("a") == "result 2"
    assert tally["a"] == (1 if kind == "effect" else 2)


def test_not_applied_that_ended_the_run_runs_again(record, tally):
    def job():
        try:
            with record():
                make("effect", tally, then=raiser(casstore.NotApplied("declined")))("a")
        except casstore.NotApplied:
            die()

    killed(job)
    with record():
        assert make("effect", tally)("a") == "result 2"


@pytest.mark.parametrize(
    ("kind", "error", "replayed"),
    [
        ("tool", Boom("no"), Boom),
        ("restartable", Boom("no"), Boom),
        ("effect", casstore.NotApplied("no"), casstore.NotApplied),
        ("effect", Boom("no"), casstore.InDoubt),
    ],
)
def test_an_error_that_was_built_on(kind, error, replayed, record, tally):
    def job():
        with record() as run:
            try:
                make(kind, tally, then=raiser(error))("a")
            except type(error):
                run.call("fallback", lambda: "plan B")
                die()

    killed(job)
    with record(), pytest.raises(replayed):
        make(kind, tally)("a")
    assert tally["a"] == 1


@each_kind
def test_other_arguments_on_resume(kind, record, tally):
    def job():
        with record():
            make(kind, tally)("a", amount=1)
            die()

    killed(job)
    with record():
        if kind == "effect":
            with pytest.raises(casstore.EffectMismatch, match="'amount'"):
                make(kind, tally)("a", amount=2)
        else:
            assert make(kind, tally)("a", amount=2) == "result 2"
    assert tally["a"] == (1 if kind == "effect" else 2)


@each_kind
def test_a_fork_from_before_it(kind, record, store, tally):
    def job():
        with record() as run:
            run.save({"before": True})
            make(kind, tally)("a")
            run.save({"before": False})
            die()

    killed(job)
    store.run("job").fork("fork", at=0)
    with record("fork") as run:
        assert run.resume({}) == {"before": True}
        assert make(kind, tally)("a") == ("result 1" if kind == "effect" else "result 2")


def test_inside_an_unfinished_restartable(record, tally):
    @casstore.tool
    def click(page, button):
        tally.add("click")
        return page

    @casstore.tool(pure=True)
    def summarize(text):
        tally.add("summarize")
        return text.upper()

    @casstore.restartable(ignore=["run", "crash"])
    def scrape(run, crash):
        page = object()
        assert click(page, "next") is page
        summary = summarize("hello")
        run.save({"inside": True})
        crash()
        return summary

    def job():
        with record() as run:
            run.resume({})
            run.save({"inside": False})
            scrape(run, die)

    killed(job)
    with record() as run:
        assert run.restore() == {"inside": True}
        assert run.resume({}) == {"inside": False}
        assert scrape(run, lambda: None) == "HELLO"
    assert tally.counts() == {"click": 2, "summarize": 1}


@pytest.mark.parametrize("finished", [False, True])
def test_an_effect_inside_an_unfinished_restartable_stops_the_resume(
    finished, record, store, path, tally
):
    def checkout_with(pay, then):
        @casstore.restartable
        def checkout():
            tally.add("browser")
            receipt = pay("cart")
            then()
            return receipt

        return checkout

    def job():
        with record():
            checkout_with(make("effect", tally, (lambda: None) if finished else die), die)()

    killed(job)
    checkout = checkout_with(make("effect", tally), lambda: None)
    for _ in range(2):
        with record(), pytest.raises(casstore.InDoubt, match="checkout"):
            checkout()
    assert [run.status for run in store.runs()] == ["in doubt"]
    assert tally.counts() == {"browser": 1, "cart": 1}

    resolve(path, "job", "cart", applied=True, result="checked")
    with record():
        assert checkout() == "checked"
    assert tally.counts() == {"browser": 2, "cart": 1}
    assert [run.status for run in store.runs()] == ["finished"]
