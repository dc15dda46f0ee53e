"""The contract covers the log like everything else."""

import pytest

import casstore
from casstore._values.decode import decode
from casstore.testing import assert_contract
from tests.support.crashing import die, killed
from tests.support.internals import stored_salt

KEY = bytes(range(32))
EMAIL = "canary@example.com"
SEALING = casstore.Contract(encrypt=["*.args.email", "*.result.email", "*.error"])


def looker(tally):
    @casstore.tool
    def look_up(email):
        tally.add("look")
        if "bad" in email:
            raise LookupError(f"nobody has {email}")
        return {"email": email, "number": tally["look"]}

    return look_up


def sender(tally, then=lambda: None):
    @casstore.effect(id=lambda email: email, name="send")
    def send(email):
        tally.add("send")
        then()
        return "sent"

    return send


def job(record, tally, **options):
    with record(**options):
        with pytest.raises(LookupError, match=EMAIL):
            looker(tally)(f"bad {EMAIL}")
        return looker(tally)(EMAIL), looker(tally)("other"), sender(tally)(EMAIL)


def test_sealed_calls_replay_and_leak_nothing(record, store, tally):
    first = job(record, tally, contract=SEALING, key=KEY)
    assert job(record, tally, contract=SEALING, key=KEY) == first
    assert tally.counts() == {"look": 3, "send": 1}
    report = assert_contract(store, SEALING, canaries=[EMAIL])
    assert "look_up.result.number" in report.clear_paths


def test_the_leak_test_sees_the_log(record, store, tally):
    job(record, tally)
    with pytest.raises(AssertionError) as caught:
        assert_contract(store, canaries=[EMAIL])
    for path in ("look_up.args.email", "look_up.error.args", "look_up.result.email", "send.id"):
        assert path in str(caught.value)


def test_rotating_and_retiring_keys_repeats_nothing(record, path, tally, tmp_path):
    ring = casstore.Keyring.create(tmp_path / "keys")
    first = job(record, tally, contract=SEALING, key=ring)
    ring.rotate()
    assert job(record, tally, contract=SEALING, key=ring) == first
    with casstore.open(path, key=ring) as old, casstore.open(tmp_path / "new", key=KEY) as new:
        old.copy(new, reseal=True)
    with casstore.open(tmp_path / "new", contract=SEALING, key=KEY) as new:
        assert job(lambda: new.record("job"), tally) == first
    assert tally.counts() == {"look": 3, "send": 1}


def test_copy_scrubs_a_log_that_leaked(record, store, tally, tmp_path):
    first = job(record, tally)
    with casstore.open(tmp_path / "new", contract=SEALING, key=KEY) as new:
        store.copy(new)
        assert_contract(new, SEALING, canaries=[EMAIL])
        assert job(lambda: new.record("job"), tally) == first
    assert tally.counts() == {"look": 3, "send": 1}


def test_a_secret_business_id_is_neither_shown_nor_guessable(record, store, tally):
    def crash():
        with record(contract=SEALING, key=KEY):
            sender(tally, die)(EMAIL)

    killed(crash)
    with record(contract=SEALING, key=KEY), pytest.raises(casstore.InDoubt) as caught:
        sender(tally)(EMAIL)
    assert EMAIL not in str(caught.value)
    salt = stored_salt(store)
    with pytest.raises(casstore.MissingKey):
        decode(salt)


def test_a_holder_without_the_contract_or_key_makes_no_call(record, tally):
    job(record, tally, contract=SEALING, key=KEY)
    with pytest.raises(casstore.ContractViolation):
        job(record, tally, key=KEY)
    with pytest.raises(casstore.MissingKey):
        job(record, tally, contract=SEALING)
    assert tally.counts() == {"look": 3, "send": 1}


def test_a_violation_in_the_arguments_stops_the_call(record, tally):
    contract = casstore.Contract(allow=["look_up.result"])
    with (
        record(contract=contract),
        pytest.raises(casstore.ContractViolation, match=r"look_up\.args"),
    ):
        looker(tally)(EMAIL)
    assert tally.lines() == []


def test_a_result_with_a_dropped_field_is_never_replayed(record, tally):
    contract = casstore.Contract(drop=["*.result.email"])
    send = casstore.effect(id=lambda: 1, name="send")(lambda: {"email": EMAIL})
    with record(contract=contract):
        assert looker(tally)(EMAIL) == {"email": EMAIL, "number": 1}
        assert send() == {"email": EMAIL}
    with record(contract=contract):
        assert looker(tally)(EMAIL) == {"email": EMAIL, "number": 2}
        with pytest.raises(casstore.ContractViolation, match="dropped part of its result"):
            send()


def test_calls_that_differ_only_in_a_dropped_argument_are_not_mixed_up(record):
    contract = casstore.Contract(drop=["f.args.email"])
    calls = iter("1234")
    for order in ("ab", "ba"):
        with record("with a key", contract=contract, key=KEY) as run:
            answers = {
                email: run.call("f", lambda email: email + next(calls), email) for email in order
            }
        assert answers == {"a": "a1", "b": "b2"}
    with record("without", contract=contract) as run:
        run.call("f", lambda email: 1, "a")
        with pytest.raises(casstore.ContractViolation, match="differ only in"):
            run.call("f", lambda email: 1, "b")


@pytest.mark.parametrize(
    ("business_id", "stored"),
    [
        (lambda order, card: card, False),
        (lambda card: card[-18:], False),
        (lambda order, card: order, True),
    ],
)
def test_an_id_made_from_an_ignored_argument_is_not_stored(
    business_id, stored, record, store, tally
):
    @casstore.effect(id=business_id, ignore=["card"])
    def charge(order, card):
        tally.add("charge")

    for _ in range(2):
        with record():
            charge("order-1", EMAIL)
    assert tally["charge"] == 1
    assert ("charge.id" in assert_contract(store, canaries=[EMAIL]).clear_paths) == stored


@pytest.mark.parametrize("key", [None, KEY])
def test_effects_that_differ_only_in_a_dropped_argument_go_by_their_ids(key, record, tally):
    for _ in range(2):
        with record(contract=casstore.Contract(drop=["send.args.email"]), key=key):
            assert [sender(tally)(email) for email in (EMAIL, "other")] == ["sent"] * 2
    assert tally["send"] == 2
