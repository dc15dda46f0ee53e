"""Identity, errors, the decorators' forms, and replaying for tests."""

import asyncio
import dataclasses
import inspect
import io
import os
import subprocess
import sys
import threading

import pydantic
import pytest

import casstore
from tests.support.commands import log_entries
from tests.support.crashing import start


def counting(tally, **options):
    @casstore.tool(**options)
    def search(query, limit=10, *rest, **filters):
        tally.add("search")
        return tally["search"]

    return search


def test_spellings_of_one_call_are_one_identity(record, tally):
    search = counting(tally)
    with record():
        assert search({"a": 1, 2: {"x", "y"}}, 10, lang="en", site="a") == 1
    with record():
        assert search(site="a", lang="en", query={2: {"y", "x"}, "a": 1}) == 1


@pytest.mark.parametrize("other", [1.0, True, "1", (1,), [1], None])
def test_equal_looking_arguments_of_another_type_are_another_call(other, record, tally):
    with record():
        counting(tally)(1)
    with record():
        assert counting(tally)(other) == 2


def test_identity_is_the_same_under_any_hash_seed(path):
    program = """if True:
        import casstore, os, sys
        with casstore.open(sys.argv[1]) as store, store.record("job") as run:
            words = {"alpha", "beta", "gamma", frozenset({"delta", "epsilon"})}
            seed = os.environ["PYTHONHASHSEED"]
            print(run.call("f", lambda *_: seed, words, dict.fromkeys(words)))
    """
    for seed in "123":
        env = os.environ | {"PYTHONHASHSEED": seed}
        assert subprocess.check_output([sys.executable, "-c", program, path], env=env) == b"1\n"


def test_arguments_are_captured_before_the_function_changes_them(record, tally):
    @casstore.tool
    def consume(items):
        tally.add("consume")
        return items.pop()

    for _ in range(2):
        with record():
            assert consume([1, 2]) == 2
    assert tally["consume"] == 1


def test_methods(record, tally):
    class Client:
        lock = threading.Lock()

        @casstore.tool
        def get(self, item):
            tally.add("get")
            return item

        @casstore.tool
        @classmethod
        def name(cls):
            tally.add("name")
            return cls.__name__

    @dataclasses.dataclass
    class Region:
        name: str

        @casstore.tool
        def get(self, item):
            tally.add(self.name)
            return self.name

    for order in (["eu", "us"], ["us", "eu"]):
        with record():
            assert (Client().get(1), Client.name()) == (1, "Client")
            assert [Region(name).get(1) for name in order] == order
    assert set(tally.counts().values()) == {1}


def test_decorated_functions_keep_their_signatures_and_work_outside_a_recording():
    def plain(a: int, b: str = "x") -> str:
        """Docs."""
        return f"{a}{b}{casstore.idempotency_key()}"

    async def awaited(a: int) -> int:
        return a

    for decorate in (casstore.tool, casstore.restartable, casstore.effect(id=lambda a: a)):
        assert inspect.signature(decorate(plain)) == inspect.signature(plain)
        assert (decorate(plain).__doc__, decorate(plain)(1)) == ("Docs.", "1xNone")
        assert inspect.iscoroutinefunction(decorate(awaited))
        assert asyncio.run(decorate(awaited)(2)) == 2


def test_misuse_is_refused_clearly(record):
    def numbers():
        yield 1

    with pytest.raises(casstore.InvalidInput, match="generator"):
        casstore.effect(id=lambda: 1)(numbers)
    with pytest.raises(casstore.InvalidInput, match="key must be a function"):
        casstore.tool(key="messages")
    with pytest.raises(casstore.InvalidInput, match="exception class"):
        casstore.tool(transient=[TimeoutError()])
    with pytest.raises(casstore.InvalidInput, match="no parameter 'key'"):
        casstore.tool(ignore=["key"])(lambda api_key: None)
    with record() as run:
        with pytest.raises(casstore.Unserializable, match="restartable"):
            run.call("open", lambda: io.StringIO("a file is a handle, not a stream"))
        with pytest.raises(casstore.Unserializable, match=r"use\.args\.lock.*ignore="):
            run.call("use", lambda lock: pytest.fail("must not run"), threading.Lock())
    with pytest.raises(casstore.InvalidInput, match="ended"):
        run.call("late", lambda: 1)


def test_two_functions_with_one_name_are_refused(record):
    first, second = ({"__name__": module} for module in ("one", "two"))
    for names in (first, second):
        exec("def fetch(): return __name__", names)
    with record():
        casstore.tool(first["fetch"])()
        with pytest.raises(casstore.InvalidInput, match="name="):
            casstore.tool(second["fetch"])()


def test_a_forked_child_cannot_use_its_parents_recording(record, tally):
    def child():
        with pytest.raises(casstore.InvalidInput, match="child"):
            counting(tally)("q")

    with record():
        process = start(child)
        process.join()
    assert process.exitcode == 0


class HttpError(Exception):
    def __init__(self, status, *, response):
        super().__init__(f"status {status}")
        self.status, self.response = status, response


class Problems(Exception):
    """It is false, as an error that is also a collection can be."""

    def __len__(self):
        return 0


