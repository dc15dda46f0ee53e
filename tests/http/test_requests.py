"""The clients on their own, against a server whose bytes the test chooses."""

import asyncio
import gzip
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler

import httpx2
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import casstore
from casstore.http import AsyncClient, Client
from docs.examples.mock_models import Answer, MockModels
from tests.http.agents import KEY, QUESTION
from tests.support.crashing import die, killed
from tests.support.internals import decoded_bytes

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")

EMAIL = "ada@example.com"
JSON, EVENTS = {"content-type": "application/json"}, {"content-type": "text/event-stream"}


class Scripted(BaseHTTPRequestHandler):
    """With no length, a reply lasts until the connection closes."""

    def do_POST(self):
        server = self.server
        server.requests.append(self.rfile.read(int(self.headers.get("content-length", 0))))
        is_moved = self.path == "/moved"
        self.send_response(307 if is_moved else server.status)
        for header in ({"location": "/here"} if is_moved else server.headers).items():
            self.send_header(*header)
        self.end_headers()
        for part in () if is_moved else server.parts:
            part.wait(10) if isinstance(part, threading.Event) else self.wfile.write(part)

    do_GET = do_POST

    def log_message(self, *args):
        pass


@pytest.fixture
def site():
    with MockModels() as site:
        site.RequestHandlerClass = Scripted
        site.requests, site.status, site.headers, site.parts = [], 200, JSON, [b"{}"]
        yield site


def twice(record, job, **options):
    results = []
    for _ in range(2):
        with record(**options), Client() as client:
            results.append(job(client))
    return results


@pytest.mark.parametrize(
    ("headers", "content"),
    [
        (JSON, b'{"b":1,"a":[1.5,null,"\xc3\xa9"]}'),
        (JSON, b'{\n  "a": "\\u00e9",\n  "b": []\n}\n'),
        (JSON, b'{"a" : 1.10, "b": "\\u003c", "a": 0.12345678901234567890}'),
        (JSON, b'["\\ud800", 123456789012345678901234567890]'),
        (JSON, b'{"cut off'),
        (JSON, b"[" * 600 + b"]" * 600),
        (JSON, b""),
        ({"content-type": "audio/mpeg"}, bytes(range(256)) * 999),
        (EVENTS, b'event: a\ndata: {"n": 1}\n\nid: 7\ndata: one\ndata: two\n\ndata: \xff\n\n'),
    ],
    ids=lambda value: repr(value)[:24] if type(value) is bytes else "",
)
def test_a_reply_replays_byte_for_byte(headers, content, site, record):
    site.headers, site.parts = headers, [content]
    live, replayed = twice(record, lambda client: client.get(site.url))
    assert live.content == replayed.content == content
    assert replayed.headers["content-type"] == headers["content-type"]
    assert replayed.elapsed.total_seconds() > 0
    assert len(site.requests) == 1


def test_a_compressed_and_redirected_reply(site, record):
    site.headers, site.parts = JSON | {"content-encoding": "gzip"}, [gzip.compress(b'{"a": 1}')]
    for response in twice(record, lambda client: client.get(f"{site.url}/moved")):
        assert (response.json(), response.url.path) == ({"a": 1}, "/here")
    assert len(site.requests) == 2


leaves = st.none() | st.booleans() | st.integers(-2, 2) | st.just(1.0) | st.text(max_size=3)
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"count": inner})
)


def test_any_events_replay_as_they_came(site, store):
    @settings(max_examples=40, deadline=None, derandomize=True)
    @given(st.lists(st.fixed_dictionaries({"a": values, "b": leaves}), max_size=8))
    def check(events):
        name = len(site.requests)
        site.headers = EVENTS
        site.parts = [f"data: {json.dumps(event)}\n\n".encode() for event in events]
        with store.record(str(name)):
            client.get(site.url)
        with store.record(str(name), replay_only=True):
            assert client.get(site.url).content == b"".join(site.parts)

    with Client() as client:
        check()


