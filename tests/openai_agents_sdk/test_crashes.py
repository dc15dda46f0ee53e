"""An agent is killed at each of its calls, and started again in another process."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import pytest
from agents import Agent, function_tool

import casstore
from casstore.openai_agents import CasstoreSession, recorded
from tests.support.crashing import Tally, die, killed

from .support import PAY, answer, paying, scripted, streamed, whole

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")

LOOKS = [("look", {"n": n}) for n in range(10)]
TURNS = [LOOKS[:1], LOOKS[1:4], LOOKS[4:6], [PAY], LOOKS[6:]]
ANSWER = [f"saw {n}" for n in range(6)] + ["paid 500"] + [f"saw {n}" for n in range(6, 10)]
CALLS = [*(f"look {n}" for n in range(10)), "pay 500", *(f"model {n}" for n in (0, 1, 4, 6, 7, 11))]
EARLIER = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello"}]


class Fatal(Tally):
    def __init__(self, path, line):
        super().__init__(path)
        self.line = line

    def add(self, line):
        super().add(line)
        if line == self.line:
            die()


def job(location, tally, ask, has_session):
    @function_tool
    async def look(n: int):
        await asyncio.sleep(n % 3 / 500)
        tally.add(f"look {n}")
        return f"saw {n}"

    agent = Agent("clerk", model=scripted(*TURNS, tally=tally), tools=[look, paying(tally)])
    with casstore.open(location) as store, store.record("job"):
        session = CasstoreSession("chat", store) if has_session else None
        return answer(ask(recorded(agent, effects=["pay"]), session=session))


def beside(call):
    """The calls that may be in flight when this one is."""
    turns = ([f"look {a.get('n')}" for _, a in turn] for turn in TURNS)
    return next((turn for turn in turns if call in turn), [call])


def wait_for_lock(location):
    """A server takes a moment to notice that a holder has died."""
    for _ in range(200 * str(location).startswith("postgres")):
        with suppress(casstore.RunLocked), casstore.open(location) as store, store.record("job"):
            return
        time.sleep(0.05)


def crash_and_resume(location, path, ask, has_session, call):
    with casstore.open(location) as store:
        asyncio.run(CasstoreSession("chat", store).add_items(EARLIER))
    tally = Tally(path)
    killed(job, location, Fatal(path, call), ask, has_session)
    wait_for_lock(location)
    if call == "pay 500":
        with pytest.raises(casstore.InDoubt):
            job(location, tally, ask, has_session)
        with casstore.open(location) as store:
            store.run("job").resolve("pay", result="paid 500")
    assert job(location, tally, ask, has_session) == ANSWER
    assert set(tally.lines()) == set(CALLS)
    assert set(tally.counts() - Counter(CALLS)) <= set(beside(call))
    assert tally["pay 500"] == 1
    with casstore.open(location) as store:
        items = store.run("chat").restore()["items"]
        assert store.verify().ok
    assert items[:2] == EARLIER
    assert len(items) == (2 + 1 + 2 * 11 + 1 if has_session else 2)


@pytest.fixture(scope="module", autouse=True)
def warm(tmp_path_factory):
    """The SDK builds its schemas at first use, which each child would do again."""
    for ask in (whole, streamed):
        folder = tmp_path_factory.mktemp("warm")
        job(folder / "store", Tally(folder / "tally"), ask, True)


@pytest.mark.parametrize("has_session", [False, True])
def test_killed_at_each_call(tmp_path, ask, has_session):
    for call in CALLS:
        crash_and_resume(tmp_path / call, tmp_path / f"{call}.tally", ask, has_session, call)


def test_killed_after_the_payment_on_each_backend(location, tmp_path):
    crash_and_resume(location, tmp_path / "tally", whole, True, "model 7")
