import asyncio
import shlex
import subprocess
import sys
import threading

import pytest

import casstore
from tests.support.commands import CommandFailed, resolve
from tests.support.crashing import FORK, die, killed, start


def payer(tally, then=lambda: None, **options):
    @casstore.effect(id=lambda invoice: invoice, name="pay", **options)
    def pay(invoice, cents=500):
        tally.add(casstore.idempotency_key())
        then()
        return "receipt"

    return pay


def crash_inside_payment(record, tally, name="job"):
    def job():
        with record(name):
            payer(tally, die)("inv-1")

    killed(job)


def decline():
    raise casstore.NotApplied("declined")


def test_the_idempotency_key_is_stable_across_attempts_and_forks(record, store, tally):
    with record() as run:
        run.save({})
        with pytest.raises(casstore.NotApplied):
            payer(tally, decline)("inv-1")
    store.run("job").fork("fork")
    for name, invoice in [("fork", "inv-1"), ("fork", "inv-2"), ("unrelated", "inv-1")]:
        with record(name):
            payer(tally)(invoice)
    first, *others = tally.lines()
    assert [key == first for key in others] == [True, False, False]


def test_a_retry_after_not_applied_replays_both_outcomes(record, tally):
    for _ in range(2):
        with record():
            with pytest.raises(casstore.NotApplied, match="declined"):
                payer(tally, decline)("inv-1")
            assert payer(tally)("inv-1") == "receipt"
    assert len(tally.lines()) == 2


@pytest.mark.parametrize(
    ("reconcile", "result", "charges"),
    [
        (lambda invoice, cents: f"found {invoice}", "found inv-1", 1),
        (lambda cents: decline(), "receipt", 2),
    ],
)
def test_reconcile_settles_a_doubt(reconcile, result, charges, record, store, tally):
    crash_inside_payment(record, tally)
    for options in ({"reconcile": reconcile}, {}):
        with record():
            assert payer(tally, **options)("inv-1") == result
    assert len(tally.lines()) == charges
    assert [run.status for run in store.runs()] == ["finished"]


@pytest.mark.parametrize(
    "reconcile", [lambda invoice: None, lambda invoice: False, lambda invoice: 1 / 0]
)
def test_a_reconcile_without_an_answer_leaves_the_doubt(reconcile, record, tally):
    crash_inside_payment(record, tally)
    with record(), pytest.raises(casstore.InDoubt, match="reconcile"):
        payer(tally, reconcile=reconcile)("inv-1")
    assert len(tally.lines()) == 1


@pytest.mark.parametrize("spelling", ["pay:inv-1", "inv-1", "pay"])
@pytest.mark.parametrize("applied", [True, False])
def test_resolve(spelling, applied, record, store, path, tally):
    crash_inside_payment(record, tally)
    assert [run.status for run in store.runs()] == ["in doubt"]
    assert store.gc(idle=0).dropped_runs == []
    with pytest.raises(CommandFailed, match=r"exit 1: casstore: no effect 'inv-2'.*pay:inv-1"):
        resolve(path, "job", "inv-2", applied=True)
    resolve(path, "job", spelling, applied=applied, result={"by": "hand"})
    with record():
        assert payer(tally)("inv-1") == ({"by": "hand"} if applied else "receipt")
    assert len(tally.lines()) == (1 if applied else 2)
    assert store.verify().ok


def test_a_tool_cannot_hide_a_doubt_behind_its_own_result(record, tally):
    def time_out():
        raise TimeoutError

    @casstore.tool
    def try_to_pay():
        try:
            return payer(tally, time_out)("inv-1")
        except TimeoutError:
            return "gave up"

    with record():
        assert try_to_pay() == "gave up"
    with record(), pytest.raises(casstore.InDoubt):
        try_to_pay()


def test_callers_of_one_id_at_once_pay_once(record, tally):
    @casstore.effect(id=lambda invoice: invoice)
    async def send(invoice):
        tally.add(invoice)
        await asyncio.sleep(0.01)
        return "sent"

    async def main():
        return await asyncio.gather(*(send("mail") for _ in range(5)))

    with record() as run:
        assert run.map(payer(tally), ["inv-1"] * 8) == ["receipt"] * 8
        assert asyncio.run(main()) == ["sent"] * 5
    assert list(tally.counts().values()) == [1, 1]