@pytest.mark.parametrize("headers", [EVENTS, JSON, {}])
def test_a_stream_passes_through_as_it_arrives(headers, site, record):
    first_was_read = threading.Event()
    site.headers, site.parts = headers, [b"data: 1\n\n", first_was_read, b"data: 2\n\n"]
    with record(), Client() as client, client.stream("GET", site.url) as response:
        chunks = response.iter_bytes()
        assert next(chunks) == b"data: 1\n\n"
        first_was_read.set()
        assert list(chunks) == [b"data: 2\n\n"]


def test_a_stream_that_was_closed_early_is_never_passed_off_as_whole(site, record):
    site.headers, site.parts = EVENTS, [b"data: 1\n\n", pause := threading.Event(), b"data: 2\n\n"]

    def first_line(client):
        with client.stream("GET", site.url) as response:
            return next(response.iter_lines())

    assert twice(record, first_line) == ["data: 1"] * 2
    pause.set()
    with pytest.raises(casstore.ReplayMiss, match="closed early"), record(), Client() as client:
        client.get(site.url)
    with record(), Client() as client:
        assert client.get(site.url).text == "data: 1\n\ndata: 2\n\n"
    assert len(site.requests) == 2


def test_a_models_stream_that_stops_short_is_asked_for_again(site, record):
    site.headers = EVENTS
    site.parts = [b'event: message_start\ndata: {"type":"message_start"}\n\n']

    def job():
        with record(), Client() as client:
            client.get(site.url)
            die()

    killed(job)
    killed(job)
    assert len(site.requests) == 2


def test_a_user_who_stops_at_the_finish_reason_has_the_whole_reply(server, model, record):
    def job(then):
        client = openai.OpenAI(base_url=server.url, api_key=KEY, http_client=Client())
        with record():
            stream = client.chat.completions.create(model="m", messages=QUESTION, stream=True)
            for chunk in stream:
                if chunk.choices[0].finish_reason:
                    then()

    killed(job, die)
    job(lambda: None)
    assert len(model.requests) == 1


def test_identity_is_the_method_the_url_and_the_body(site, record):
    def job(client, token):
        url, headers = f"{site.url}/a?page=1&access_token={token}", {"authorization": token}
        client.post(url, json=dict.fromkeys(token, 1), headers=headers)
        client.post(url, files={"file": ("a.txt", b"text")}, data={"purpose": "batch"})
        client.post(url, data={"name": "ada"})
        client.post(url, content=iter([b"in ", b"parts"]), headers={"content-length": "8"})

    for token in ("ab", "ba"):
        with record(), Client() as client:
            job(client, token)
    assert len(site.requests) == 4
    with record(), Client() as client:
        job(client, "ab")
        client.get(f"{site.url}/a?page=1")
        client.post(f"{site.url}/a?page=2", data={"name": "ada"})
        client.post(f"{site.url}/a?page=1", data={"name": "grace"})
    assert len(site.requests) == 7


def test_a_token_exchange_is_not_recorded(site, record, path):
    site.parts = [b'{"access_token": "fresh"}']
    twice(record, lambda client: client.post(site.url, data={"grant_type": "client_credentials"}))
    assert len(site.requests) == 2
    with casstore.open(path) as store:
        assert b"fresh" not in decoded_bytes(store)


@pytest.mark.parametrize("status", [408, 429, 500, 529])
def test_an_outage_is_never_replayed(status, site, record):
    site.status = status
    assert twice(record, lambda client: client.get(site.url).status_code) == [status] * 2
    assert len(site.requests) == 2


def test_a_transport_error_is_never_replayed(site, record):
    site.headers = JSON | {"content-length": "99"}
    with record(), Client() as client, pytest.raises(httpx2.RemoteProtocolError):
        client.get(site.url)
    site.headers = JSON
    assert twice(record, lambda client: client.get(site.url).json()) == [{}, {}]
    assert len(site.requests) == 2


def test_a_refused_connection_is_never_replayed(record):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        with record(), Client() as client, pytest.raises(httpx2.ConnectError):
            client.post(f"http://127.0.0.1:{port}", json={"messages": []})
    with MockModels(port=port) as server, record(), Client() as client:
        assert client.post(server.url, json={"messages": []}).status_code == 200


