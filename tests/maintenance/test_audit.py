"""Each check of the audit, with a planted leak that it must catch."""

import dataclasses

import pytest

import casstore
from casstore import Contract
from casstore.testing import assert_contract

KEY = bytes(32)
CANARY = "canary-4f9a"


@dataclasses.dataclass
class User:
    email: str


def test_a_store_that_keeps_its_contract(path):
    contract = Contract(allow=["results.*.total"], encrypt=["results.*.email"], drop=["**.api_key"])
    results = {f"doc-{n}": {"total": n, "email": CANARY, "api_key": CANARY} for n in range(40)}
    with casstore.open(path, contract=contract, key=KEY) as store:
        store.run("a").save({"results": {}})
        store.run("a").save({"results": results, "token": casstore.Secret(CANARY)}, label="two")
        report = assert_contract(store, contract, canaries=[CANARY])
    assert report.clear_paths == ["__label__", "results", "results.*.total"]
    assert report.sealed_paths == ["results.*.email", "token"]
    assert (report.records, report.unmatched_rules) == (2, [])


@pytest.mark.parametrize(
    ("state", "label", "where"),
    [
        ({"notes": ["fine", f"x {CANARY} x"]}, None, "'notes.*'"),
        ({"user": User(CANARY)}, None, "'user.email'"),
        ({"by": {CANARY: 1}}, None, "'by.<canary>'"),
        ({CANARY: 1}, None, "'<canary>'"),
        ({"raw": b"\0" * 100_000 + CANARY.encode()}, None, "'raw'"),
        ({"set": {(1, CANARY)}}, None, "'set.*.*'"),
        ({}, CANARY, "'__label__'"),
    ],
)
def test_a_canary_in_an_old_step_is_found_and_not_shown(state, label, where, store):
    store.run("a").save({"clean": 1})
    store.run("a").save(state, label=label)
    store.run("a").save({"clean": 2})
    with pytest.raises(AssertionError) as caught:
        assert_contract(store, Contract(), canaries=["absent", CANARY])
    assert f"run 'a', step 1: {where} holds canary 2" in str(caught.value)
    assert CANARY not in str(caught.value)
    assert isinstance(caught.value, casstore.ContractViolation)


@pytest.mark.parametrize(
    ("contract", "problem"),
    [
        (Contract(allow=["user.name"]), "not in the allowlist"),
        (Contract(encrypt=["*.email"]), "in clear"),
        (Contract(drop=["**.email"]), "the contract drops it"),
    ],
)
def test_what_was_written_without_the_contract_is_held_against_it(contract, problem, store):
    store.run("a").save({"user": User("a@b.example")})
    with pytest.raises(AssertionError, match=rf"'user\.email'.*{problem}"):
        assert_contract(store, contract)


def test_rules_that_never_matched_are_pointed_out(path):
    contract = Contract(encrypt=["email", "emial"], drop=["key", "kye"])
    with casstore.open(path, contract=contract, key=KEY) as store:
        store.run("a").save({"email": "x", "key": "y"})
        with pytest.warns(UserWarning, match="emial"):
            assert assert_contract(store).unmatched_rules == ["drop kye", "encrypt emial"]
