"""An agent makes ten tool calls and a payment, and is killed at each call in turn."""

import asyncio
import itertools
import time

import pytest

import casstore
from tests.support import commands
from tests.support.crashing import Tally, die, in_child, killed

from .agents import PAY, answer, clerk, run_sync, scripted

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")

BATCHES = [[0], [1, 2, 3], [4, 5], [6], [7, 8, 9]]
TURNS = [[("look", {"n": n}) for n in batch] for batch in BATCHES]
TURNS[2].insert(1, PAY)
CALLS = [*(f"model {n}" for n in range(6)), *(f"look {n}" for n in range(10)), "pay"]
ANSWER = "0 1 4 9 16 {'receipt': 500} 25 36 49 64 81"


def job(location, tally, streams, kill_at=None):
    def reach(label):
        if label == kill_at:
            die()

    async def look(n: int):
        tally.add(f"look {n}")
        if kill_at == f"look {n}":  # once the calls before it in its batch have been logged
            while len(list(run.calls(name="look", status="done"))) < n:
                await asyncio.sleep(0.001)
            die()
        return n * n

    def pay(cents: int):
        tally.add("pay")
        reach("pay")
        return {"receipt": cents}

    agent = clerk(scripted(tally, *TURNS, on_request=reach), look, pay)
    with casstore.open(location) as store, store.record("job") as run:
        return answer(agent, streams=True) if streams else run_sync(agent, "go").output


def crash_and_resume(location, tally, streams, call):
    if "://" in str(location):
        killed(job, f"{location}&lease=0.5", tally, streams, call)
        time.sleep(0.6)  # until the dead holder's lease has lapsed
    else:
        killed(job, location, tally, streams, call)
    if call == "pay":
        with pytest.raises(casstore.InDoubt, match="casstore resolve job pay:"):
            in_child(job, location, tally, streams)
        commands.resolve(location, "job", "pay", applied=True, result={"receipt": 500})
    assert in_child(job, location, tally, streams) == ANSWER

    kind, _, n = call.partition(" ")
    beside = [batch for batch in BATCHES if kind == "look" and int(n) in batch]
    later = {f"look {m}" for m in itertools.chain(*beside) if m > int(n)}
    counts = tally.counts()
    assert counts.pop(call) == (1 if call == "pay" else 2)
    assert all(counts.pop(other) <= 2 for other in later)
    assert counts == dict.fromkeys(set(CALLS) - later - {call}, 1)


@pytest.fixture(scope="module", autouse=True)
def warm(tmp_path_factory):
    """Or each child would pay for what Pydantic AI loads at its first run."""
    tally = Tally(tmp_path_factory.mktemp("warm") / "tally")
    answer(clerk(scripted(tally)), streams=True)


@pytest.mark.parametrize("call", CALLS)
def test_only_what_was_in_flight_repeats(path, tally, streams, call):
    crash_and_resume(path, tally, streams, call)


@pytest.mark.parametrize("call", ["pay", "model 3"])
def test_a_crash_on_either_backend(location, tally, call):
    crash_and_resume(location, tally, True, call)
