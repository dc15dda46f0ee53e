"""A job of ten lookups and one payment, which every framework runs, and a way to kill it."""

import time
from collections import Counter

import casstore
from tests.support.crashing import die, in_child, killed

BATCHES = [[0], [1, 2, 3], [4], ["pay"], [5, 6], [7], [8, 9]]  # each one's calls run side by side
CALLS = [str(call) for batch in BATCHES for call in batch]
THREAD = {"configurable": {"thread_id": "t"}}


class World:
    """Counts what begins and what ends, and dies in the middle of one call."""

    def __init__(self, tally, fatal=None):
        self.tally, self.fatal = tally, fatal

    def do(self, name):
        self.tally.add(name)
        if str(name) == self.fatal:
            die()
        return f"did {name}"


def check_kill(job, location, tally, fatal, resolve_in="t"):
    """Kills `job(location, world)` in a call, and returns what it gives once started again."""
    killed(job, location, World(tally, fatal))
    logged = logged_results(location, resolve_in)
    if fatal == "pay":
        for _ in range(2):
            assert isinstance(error_of(job, location, World(tally)), casstore.InDoubt)
        in_child(settle, location, resolve_in)
    answer = in_child(job, location, World(tally))
    counts = tally.counts()
    assert counts["pay"] == 1
    assert set(CALLS) <= set(counts)
    batch = next((b for b in BATCHES if fatal in map(str, b)), [])
    repeated = set(counts - Counter(set(counts)))
    assert repeated <= {fatal, *map(str, batch)}
    assert not any(f"did {name}'" in logged for name in repeated)
    return answer


def logged_results(location, run):
    with casstore.open(location) as store:
        return repr([call.result for call in store.run(run).calls(status="done")])


def error_of(job, *arguments):
    try:
        in_child(job, *arguments)
    except Exception as error:
        return error
    return None


def settle(location, run):
    with casstore.open(location) as store:
        deadline = time.monotonic() + 20
        while next(store.runs(run)).status != "in doubt":  # a lease outlives its holder
            assert time.monotonic() < deadline
            time.sleep(0.05)
        store.run(run).resolve("pay", result="did pay")
