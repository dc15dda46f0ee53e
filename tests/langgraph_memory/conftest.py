import time

import pytest

from casstore.langgraph import CasstoreStore


class Clock:
    """The system's clock, which a test can put forward."""

    def __init__(self, monkeypatch):
        self.minutes, real = 0, time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: real() + self.minutes * 60 * 10**9)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def memories(store):
    return CasstoreStore(store)


@pytest.fixture
def any_memories(any_store):
    return CasstoreStore(any_store)
