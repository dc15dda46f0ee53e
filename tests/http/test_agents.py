"""Agents on the real SDKs, killed and started again."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

import casstore
from docs.examples.mock_models import CITIES, Answer
from tests.http.agents import AGENTS, KEY, Report
from tests.secrets.stored import raw_bytes
from tests.support.crashing import die, killed, start
from tests.support.internals import decoded_bytes

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")

each_agent = pytest.mark.parametrize("agent", AGENTS, ids=repr)
EXAMPLE = Path(__file__).parents[2] / "docs/examples/openai_agent.py"
REPORT = Report(warmest="Lagos", cities=CITIES)
TURNS = range(len(CITIES) + 1)


def turn_of(request):
    return len(request["messages"]) // 2


@each_agent
def test_killed_at_each_request_it_repeats_only_that_one(agent, server, model, record, tally):
    """Every request meets a 429 first, and every start has a new API key."""
    answered = Counter()

    def job(key):
        with record():
            return agent.run(server.url, key, tally.add)

    def before(request):
        if len(model.requests) % 2:
            return Answer(status=429)
        answered[turn_of(request)] += 1
        if answered[turn_of(request)] == 1:
            os.kill(child.pid, signal.SIGKILL)
        return None

    model.before = before
    for turn in TURNS:
        child = start(job, f"{KEY}-{turn}")
        child.join(60)
        assert child.exitcode == -signal.SIGKILL
    assert job("sk-last-0123456789abcdef") == REPORT
    assert answered == dict.fromkeys(TURNS, 2)
    assert tally.lines() == CITIES
    model.requests.clear()
    assert job(KEY) == REPORT
    assert model.requests == []


@each_agent
def test_a_reply_is_durable_before_the_agent_acts_on_it(agent, server, model, record):
    def job(look_up):
        with record():
            return agent.run(server.url, look_up=look_up)

    killed(job, lambda city: die())
    assert job(lambda city: None) == REPORT
    assert list(map(turn_of, model.requests)) == list(TURNS)


def test_an_agent_resumes_on_each_backend_and_as_async_code(server, model, record_anywhere):
    def job(agent, look_up):
        with record_anywhere():
            return agent.run(server.url, look_up=look_up)

    killed(job, AGENTS[1], lambda city: city == "Oslo" and die())
    assert job(AGENTS[3], lambda city: None) == REPORT
    assert list(map(turn_of, model.requests)) == list(TURNS)


def test_the_example_is_killed_at_each_request(server, model, tmp_path):
    def before(request):
        if [*map(turn_of, model.requests)].count(turn_of(request)) == 1:
            child.kill()

    model.before, printed = before, ""
    variables = os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY, "PAUSE": "0"}
    for code in [-signal.SIGKILL] * len(TURNS) + [0]:
        command = [sys.executable, EXAMPLE]
        child = subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE)
        printed += child.communicate(timeout=60)[0].decode()
        assert child.returncode == code
    assert printed.splitlines() == [*(f"looking up {city}" for city in CITIES), repr(REPORT)]
    assert Counter(map(turn_of, model.requests)) == dict.fromkeys(TURNS, 2)


@each_agent
@pytest.mark.parametrize("status", [503, 401])
def test_a_job_that_gave_up_heals(status, agent, server, model, record):
    model.before = lambda request: Answer(status=status) if turn_of(request) == 2 else None
    with pytest.raises(SystemExit), record():
        try:
            agent.run(server.url)
        except agent.sdk.APIStatusError as error:
            sys.exit(f"giving up after {error.status_code}")
    model.before, model.requests = lambda request: None, []
    with record():
        assert agent.run(server.url) == REPORT
    assert list(map(turn_of, model.requests)) == [2, 3]


@each_agent
def test_a_refusal_that_the_job_built_on_replays(agent, server, model, record):
    def job():
        with record() as run, pytest.raises(agent.sdk.BadRequestError) as caught:
            try:
                agent.run(server.url)
            finally:
                run.call("fallback", lambda: "plan B")
        return caught.value.response.status_code, caught.value.response.text

    model.before = lambda request: Answer(status=400)
    status, body = job()
    assert job() == (status, body.replace(KEY, "*" * len(KEY)))
    assert len(model.requests) == 1


@pytest.mark.parametrize("agent", [agent for agent in AGENTS if agent.streams], ids=repr)
def test_an_error_event_under_status_200_is_never_replayed(agent, server, model, record):
    model.before = lambda request: Answer('{"warmest": "Lagos"}', fails_midway=True)
    with record(), pytest.raises(agent.sdk.APIError, match="Overloaded"):
        agent.run(server.url)
    model.before = lambda request: None
    with record():
        assert agent.run(server.url) == REPORT


@each_agent
def test_casstores_errors_reach_the_user_with_no_retry(agent, server, model, record, monkeypatch):
    with record():
        pass
    monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("the SDK is retrying"))
    with pytest.raises(casstore.ReplayMiss, match="'http'"), record(replay_only=True):
        agent.run(server.url)
    assert model.requests == []


@each_agent
def test_outside_a_recording_every_request_is_sent(agent, server, model):
    assert agent.run(server.url) == agent.run(server.url) == REPORT
    assert len(model.requests) == 2 * len(TURNS)


@each_agent
@pytest.mark.parametrize("is_planted", [False, True])
def test_no_credential_reaches_the_store(is_planted, agent, server, model, record, path):
    """The server repeats the key in its errors, and a tool's SDK error holds the request."""
    secrets = {"key": KEY, "query": "query-0123456789", "header": "header-0123456789"}
    options = {
        "default_query": {"api_key": secrets["query"]},
        "default_headers": {"x-gateway-token": secrets["header"], "cookie": "id=cookie-01234567"},
    }
    with record() as run:
        agent.run(server.url, **options)
        model.before = lambda request: Answer(status=401)
        with pytest.raises(agent.sdk.AuthenticationError, match=KEY):
            run.call("ask", lambda: agent.run(server.url, **options))
        if is_planted:
            run.call("careless", lambda text: None, "filler " * 999 + KEY)
    with casstore.open(path) as store:
        stored = decoded_bytes(store) + raw_bytes(path)
    assert b"Where is it warmest?" in stored
    leaked = [text for text in (*secrets.values(), "cookie-01234567") if text.encode() in stored]
    assert leaked == ([KEY] if is_planted else [])
