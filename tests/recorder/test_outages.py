"""An error replays only if the job built on it."""

import asyncio
import contextlib
import threading

import pytest
import tenacity

import casstore
from tests.support.crashing import die, killed

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")


class Service:
    """Fails for the documents in `down`, and counts every try."""

    def __init__(self, tally, down="", **options):
        def fetch(doc):
            tally.add(doc)
            if doc in down:
                raise ConnectionError(doc)
            return doc.upper()

        async def afetch(doc):
            await asyncio.sleep(0.01 * "abcd".index(doc))
            return fetch(doc)

        self.fetch = casstore.tool(name="fetch", **options)(fetch)
        self.afetch = casstore.tool(name="fetch", **options)(afetch)


class GaveUp(Exception):
    pass


def fails(error, job, *args):
    with pytest.raises(error):
        job(*args)


def three_tries(service, doc):
    for _ in range(3):
        with contextlib.suppress(ConnectionError):
            return service.fetch(doc)
    raise GaveUp


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_job_that_gave_up_heals(is_killed, record_anywhere, tally):
    def job(down):
        with record_anywhere():
            try:
                return [three_tries(Service(tally, down), doc) for doc in "ab"]
            except GaveUp:
                if is_killed:
                    die()
                raise

    for _ in range(2):
        killed(job, "b") if is_killed else fails(GaveUp, job, "b")
    assert job("") == job("b") == ["A", "B"]
    assert tally.counts() == {"a": 1, "b": 7}


def by_gather(run, service):
    async def main():
        return await asyncio.gather(*map(service.afetch, "abcd"), return_exceptions=True)

    return asyncio.run(main())


def by_limited_gather(run, service):
    async def fetch(turn, doc):
        async with turn:
            return await service.afetch(doc)

    async def main():
        turn = asyncio.Semaphore(1)
        batch = asyncio.gather(*(fetch(turn, doc) for doc in "abcd"), return_exceptions=True)
        return await asyncio.wait_for(batch, 10)

    return asyncio.run(main())


def by_threads(run, service):
    async def fetch(turn, doc):
        async with turn:
            return await asyncio.to_thread(service.fetch, doc)

    async def main():
        turn = asyncio.Semaphore(1)
        return await asyncio.gather(*(fetch(turn, doc) for doc in "abcd"), return_exceptions=True)

    return asyncio.run(main())


def by_map(run, service):
    def fetch(doc):
        try:
            return service.fetch(doc)
        except ConnectionError as error:
            return error

    return run.map(fetch, "abcd", workers=1)


each_batch = pytest.mark.parametrize("batch", [by_gather, by_limited_gather, by_threads, by_map])


@each_batch
def test_only_the_failed_calls_of_a_batch_run_again(batch, record, tally):
    def job(down):
        with record() as run:
            results = batch(run, Service(tally, down))
            if any(isinstance(result, Exception) for result in results):
                raise GaveUp
            return results

    fails(GaveUp, job, "ac")
    assert job("") == list("ABCD")
    assert tally.counts() == {"a": 2, "b": 1, "c": 2, "d": 1}


BUILDERS = {
    "a result": lambda run: run.call("fallback", lambda: "plan B"),
    "a snapshot": lambda run: run.save({"failed": True}),
    "an effect": lambda run: casstore.effect(id=lambda: 1, name="apologize")(lambda: None)(),
}
each_builder = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@each_builder
@pytest.mark.parametrize("is_killed", [False, True])
def test_an_error_that_was_built_on_replays(is_killed, build, record, tally):
    def job():
        with record() as run:
            try:
                Service(tally, "a").fetch("a")
            except ConnectionError:
                build(run)
            if is_killed:
                die()
            raise GaveUp

    killed(job) if is_killed else fails(GaveUp, job)
    with record(), pytest.raises(ConnectionError):
        Service(tally).fetch("a")
    assert tally["a"] == 1


@each_batch
@each_builder
def test_errors_of_a_batch_that_were_built_on_replay(build, batch, record, tally):
    def job():
        with record() as run:
            batch(run, Service(tally, "a"))
            build(run)
            die()

    killed(job)
    with record() as run:
        assert isinstance(batch(run, Service(tally))[0], ConnectionError)
    assert tally.lines() == list("abcd")


def test_a_tool_around_the_tries_heals_too(record, tally):
    def job(down):
        with record() as run:
            return run.call("outer", lambda: three_tries(Service(tally, down), "a"))

    fails(GaveUp, job, "a")
    assert job("") == "A"


def test_a_restartable_that_paid_and_was_given_up_on_is_in_doubt(record, tally):
    @casstore.restartable
    def shop():
        casstore.effect(id=lambda: tally["paid"], name="pay")(lambda: tally.add("paid"))()
        raise ConnectionError

    def job():
        with record():
            with contextlib.suppress(ConnectionError):
                shop()
            raise GaveUp

    fails(GaveUp, job)
    fails(casstore.InDoubt, job)
    assert tally["paid"] == 1


@pytest.mark.parametrize("transient_then", [ConnectionError, ()])
def test_a_retry_that_succeeded_replays_with_no_wait(transient_then, record, tally):
    def job(transient):
        waits = []

        @tenacity.retry(wait=tenacity.wait_fixed(60), sleep=waits.append)
        @casstore.tool(transient=transient)
        def ask():
            tally.add("try")
            if tally["try"] < 3:
                raise ConnectionResetError
            return "answer"

        with record():
            return ask(), len(waits)

    assert job(transient_then) == ("answer", 2)
    assert job((OSError,)) == ("answer", 0)
    assert tally["try"] == 3


def test_a_transient_error_never_replays_even_through_the_tool_around_it(record, tally):
    def job(down):
        service = Service(tally, down, transient=[ConnectionError])
        with record() as run, contextlib.suppress(ConnectionError):
            return run.call("outer", lambda: service.fetch("a"))

    assert (job("a"), job(""), job("a")) == (None, "A", "A")


def test_a_transient_try_hands_its_place_to_the_next(record, tally):
    """The calls that the first attempt logged inside it must still replay."""

    def job(timeouts, then=lambda: None):
        @casstore.tool(transient=TimeoutError)
        def outer():
            if timeouts:
                raise timeouts.pop()
            Service(tally).fetch("a")
            then()

        with record():
            tenacity.retry(outer)()

    killed(job, [], die)
    job([TimeoutError()])
    job([], pytest.fail)
    assert tally["a"] == 1


class Refused(Exception):
    def __init__(self, connection):
        self.connection = connection


def test_an_error_that_cannot_be_stored_whole_runs_again_with_a_warning(record, tally):
    def job():
        def connect():
            tally.add("try")
            raise Refused(threading.Lock())

        with record() as run:
            try:
                run.call("connect", connect)
            except Refused as error:
                return error.connection.locked()

    assert job() is False
    with pytest.warns(casstore.ReplayWarning, match="'connect' runs again.*Refused.*transient="):
        assert job() is False
    assert tally["try"] == 2
