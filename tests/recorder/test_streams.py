"""Generators, and plain functions that return iterators or awaitables."""

import asyncio
import contextlib
import functools
import gc
import inspect
import threading
import warnings
from itertools import islice

import pytest

import casstore
from tests.support.commands import resolve
from tests.support.crashing import die, killed

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")

WORDS = ["one", "two", "three"]


def speaker(tally, fails_at=None):
    @casstore.tool(name="words")
    def words(prompt="hi"):
        for word in WORDS:
            if word == fails_at:
                raise ConnectionError(word)
            tally.add(word)
            yield word

    return words


def async_speaker(tally):
    @casstore.tool(name="words")
    async def words(prompt="hi"):
        for word in WORDS:
            await asyncio.sleep(0)
            tally.add(word)
            yield word

    return words


async def collect(items):
    return [item async for item in items]


def test_items_arrive_as_they_come_and_replay(record_anywhere, tally):
    def job():
        with record_anywhere():
            for count, _ in enumerate(speaker(tally)(), 1):
                assert tally.lines() == WORDS[:count]
            die()

    killed(job)
    with record_anywhere():
        assert list(speaker(tally)()) == WORDS
    with record_anywhere():
        assert asyncio.run(collect(async_speaker(tally)())) == WORDS
    assert tally.lines() == WORDS


def test_an_async_generator_is_recorded(record, tally):
    def job(then):
        with record():
            assert asyncio.run(collect(async_speaker(tally)())) == WORDS
            then()

    killed(job, die)
    job(lambda: None)
    assert tally.lines() == WORDS


def test_a_decorated_generator_keeps_its_kind_and_works_outside_a_recording(tally):
    assert inspect.isgeneratorfunction(speaker(tally))
    assert inspect.isasyncgenfunction(async_speaker(tally))
    assert list(speaker(tally)()) == asyncio.run(collect(async_speaker(tally)())) == WORDS


def test_a_stream_cut_off_by_a_crash_runs_again_from_its_start(record, tally):
    def job():
        with record() as run:
            run.resume()
            for _ in speaker(tally)():
                run.save({"halfway": True})
                die()

    killed(job)
    with record() as run:
        assert run.resume() == {}
        assert list(speaker(tally)()) == WORDS
    assert tally.lines() == ["one", *WORDS]


def by_break(tally):
    for word in speaker(tally)():
        return word
    return None


def by_close(tally):
    with contextlib.closing(speaker(tally)()) as words:
        return next(words)


def by_async_break(tally):
    async def first():
        async for word in async_speaker(tally)():
            return word
        return None

    return asyncio.run(first())


def by_collection(tally):
    cycle = [speaker(tally)()]
    cycle.append(cycle)
    word = next(cycle[0])
    del cycle
    gc.collect()
    casstore.tool(name="next")(lambda: None)()
    return word


@pytest.mark.parametrize("stop", [by_break, by_close, by_async_break, by_collection])
@pytest.mark.parametrize("crash", [die, lambda: 1 / 0], ids=["killed", "raises"])
def test_a_stream_that_its_caller_closed_has_a_result(stop, crash, record, tally):
    def job(then):
        with contextlib.suppress(ZeroDivisionError), record():
            assert stop(tally) == "one"
            then()

    killed(job, die) if crash is die else job(crash)
    job(lambda: None)
    assert tally.lines() == ["one"]


def test_wanting_more_than_was_logged_is_an_error_once(record, tally):
    with record():
        kept_open = speaker(tally)()
        next(kept_open)
    with pytest.raises(casstore.InvalidInput, match="ended"):
        next(kept_open)
    with pytest.raises(casstore.ReplayMiss, match="closed early"), record():
        list(speaker(tally)())
    for _ in range(2):
        with record():
            assert list(speaker(tally)()) == WORDS
    assert tally.lines() == ["one", *WORDS]


def in_a_loop(tally):
    for _ in speaker(tally)():
        raise KeyError


def in_a_with_block(tally):
    with contextlib.closing(speaker(tally)()) as words:
        raise KeyError(next(words))


def in_an_async_loop(tally):
    async def read():
        async for _ in async_speaker(tally)():
            raise KeyError

    asyncio.run(read())


def wrapping_its_error(tally):
    try:
        in_a_loop(tally)
    except KeyError as error:
        raise KeyError("wrapped") from error


@pytest.mark.parametrize("fail", [in_a_loop, wrapping_its_error, in_a_with_block, in_an_async_loop])
def test_a_stream_whose_reader_failed_runs_again(fail, record, tally):
    with pytest.raises(KeyError), record():
        fail(tally)
    with record():
        assert list(speaker(tally)()) == WORDS


def test_an_error_midway_replays_after_its_items_if_the_job_built_on_it(record, tally):
    def job(words):
        seen = []
        with record(), contextlib.suppress(ConnectionError):
            seen += words()
        return seen

    assert job(speaker(tally, fails_at="two")) == job(speaker(tally)) == ["one"]
    assert tally.lines() == ["one"]


def test_an_error_midway_that_ended_the_run_heals(record, tally):
    with pytest.raises(ConnectionError), record():
        list(speaker(tally, fails_at="two")())
    with record():
        assert list(speaker(tally)()) == WORDS


