"""Recorded runs: tools, errors, restartables, and effects in every state."""

from contextlib import suppress

import pytest

import casstore
from tests.support.crashing import die, killed

from . import opened

CONTRACT = casstore.Contract(encrypt=["lookup.args.email"], drop=["lookup.args.token", "**.cookie"])
called = []


@casstore.tool(version="v2", ignore=["client"])
def fetch(doc, client=None, options=None):
    called.append(doc)
    return {"doc": doc, "text": f"{doc} " * 400, "pair": (1, 2)}


@casstore.tool
def flaky(reason):
    called.append(reason)
    raise KeyError(reason)


@casstore.tool
def lookup(email, token):
    called.append(email)
    return token[-1]


@casstore.tool
def log_in():
    called.append("log in")
    return {"user": "n", "cookie": "never stored"}


@casstore.effect(id=lambda invoice: invoice)
def pay(invoice, cents):
    called.append(invoice)
    if cents < 0:
        raise casstore.NotApplied("declined")
    if invoice == ("lost", 1):
        die()
    return {"receipt": cents}


@casstore.restartable
def browse(account, crash=False):
    page = fetch(account)
    if crash:
        pay("enclosed", 1)
        die()
    return page["doc"]


def job(store, name="job"):
    with store.record(name) as run:
        fetch("before resume")
        state = run.resume({"done": []})
        if not state["done"]:
            state["done"].append(fetch("saved"))
            run.save(state)
        results = run.map(fetch, ["a", "b"], workers=2)
        results.append(fetch("c", object(), {"z": {1, 2}, "a": {3: 4.0}}))
        try:
            flaky("caught")
        except KeyError as error:
            results.append(error.args)
        with suppress(casstore.NotApplied):
            pay("declined", -1)
        return [state, *results, browse("account"), pay("inv-1", 500)]


def private_job(store):
    with store.record("private job"):
        log_in()
        return [lookup("n@example.com", token) for token in ("token 1", "token 2")]


def reordered(store, docs, *, save=False):
    with store.record("reordered") as run:
        run.resume({})
        pages = [fetch(doc) for doc in docs]
        if save:
            run.save({"pages": pages})


def in_doubt(location):
    with opened(location) as store, store.record("in doubt"):
        pay(("lost", 1), 700)


def enclosed(location):
    with opened(location) as store, store.record("enclosed"):
        browse("account", crash=True)


def failed(store):
    with store.record("failed") as run:
        run.resume({})
        run.map(lambda doc: run.save({"unsafe": fetch(doc)["doc"]}), ["m"])
        flaky("fatal")


def write(location):
    with opened(location) as store:
        job(store)
        store.run("job").fork("job fork", at=0)
        reordered(store, "xy")
        reordered(store, "y", save=True)  # a boundary that does not reflect the earlier call
        with suppress(KeyError):
            failed(store)
    with opened(location, CONTRACT) as store:
        private_job(store)
    killed(in_doubt, location)
    killed(enclosed, location)


def check(location):
    def page(doc):
        return {"doc": doc, "text": f"{doc} " * 400, "pair": (1, 2)}

    wanted = [{"done": [page("saved")]}, *map(page, "abc"), ("caught",), "account"]
    wanted.append({"receipt": 500})
    with opened(location) as store:
        statuses = {run.name: run.status for run in store.runs()}
        assert [statuses[name] for name in ("job", "failed", "in doubt")] == [
            "finished",
            "failed",
            "in doubt",
        ]
        called.clear()
        assert job(store) == wanted
        reordered(store, "x")
        assert called == []
        assert job(store, "job fork") == wanted
        assert "a" in called and "inv-1" not in called
        with store.record("job"), pytest.raises(casstore.EffectMismatch):
            pay("inv-1", 501)

        called.clear()
        with pytest.raises(KeyError):
            failed(store)
        assert called == ["fatal"]

    called.clear()
    with opened(location, CONTRACT) as store:
        assert private_job(store) == ["1", "2"]
    for unfinished in (in_doubt, enclosed):
        with pytest.raises(casstore.InDoubt):
            unfinished(location)
    assert called == ["log in"]  # its result was not stored whole
