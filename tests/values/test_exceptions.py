"""Exceptions that a state holds."""

import asyncio
import dataclasses
import importlib
import json
import subprocess
import threading
import urllib.error

import httpx2
import pydantic
import pytest

import casstore
from tests.support.fresh import python
from tests.support.internals import decoded_bytes

from .outline import assert_restores_elsewhere

API_KEY = "sk-test-0123456789abcdef"


class Declined(Exception):
    """Its `args` do not fit its constructor, so pickle cannot rebuild it."""

    def __init__(self, card, *, code):
        super().__init__(f"{card} was declined")
        self.card, self.code = card, code


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Slotted(KeyError):
    __slots__ = ("where",)


class Person(pydantic.BaseModel):
    age: pydantic.PositiveInt
    name: str

    @pydantic.field_validator("name")
    @classmethod
    def check(cls, name):
        raise ValueError("no such name")


def raised(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except Exception as error:
        return error
    raise AssertionError("it did not raise")


def test_an_exception_comes_back_with_its_class_arguments_and_attributes(store, path):
    noted, slotted = ValueError("x", {1: (2,)}), Slotted("k")
    noted.add_note("while reading")
    slotted.where = 3
    errors = [
        *(noted, slotted, Declined("visa", code=51), Frozen(2), KeyboardInterrupt()),
        *(raised(open, path / "missing"), raised(json.loads, "{"), raised(b"\xff".decode)),
        *(raised(compile, "(", "f.py", "exec"), raised(importlib.import_module, "no_such_module")),
        *(StopIteration(4), SystemExit(2), asyncio.CancelledError(), TimeoutError()),
        *(subprocess.CalledProcessError(1, ["ls"], b"out"), urllib.error.URLError(OSError(5, "x"))),
        *(ExceptionGroup("both", [noted, Declined("x", code=1)]), casstore.NotFound("gone")),
        *(raised(Person, age=-1, name="x"), raised(Person.model_validate_json, "{")),
    ]
    state = {str(n): error for n, error in enumerate(errors)}
    assert_restores_elsewhere(store, path, state, f"import {__name__}")
    run = store.run("elsewhere")
    run.save(run.restore())
    assert run.diff(0, 1) == []


def test_an_attribute_that_cannot_be_stored_is_left_out_but_an_argument_is_refused(store):
    error = ValueError("x")
    error.lock, error.code = threading.Lock(), 1
    store.run("r").save({"error": error})
    assert vars(store.run("r").restore()["error"]) == {"code": 1}
    with pytest.raises(casstore.Unserializable, match=r"'error\.args\.0'"):
        store.run("r").save({"error": ValueError(threading.Lock())})
    with pytest.raises(casstore.Unserializable, match=r"'error\.errors\.0\.input\.age'"):
        store.run("r").save({"error": raised(Person, age=threading.Lock(), name="x")})


def sdk_errors(sdk):
    def answer(request):
        status = int(request.url.path.rpartition("/")[2])
        if not status:
            raise httpx2.ConnectTimeout("slow", request=request)
        headers = {"retry-after": "7", "set-cookie": f"session={API_KEY}"}
        body = {"error": {"message": f"Bad key {API_KEY}", "code": "c"}}
        return httpx2.Response(status, headers=headers, json=body)

    client = importlib.import_module(sdk).Client(
        api_key=API_KEY,
        max_retries=0,
        default_query={"api_key": API_KEY},
        http_client=httpx2.Client(transport=httpx2.MockTransport(answer)),
    )
    return [raised(client.models.retrieve, str(status)) for status in (401, 429, 500, 0)]


def summary(error):
    parts = [type(error), error, error.body, error.request.method, error.request.url.path]
    if reply := getattr(error, "response", None):
        parts += [error.status_code, reply.status_code, reply.headers["retry-after"], reply.json()]
    return " ".join(map(str, parts))


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_an_sdk_s_error_comes_back_whole_but_for_the_credential(sdk, store, path):
    errors = sdk_errors(sdk)
    store.run("r").save({"errors": errors})
    code = f"""
        import casstore, {sdk}, {__name__} as here
        for error in casstore.open({str(path)!r}).run("r").restore()["errors"]:
            print(here.summary(error))
    """
    wanted = [summary(error).replace(API_KEY, "*" * len(API_KEY)) for error in errors]
    assert python(code, path.parent).splitlines() == wanted
    assert API_KEY.encode() not in decoded_bytes(store)
    store.run("r").save({"leak": str(errors[0])})
    assert API_KEY.encode() in decoded_bytes(store)