def test_each_item_is_logged_as_it_was_and_so_is_the_return_value(record):
    @casstore.tool
    def growing():
        seen = []
        for word in WORDS[:2]:
            seen.append(word)
            yield seen
        return len(seen)

    def read():
        yield (yield from growing())

    for _ in range(2):
        with record():
            assert list(read()) == [["one"], ["one", "two"], 2]


def test_calls_inside_a_generator_replay_when_it_runs_again(record, tally):
    @casstore.tool(ignore=["run"])
    def answers(run):
        for word in WORDS:
            yield run.call("ask", lambda word: tally.add(word) or word, word)

    def job():
        with record() as run:
            words = answers(run)
            list(islice(words, 2))
            die()

    killed(job)
    with record() as run:
        assert list(answers(run)) == WORDS
    assert tally.lines() == WORDS


def test_a_plain_function_may_return_an_iterator(record, tally):
    for _ in range(2):
        with record() as run:
            assert list(run.call("words", lambda: tally.add("call") or iter(WORDS))) == WORDS
    assert tally["call"] == 1


def test_what_a_stream_cannot_record_is_refused(record):
    with record() as run:
        with pytest.raises(casstore.Unserializable, match="an item of 'locks'"):
            list(run.call("locks", lambda: (threading.Lock() for _ in WORDS)))
        words = run.call("words", lambda: (word for word in WORDS))
        with pytest.raises(casstore.InvalidInput, match="sent"):
            words.send("hello")


def test_the_contract_covers_items(record, path, tally):
    options = {"contract": casstore.Contract(encrypt=["words.result.*"]), "key": bytes(32)}
    for _ in range(2):
        with record(**options):
            assert list(speaker(tally)()) == WORDS
    assert tally.lines() == WORDS
    with pytest.raises(casstore.MissingKey), record(replay_only=True):
        list(speaker(tally)())


# Awaitables


def wrapped(function):
    return functools.wraps(function)(lambda *args: function(*args))


WRAPPERS = {
    "wraps": wrapped,
    "lambda": lambda function: lambda *args: function(*args),
    "task": lambda function: lambda *args: asyncio.ensure_future(function(*args)),
}
each_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def payer(tally, then=lambda: None):
    async def pay(invoice):
        await asyncio.sleep(0)
        tally.add(invoice)
        then()
        return f"paid {invoice}"

    return pay


@each_wrapper
@pytest.mark.parametrize(
    "decorate", [casstore.tool(name="pay"), casstore.effect(id=lambda i: i, name="pay")]
)
def test_a_plain_function_that_returns_an_awaitable(decorate, wrap, record, tally):
    async def main():
        pay = decorate(wrap(payer(tally)))
        assert await asyncio.gather(pay("a"), pay("b")) == ["paid a", "paid b"]

    def job(then):
        with record():
            asyncio.run(main())
            then()

    killed(job, die)
    job(lambda: None)
    assert tally.counts() == {"a": 1, "b": 1}


@each_wrapper
def test_one_awaited_effect_asked_for_twice_at_once(wrap, record, tally):
    async def main():
        pay = casstore.effect(id=lambda invoice: invoice, name="pay")(wrap(payer(tally)))
        return await asyncio.wait_for(asyncio.gather(pay("a"), pay("a")), 10)

    with record():
        assert asyncio.run(main()) == ["paid a"] * 2
    assert tally["a"] == 1


@each_wrapper
@pytest.mark.parametrize("is_reconciled", [False, True])
def test_an_awaited_effect_in_doubt(is_reconciled, wrap, record, path, tally):
    async def find(invoice):
        return "found"

    def job(then=lambda: None):
        options = {"id": lambda i: i, "name": "pay", "reconcile": find if is_reconciled else None}
        pay = casstore.effect(**options)(wrap(payer(tally, then)))

        async def main():
            return await pay("a")

        with record():
            return asyncio.run(main())

    killed(job, die)
    if not is_reconciled:
        with pytest.raises(casstore.InDoubt):
            job()
        resolve(path, "job", "pay:a", applied=True, result="found")
    assert job() == job() == "found"
    assert tally["a"] == 1


def test_an_awaitable_that_is_cancelled_before_it_starts_ends_its_call(record, tally):
    async def main(run):
        task = asyncio.ensure_future(run.call("pay", wrapped(payer(tally)), "a"))
        task.cancel()
        await asyncio.wait([task])
        run.save({"after": True})

    with record() as run, warnings.catch_warnings(action="ignore"):  # of the unawaited coroutine
        asyncio.run(main(run))
    with record() as run:
        assert run.resume() == {"after": True}


def test_a_retry_after_its_reader_failed_is_not_paid_for_again(record, tally):
    with record():
        with contextlib.suppress(KeyError):
            in_a_loop(tally)
        list(speaker(tally)())
    with contextlib.suppress(casstore.ReplayMiss), record():
        list(speaker(tally)())
    with record():
        assert list(speaker(tally)()) == WORDS
    assert tally.lines() == ["one", *WORDS]