def raise_(error):
    raise error


@pytest.mark.parametrize(
    "error",
    [
        HttpError(429, response={"retry-after": 3}),
        FileNotFoundError(2, "No such file", "a.txt"),
        KeyError((1, 2)),
        Problems("none listed"),
        StopIteration(3),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_replayed_error_has_its_type_text_and_attributes(error, record):
    with record() as run, pytest.raises(type(error)):
        run.call("fail", lambda: raise_(error))
    with record() as run, pytest.raises(type(error)) as caught:
        run.call("fail", lambda: "not replayed")
    assert (type(caught.value), str(caught.value)) == (type(error), str(error))
    assert getattr(caught.value, "status", None) == getattr(error, "status", None)


def test_a_validation_error_replays_with_its_details(record):
    with record() as run, pytest.raises(pydantic.ValidationError) as live:
        run.call("parse", lambda: pydantic.TypeAdapter(int).validate_python("x"))
    with record() as run, pytest.raises(pydantic.ValidationError) as replayed:
        run.call("parse", lambda: "not replayed")
    assert replayed.value.errors() == live.value.errors()


def test_a_wrapped_error_that_ended_the_run_is_tried_again_at_every_level(record):
    def job(inner):
        with record() as run:

            def outer():
                try:
                    return run.call("inner", inner)
                except KeyError as error:
                    raise ValueError("wrapped") from error

            return run.call("outer", outer)

    with pytest.raises(ValueError, match="wrapped"):
        job(lambda: {}["missing"])
    assert job(lambda: "mended") == "mended"


def test_an_error_runs_again_when_its_fallback_failed_too(record):
    def job(primary, fallback):
        with record() as run:
            try:
                return run.call("primary", primary)
            except KeyError:
                return run.call("fallback", fallback)

    with pytest.raises(ZeroDivisionError):
        job(lambda: {}["missing"], lambda: 1 / 0)
    assert job(lambda: "primary", lambda: "fallback") == "primary"


def test_an_error_that_is_false_ends_a_map_and_is_tried_again(record):
    def job(function):
        with record() as run:
            return run.map(lambda item: run.call("f", function, item), range(2), workers=1)

    with pytest.raises(Problems):
        job(lambda item: raise_(Problems()))
    assert job(lambda item: item) == [0, 1]


def test_every_failure_of_a_map_is_tried_again(record):
    together = threading.Barrier(4)

    def job(function):
        with record() as run:
            return run.map(lambda item: run.call("f", function, item), range(4), workers=4)

    with pytest.raises(ZeroDivisionError):
        job(lambda item: together.wait(30) / 0)
    assert job(lambda item: item) == [0, 1, 2, 3]


def test_casstores_own_errors_are_never_recorded(record, store):
    def swallow():
        try:
            return run.call("inner", lambda: threading.Lock())
        except casstore.Error as error:
            return str(error)

    with record() as run:
        with pytest.raises(casstore.NotFound):
            run.call("look", lambda: store.run("other").restore())
        assert "unsupported" in run.call("outer", swallow)
    with record() as run:
        assert [run.call(name, lambda: "again") for name in ("look", "outer")] == ["again"] * 2


def test_replay_only_makes_no_call_and_writes_nothing(record, path, tally):
    search = counting(tally)
    with pytest.raises(ZeroDivisionError), record() as run:
        search("cats", limit=5)
        search("dogs", limit=7)
        run.call("fail", lambda: 1 / 0)
    before = {file.name: file.read_bytes() for file in path.iterdir()}
    with record(replay_only=True) as run:
        assert search("dogs", 7) == 2
        run.save({"ignored": True})
        with pytest.raises(casstore.ReplayMiss, match=r"differs in the argument 'limit'$"):
            search("cats", limit=6)
        with pytest.raises(casstore.ReplayMiss, match="not this often"):
            search("dogs", 7)
        with pytest.raises(casstore.ReplayMiss, match="no call with this name"):
            casstore.effect(id=lambda: 1, name="pay")(lambda: tally.add("pay"))()
        with pytest.raises(ZeroDivisionError):
            run.call("fail", lambda: "not replayed")
    assert tally.counts() == {"search": 2}
    assert {file.name: file.read_bytes() for file in path.iterdir()} == before
    with pytest.raises(casstore.NotFound), record("other", replay_only=True):
        pass


def test_the_timeline_has_calls_and_snapshots_together(store, path):
    with store.record("job") as run:
        run.call("outer", lambda: run.call("inner", lambda x: x, 1))
        run.save({}, label="half")
        with pytest.raises(ZeroDivisionError):
            run.call("fail", lambda: 1 / 0)
    lines = log_entries(path, "job")
    assert [
        line["label"]
        if line["type"] == "step"
        else (line["name"], line["status"], line["depth"], line["args"], line["error"])
        for line in lines
    ] == [
        ("outer", "ok", 0, {}, None),
        ("inner", "ok", 1, {"x": 1}, None),
        "half",
        ("fail", "error", 0, {}, "ZeroDivisionError"),
    ]
    assert lines[0]["seconds"] > lines[1]["seconds"] >= 0
