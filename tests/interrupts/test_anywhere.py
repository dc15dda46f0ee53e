"""The short form of `bench.interrupts`: each way of interrupting, once in each operation."""

from pathlib import Path

import pytest

from bench.interrupts import WAYS, plan_trials, soak
from casstore._recorder.session import Session

pytestmark = pytest.mark.skipif(not Path("/proc/self/fdinfo").exists(), reason="needs /proc")


@pytest.fixture(params=["lmdb", "postgres"])
def server(request):
    return request.getfixturevalue("postgres_server") if request.param == "postgres" else None


@pytest.mark.parametrize("way", WAYS)
def test_an_interrupt_leaks_and_loses_nothing(server, way):
    _, operations = WAYS[way]
    assert soak(plan_trials(len(operations), [way]), server) == []


def test_a_lock_that_is_kept_would_be_found(server, monkeypatch):
    monkeypatch.setattr(Session, "release", lambda _: None)
    [failure] = soak(plan_trials(1, ["injected"], ["record"]), server)
    assert "RunLocked" in failure or "leaked locks" in failure  # by where the interrupt came
