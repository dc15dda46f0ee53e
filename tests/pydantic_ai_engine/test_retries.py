"""A job that catches an agent's failure and asks it the same again does not pay again."""

import asyncio
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel
from pydantic_ai import FunctionToolset, ModelHTTPError, RunContext

import casstore
from tests.support.crashing import die, killed

from .agents import PAY, answer, clerk, payer, payments, scripted

pytestmark = pytest.mark.filterwarnings("ignore::casstore.ReplayWarning")


@dataclass
class Customer:
    name: str
    notes: list[str] = field(default_factory=list)


def outage(tally, at):
    def on_request(label):
        if label == at and tally[label] == 1:
            raise ModelHTTPError(503, "model")

    return on_request


def retried(function, *args, **options):
    try:
        return function(*args, **options)
    except (ModelHTTPError, ConnectionError):
        return function(*args, **options)


@pytest.mark.parametrize("at", ["model 0", "model 1"])
@pytest.mark.parametrize("in_a_tool", [False, True])
def test_a_retry_pays_once_and_the_run_after_it_pays_anew(path, tally, streams, at, in_a_tool):
    agent = clerk(scripted(tally, [PAY], on_request=outage(tally, at)), payer(tally))

    def ask():
        return answer(agent, deps=Customer("Ada"), streams=streams)

    def job(then):
        with casstore.open(path) as store, store.record("job"):
            task = casstore.tool(ask) if in_a_tool else ask
            assert retried(task) == "paid 500"
            assert tally["pay 500"] == (1 if then is die else 2)
            assert task() == "paid 500"
            then()

    killed(job, die)
    job(lambda: None)
    assert tally["pay 500"] == 2


def test_a_run_with_other_deps_is_no_retry(store, tally):
    agent = clerk(scripted(tally, [PAY], on_request=outage(tally, "model 1")), payer(tally))
    with store.record("job"):
        with pytest.raises(ModelHTTPError):
            answer(agent, deps=Customer("Ada"))
        answer(agent, deps=Customer("Bob"))
        assert tally["pay 500"] == 2
        answer(agent, deps=Customer("Ada"))
    assert tally["pay 500"] == 2


class Account(BaseModel):
    notes: list[str] = []


@pytest.mark.parametrize("make", [lambda: Customer("Ada"), Account, lambda: {"notes": []}])
def test_a_retry_may_make_afresh_the_deps_that_the_failed_run_changed(store, tally, make):
    def instructions(ctx: RunContext):
        (ctx.deps if type(ctx.deps) is dict else vars(ctx.deps))["notes"].append("asked")

    model = scripted(tally, [PAY], on_request=outage(tally, "model 1"))
    agent = clerk(model, payer(tally), instructions=instructions)
    with store.record("job"):
        retried(lambda: answer(agent, deps=make()))
    assert (tally["model 1"], tally["pay 500"]) == (2, 1)


def test_a_run_that_timed_out_is_retried_without_paying_again(store, tally):
    async def job():
        async with asyncio.timeout(None) as limit:
            limits.append(limit)
            await agent.run("go")

    async def wait():
        if limits:
            limits.pop().reschedule(0)
            await asyncio.Event().wait()

    limits = []
    agent = clerk(scripted(tally, [PAY], [("wait", {})]), payer(tally), wait)
    with store.record("job"):
        with pytest.raises(TimeoutError):
            asyncio.run(job())
        answer(agent)
    assert payments(tally) == ["pay 500"]


@pytest.mark.parametrize("where", ["factory", "connection"])
def test_a_resume_that_needs_no_retry_finds_the_retry_s_payment(store, tally, where):
    def fail_once(place):
        tally.add(place)
        if place == where and tally[place] == 1:
            raise ConnectionError

    class Remote(FunctionToolset):
        async def __aenter__(self):
            fail_once("connection")
            return self

    agent = clerk(scripted(tally, [PAY]), payer(tally))
    agent.toolset(per_run_step=False)(lambda ctx: fail_once("factory") or Remote())
    for _ in range(2):
        with store.record("job"):
            assert retried(answer, agent) == "paid 500"
    assert payments(tally) == ["pay 500"]