@pytest.mark.parametrize("streams", [False, True])
def test_the_contract_reaches_into_bodies(streams, server, model, record, path):
    rules = ["http.args.body.messages.*.content", "http.result.**.content"]
    options = {"contract": casstore.Contract(encrypt=rules, drop=["**.user"]), "key": bytes(32)}
    model.before = lambda request: Answer(f"Write to {EMAIL}")
    body = {"messages": [{"role": "user", "content": EMAIL}], "user": "ada-7", "stream": streams}
    job = lambda client: client.post(f"{server.url}/completions", json=body).content  # noqa: E731
    live, replayed = twice(record, job, **options)
    assert (replayed, len(model.requests)) == (live, 1)
    with casstore.open(path) as store:
        stored = decoded_bytes(store)
    assert b"assistant" in stored
    assert [text for text in (b"example", b"ada-7") if text in stored] == []


def test_concurrent_requests_replay_in_any_order(server, model, record):
    model.before = lambda request: Answer(request["messages"][0]["content"])

    async def job(words):
        async with AsyncClient() as client:
            bodies = ({"messages": [{"role": "user", "content": word}]} for word in words)
            replies = await asyncio.gather(*(client.post(server.url, json=b) for b in bodies))
        return [reply.json()["content"][0]["text"] for reply in replies]

    for words in ("abcd", "edcba"):
        with record():
            assert asyncio.run(job(words)) == list(words)
    assert len(model.requests) == 5


def test_a_request_that_differs_at_each_start_says_where(site, record):
    def job(now):
        with record(), Client() as client:
            client.post(site.url, json={"messages": [{"content": f"It is {now}."}]})

    job("2026-01-02 03:04")
    with pytest.warns(casstore.ReplayWarning, match=r"'http'.*body\.messages\.0\.content"):
        job("2026-01-02 03:05")


def test_the_defaults_are_those_of_the_sdks():
    for ours, theirs in (
        (Client, openai.DefaultHttpxClient),
        (AsyncClient, openai.DefaultAsyncHttpxClient),
    ):
        assert (ours().timeout, ours().follow_redirects) == (theirs().timeout, True)
        assert ours(timeout=3).timeout == httpx2.Timeout(3)


def test_an_async_stream_that_was_left_is_logged_before_an_effect(server, model, record, tally):
    @casstore.effect(id=lambda reply: reply)
    async def pay(reply):
        tally.add("paid")

    async def first_id():
        client = openai.AsyncOpenAI(base_url=server.url, api_key=KEY, http_client=AsyncClient())
        request = {"model": "m", "messages": QUESTION, "stream": True}
        async for chunk in await client.chat.completions.create(**request):
            return chunk.id
        return None

    async def main(then):
        await pay(await first_id())
        then()

    def job(then):
        with record():
            asyncio.run(main(then))

    model.before = lambda request: Answer("word " * 5000)
    killed(job, die)
    job(lambda: None)
    assert (len(model.requests), tally["paid"]) == (1, 1)


def test_a_stream_can_be_closed_while_another_task_reads_it(site, record):
    site.headers, site.parts = EVENTS, [b"data: 1\n\n", pause := threading.Event()]

    async def main():
        async with AsyncClient() as client, client.stream("GET", site.url) as response:
            reader = asyncio.ensure_future(response.aread())
            await asyncio.sleep(0.1)
            reader.cancel()
        await asyncio.wait([reader])
        return reader.cancelled()

    with record():
        assert asyncio.run(main())
    pause.set()


def test_an_error_under_status_200_heals(site, record):
    site.parts = [b'{"error": {"message": "Upstream is down"}}']
    with pytest.raises(KeyError), record(), Client() as client:
        client.get(site.url).json()["choices"]
    site.parts = [b'{"choices": []}']
    assert twice(record, lambda client: client.get(site.url).json()["choices"]) == [[], []]


def test_a_header_that_is_no_credential_is_not_masked_in_the_reply(site, record):
    site.parts, headers = [b'"for customer-12345"'], {"x-routing-key": "customer-12345"}
    replies = twice(record, lambda client: client.get(site.url, headers=headers).json())
    assert replies == ["for customer-12345"] * 2
