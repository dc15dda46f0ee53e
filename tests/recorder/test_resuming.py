"""Failures that people meet with other tools, each with its right result."""

import asyncio
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import casstore
from tests.support.crashing import FORK, die, killed, start

DOCS = [f"doc-{number}" for number in range(12)]


def extractor(tally, die_at=None):
    @casstore.tool(ignore=["api_key"])
    def extract(doc, api_key="key-1"):
        if doc == die_at:
            die()
        tally.add(doc)
        return {"doc": doc}

    return extract


def payer(tally, then=lambda: None):
    @casstore.effect(id=lambda invoice, cents: invoice)
    def pay(invoice, cents):
        tally.add("charge")
        then()
        return f"receipt for {invoice}"

    return pay


def time_out():
    raise TimeoutError


def test_killed_inside_the_payment(record, tally):
    def job(then):
        with record():
            payer(tally, then)("inv-1", 500)

    killed(job, die)
    with pytest.raises(casstore.InDoubt, match=r"casstore resolve job .*inv-1 --not-applied"):
        job(lambda: None)
    assert tally["charge"] == 1


def test_the_payment_charges_then_times_out(record, tally):
    with record():
        with pytest.raises(TimeoutError):
            payer(tally, time_out)("inv-1", 500)
        with pytest.raises(casstore.InDoubt):
            payer(tally)("inv-1", 500)
    with record(), pytest.raises(casstore.InDoubt):
        payer(tally)("inv-1", 500)
    assert tally["charge"] == 1


def test_a_fork_replays_the_receipt_whatever_happens_to_its_origin(record, store, tally):
    with record() as run:
        run.save({})
        store.run("job").fork("fork")
        payer(tally)("inv-1", 500)
        run.save({"paid": True})
    store.gc(keep_last=1)
    store.delete("job")
    store.gc()
    with record("fork"):
        assert payer(tally)("inv-1", 500) == "receipt for inv-1"
    assert tally["charge"] == 1


def test_a_second_holder_is_refused_until_the_first_dies(record, store):
    holding = FORK.Event()

    def hold():
        with record():
            holding.set()
            threading.Event().wait()

    holder = start(hold)
    try:
        assert holding.wait(30)
        assert [run.status for run in store.runs()] == ["running"]
        with pytest.raises(casstore.RunLocked), record():
            pass
        with pytest.raises(casstore.RunLocked):
            store.run("job").save({})
        with pytest.raises(casstore.RunLocked):
            store.delete("job")
        assert store.gc(idle=0).dropped_runs == []
    finally:
        holder.kill()
        holder.join()
    assert [run.status for run in store.runs()] == ["failed"]
    with record():
        pass
    assert [run.status for run in store.runs()] == ["finished"]


def test_reordered_input_and_an_inserted_call(record, tally):
    def job(docs, die_at=None):
        with record():
            return [extractor(tally, die_at)(doc) for doc in docs]

    killed(job, DOCS, die_at="doc-8")
    changed = [*DOCS, "new"]
    random.Random(1).shuffle(changed)
    assert job(changed) == [{"doc": doc} for doc in changed]
    assert tally.counts() == dict.fromkeys(changed, 1)


def test_gather_with_two_calls_for_each_document(record, tally):
    def job(seed, die_after=None):
        delays = random.Random(seed)

        @casstore.tool
        async def fetch(doc):
            await asyncio.sleep(delays.random() / 100)
            tally.add(f"fetch {doc}")
            return f"text of {doc}"

        @casstore.tool
        async def parse(text):
            await asyncio.sleep(delays.random() / 100)
            return text.upper()

        async def one(doc):
            result = await parse(await fetch(doc))
            finished.append(doc)
            if len(finished) == die_after:
                die()
            return result

        async def main():
            with record():
                return await asyncio.gather(*map(one, DOCS))

        finished = []
        return asyncio.run(main())

    killed(job, 1, die_after=len(DOCS))
    assert job(2) == [f"TEXT OF {doc.upper()}" for doc in DOCS]
    assert set(tally.counts().values()) == {1}


def test_a_plain_thread_pool_is_an_error_that_names_map(record, tally):
    extract = extractor(tally)
    with record() as run:
        with ThreadPoolExecutor(2) as pool, pytest.raises(casstore.Error, match=r"run\.map"):
            pool.submit(extract, "doc-1").result()
        assert tally.lines() == []
        assert run.map(extract, DOCS, workers=4) == [{"doc": doc} for doc in DOCS]
    with ThreadPoolExecutor(2) as pool:
        assert pool.submit(extract, "outside").result() == {"doc": "outside"}


def test_rotating_an_ignored_argument_repeats_nothing(record, tally):
    def job(api_key, die_at=None):
        with record():
            for doc in DOCS:
                extractor(tally, die_at)(doc, api_key)

    killed(job, "key-1", die_at="doc-8")
    job("key-2")
    assert tally.counts() == dict.fromkeys(DOCS, 1)


def test_changed_source_resumes_and_a_new_version_does_not(record, tally):
    def job(source, version=None):
        names = {"tally": tally}
        exec(source, names)
        with record():
            return casstore.tool(version=version)(names["extract"])("a")

    assert job("def extract(doc):\n tally.add(doc); return 1") == 1
    assert job("# A comment.\ndef extract(doc):\n tally.add(doc); return 2") == 1
    assert job("def extract(doc):\n tally.add(doc); return 3", version=2) == 3


def test_a_caught_error_takes_the_same_branch(record, tally):
    def job(primary_is_up, then):
        @casstore.tool
        def primary():
            if not primary_is_up:
                raise ConnectionError("down")
            return "primary"

        @casstore.tool
        def fallback():
            tally.add("fallback")
            return "fallback"

        with record():
            try:
                answer = primary()
            except ConnectionError:
                answer = fallback()
            then()
        return answer

    killed(job, False, die)
    assert job(True, lambda: None) == "fallback"
    assert tally["fallback"] == 1


def test_a_payment_inside_a_tool_that_did_not_finish(record, tally):
    def job(then):
        @casstore.tool
        def settle(invoice):
            document = extractor(tally)(invoice)
            receipt = payer(tally)(invoice, 500)
            then()
            return document, receipt

        with record():
            return settle("inv-1")

    killed(job, die)
    assert job(lambda: None) == ({"doc": "inv-1"}, "receipt for inv-1")
    assert tally.counts() == {"inv-1": 1, "charge": 1}


@pytest.mark.parametrize("value", [(1, [2]), {1: "a", "1": "b"}, {3, 4}, 2**70, None])
def test_the_same_value_live_and_replayed(value, record):
    with record() as run:
        live = run.call("give", lambda: value)
    with record() as run:
        replayed = run.call("give", lambda: "not replayed")
    assert repr(live) == repr(replayed) == repr(value)


def test_a_tool_that_returns_a_connection(record):
    connection = sqlite3.connect(":memory:")

    @casstore.tool
    def connect():
        return connection

    message = r"'connect'.*sqlite3\.Connection.*restartable"
    with record(), pytest.raises(casstore.Unserializable, match=message):
        connect()
    connection.close()


def test_the_same_call_twice_replays_in_order(record, tally):
    def job(times, then):
        @casstore.tool
        def poll():
            tally.add("poll")
            return tally["poll"]

        with record():
            answers = [poll() for _ in range(times)]
            then()
        return answers

    killed(job, 2, die)
    assert job(3, lambda: None) == [1, 2, 3]
