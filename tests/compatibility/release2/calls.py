"""Half-done recordings: streams, keys, HTTP, questions, forgotten calls, doubts and a redaction."""

import asyncio
import time
from contextlib import closing, suppress

import httpx2
import pytest

import casstore
from casstore.http import Client
from tests.compatibility.format1 import opened
from tests.support.postgres import LEASE_SECONDS

from . import calls_of, kill_at, live
from .values import Order

DOUBTS = 300  # more than a head lists
ADDRESS = "ann@example.com"


@casstore.tool
def work(name):
    return live(name)


@casstore.tool
def words(text):
    live(text)
    yield from text.split()
    return "the end"


@casstore.tool(key=lambda message: message["text"])
def ask(message, response_format):
    return live(message["text"])


@casstore.tool
def later(name):
    return asyncio.sleep(0, live(name))


@casstore.effect(id=lambda to: to)
def send(to):
    if isinstance(to, int):
        raise TimeoutError
    return live(to)


@casstore.tool
def fail(name):
    error = KeyError(live(name))
    error.handle = object()  # which cannot be stored
    raise error


class Connection:
    @casstore.tool
    def get(self, name):
        return live(name)


def server(request):
    live(request.url.path)
    if request.url.path == "/whole":
        return httpx2.Response(200, json={"text": "hi"})
    events = b'data: {"text":"one"}\n\ndata: {"text":"two"}\n\ndata: [DONE]\n\n'
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=events)


async def awaiting():
    return await later("awaited")


def job(location, message_id):
    client = Client(transport=httpx2.MockTransport(server), base_url="https://example.com")
    with client, opened(location) as store, store.record("job"):
        with closing(words("cut short")) as stream:
            first = next(stream)
        return [
            first,
            list(words("one two")),
            ask({"id": message_id, "text": "keyed"}, Order),
            asyncio.run(awaiting()),
            client.post("/whole", json={"n": 1}).json(),
            client.post("/events", json={"n": 2}).text.count("data: "),
            work("last"),
        ]


def questions(location):
    with opened(location) as store, store.record("questions") as run:
        return [run.ask("answered", {"cents": 5}), work("between"), run.ask("open", {"cents": 9})]


def steered(location, *, from_start=False):
    with opened(location) as store, store.record("steered", from_start=from_start) as run:
        state = run.resume({})
        for name in ("a", "b", "c"):
            if name not in state:
                state[name] = work(name)
                run.save(state)
        return state


def recovering(location, names):
    """It handles an error, and finishes without a call that an earlier attempt made."""
    with opened(location) as store, store.record("recovering") as run:
        for name in names:
            work(name)
        try:
            fail("fail")
        except KeyError as error:
            run.save({"error": error.args})
        return [each.get(str(n)) for n, each in enumerate([Connection(), Connection()])]


def mailing(location):
    with opened(location) as store, store.record("mailing"):
        work(ADDRESS)
        send(ADDRESS)
        work("after the mail")


def write(location):
    kill_at("after the mail", mailing, location)
    time.sleep(LEASE_SECONDS)  # a run that is being recorded cannot be redacted
    with opened(location) as store:
        assert store.redact(ADDRESS).runs == ["mailing"]
    kill_at("last", job, location, "id 1")
    kill_at("fail", recovering, location, ["used", "unused"])
    time.sleep(LEASE_SECONDS)
    recovering(location, ["used"])

    with suppress(casstore.Waiting):
        questions(location)
    with opened(location) as store:
        store.run("questions").answer("answered", True)
    with suppress(casstore.Waiting):
        questions(location)

    steered(location)
    with opened(location) as store:
        store.run("steered").forget("1.1")
    kill_at("b", lambda: steered(location, from_start=True))

    with opened(location) as store, suppress(KeyError), store.record("doubts"):
        for number in range(DOUBTS):
            with suppress(TimeoutError):
                send(number)
        raise KeyError("it gave up")


def check(location):
    results = ["cut", ["one", "two"], "did keyed", "did awaited", {"text": "hi"}, 3, "did last"]
    assert calls_of(job, location, "id 2") == (results, ["last"])
    assert calls_of(mailing, location) == (None, ["after the mail"])
    with pytest.warns(casstore.ReplayWarning, match="could not be stored whole"):
        assert calls_of(recovering, location, ["used"]) == (["did 0", "did 1"], ["fail"])
    state = {name: f"did {name}" for name in "abc"}
    assert calls_of(steered, location, from_start=True) == (state, ["b"])

    with opened(location) as store:
        assert next(store.runs("questions")).waiting_for == ("open",)
        store.run("questions").answer("open", False)
        assert len(list(store.run("doubts").calls(status="in doubt"))) == DOUBTS
        with store.record("doubts"), pytest.raises(casstore.InDoubt):
            send(DOUBTS - 1)
    assert calls_of(questions, location) == ([True, "did between", False], [])