def test_a_fork_does_not_reconcile_an_effect_that_is_under_way(record, store, tally):
    store.run("job").save({})
    store.run("job").fork("fork")
    paying = FORK.Event()

    def job():
        with record():
            payer(tally, lambda: (paying.set(), threading.Event().wait()))("inv-1")

    child = start(job)
    try:
        assert paying.wait(30)
        with record("fork"), pytest.raises(casstore.InDoubt, match="under way"):
            payer(tally, reconcile=lambda invoice: decline())("inv-1")
    finally:
        child.kill()
        child.join()
    assert len(tally.lines()) == 1


def test_a_restart_that_takes_another_path_cannot_pay_again(record, tally):
    def job(cart, then):
        @casstore.restartable
        def checkout():
            payer(tally, reconcile=lambda invoice: "receipt")(cart)
            then()

        with record():
            checkout()

    killed(job, "cart-1", die)
    with pytest.raises(casstore.InDoubt, match="another path"):
        job("cart-2", lambda: None)
    job("cart-1", lambda: None)
    assert len(tally.lines()) == 1


def test_a_restartable_whose_error_was_caught_leaves_no_doubt(record, store, tally):
    @casstore.restartable
    def checkout():
        payer(tally)("cart")
        raise TimeoutError

    with record(), pytest.raises(TimeoutError):
        checkout()
    assert [run.status for run in store.runs()] == ["finished"]


def test_effects_travel_with_their_runs(record, store, tally, tmp_path):
    with record():
        payer(tally)("inv-1")
    store.export_file(tmp_path / "backup")
    with (
        casstore.open(tmp_path / "copied") as copied,
        casstore.open(tmp_path / "imported") as other,
    ):
        store.copy(copied, ["job"])
        other.import_file(tmp_path / "backup")
        for target in (copied, other):
            target.gc()
            with target.record("job"):
                assert payer(tally)("inv-1") == "receipt"
    assert len(tally.lines()) == 1


def test_gc_erases_effects_once_their_last_run_is_gone(record, store, backend, tally):
    with record():
        payer(tally)("inv-1")
    store.delete("job")
    store.gc()
    assert [key for key, _ in backend.heads(b"", b"", 10)] == [b"!"]


def doubt_message(store):
    @casstore.effect(id=lambda invoice: invoice)
    def pay(invoice):
        raise TimeoutError

    with pytest.raises(TimeoutError), store.record("job"):
        pay("inv-1")
    with pytest.raises(casstore.InDoubt) as caught, store.record("job"):
        pay("inv-1")
    return str(caught.value)


def test_the_printed_command_works_on_a_store_with_a_key_file(path, tmp_path):
    keys = casstore.Keyring.create(tmp_path / "my keys")
    contract = casstore.Contract(encrypt=["result"])
    (tmp_path / "RESULT.json").write_text('"receipt"')
    with casstore.open(path, key=keys, contract=contract) as store:
        command = shlex.split(doubt_message(store).split("`")[1])
        subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, check=True)
        with store.record("job"):
            pay = casstore.effect(id=lambda invoice: invoice, name="pay")(lambda invoice: None)
            assert pay("inv-1") == "receipt"


def test_the_printed_command_never_holds_a_url(location):
    with casstore.open(location) as store:
        message = doubt_message(store)
    assert "://" not in message
    assert ("adding --store" in message) == ("://" in location)


def test_a_refusal_replays_only_for_its_own_id(record, tally):
    class Invoice:
        def __init__(self, number):
            self.number = number

        @casstore.effect(id=lambda self: self.number)
        def pay(self):
            tally.add(self.number)
            return decline() if self.number == "bad" else "paid"

    def outcome(number):
        try:
            return Invoice(number).pay()
        except casstore.NotApplied:
            return "declined"

    for order in (["bad", "good"], ["good", "bad"]):
        with record():
            assert {n: outcome(n) for n in order} == {"bad": "declined", "good": "paid"}
    assert tally.counts() == {"bad": 1, "good": 1}
