"""A contract's paths reach into attrs classes, exceptions and tables, and so does an audit."""

import attrs
import httpx2
import openai
import pandas as pd
import pydantic
import pytest

import casstore
from casstore import Contract
from casstore.testing import assert_contract
from tests.support.internals import decoded_bytes
from tests.values.outline import outline
from tests.values.pandas_samples import assert_exact

from .stored import KEY

CANARY = "ann@example.com"


@attrs.define
class Customer:
    name: str
    email: str = ""


class Bounced(Exception):
    def __init__(self, email):
        super().__init__("bounced")
        self.email = email


class Form(pydantic.BaseModel):
    email: int


def rejected():
    with pytest.raises(pydantic.ValidationError) as caught:
        Form(email=CANARY)
    return caught.value


def sdk_error():
    request = httpx2.Request("POST", "https://api.example/v1", json={"email": CANARY})
    reply = httpx2.Response(400, json={"email": CANARY}, request=request)
    return openai.BadRequestError("bad", response=reply, body=reply.json())


PEOPLE = pd.DataFrame({"name": ["Ann", "Bo"], "email": [CANARY, None]})
HOLDERS = {
    "attrs": Customer("Ann", CANARY),
    "exception": Bounced(CANARY),
    "argument": ValueError("bad", {"email": CANARY}),
    "group": ExceptionGroup("all", [Bounced(CANARY)]),
    "validation": rejected(),
    "sdk error": sdk_error(),
    "column": PEOPLE,
    "object column": PEOPLE.astype(object),
    "category": PEOPLE.astype("category"),
    "twice": PEOPLE[["email", "name", "email"]],
    "nested column": pd.concat({"old": PEOPLE, "new": PEOPLE}, axis=1),
    "cell": pd.DataFrame({"who": [{"email": CANARY}]}),
    "series": PEOPLE["email"],
    "index": PEOPLE.set_index("email"),
    "level": PEOPLE.assign(n=1).set_index(["name", "email"]),
    "bare index": pd.Index(PEOPLE["email"]),
}


@pytest.mark.parametrize("action", ["drop", "encrypt"])
@pytest.mark.parametrize("name", HOLDERS)
def test_a_rule_reaches_its_value(name, action, path):
    value = HOLDERS[name]
    with casstore.open(path, contract=Contract(**{action: ["**.email"]}), key=KEY) as store:
        run = store.run("r")
        run.save({"value": None})
        run.save({"value": value})
        assert CANARY.encode() not in decoded_bytes(store)
        assert_contract(store, canaries=[CANARY])
        assert CANARY not in repr(run.diff(0, 1))
        back = run.restore()["value"]
    assert isinstance(back, type(value))
    if action == "drop":
        assert CANARY not in repr(back)
    elif type(value).__module__.startswith("pandas"):
        assert_exact(back, value)
    elif isinstance(value, openai.APIError):
        assert back.body == back.response.json() == value.body
    else:
        assert outline(back) == outline(value)


@pytest.mark.parametrize("name", HOLDERS)
def test_an_audit_finds_what_was_stored_without_the_rule(name, store):
    store.run("r").save({"value": HOLDERS[name]})
    with pytest.raises(casstore.ContractViolation, match="email"):
        assert_contract(store, Contract(drop=["**.email"]))
    with pytest.raises(casstore.ContractViolation):
        assert_contract(store, canaries=[CANARY])


@pytest.mark.parametrize("action", ["drop", "encrypt"])
def test_a_copy_applies_a_new_contract(action, store, tmp_path):
    store.run("r").save(HOLDERS)
    contract = Contract(**{action: ["**.email"]})
    with casstore.open(tmp_path / "copy", contract=contract, key=KEY) as target:
        store.copy(target, reseal=True)
        assert CANARY.encode() not in decoded_bytes(target)
        assert target.run("r").restore()["column"]["name"].tolist() == ["Ann", "Bo"]


def test_an_allowlist_names_columns_and_fields(path):
    contract = Contract(allow=["*.name"], drop=["*.email"])
    with casstore.open(path, contract=contract) as store:
        run = store.run("r")
        run.save({"people": PEOPLE, "customer": Customer("Ann", CANARY)})
        assert_exact(run.restore()["people"], PEOPLE[["name"]])
        assert run.restore()["customer"] == Customer("Ann")
        with pytest.raises(casstore.ContractViolation, match=r"'people\.age'"):
            run.save({"people": PEOPLE.assign(age=3)})
