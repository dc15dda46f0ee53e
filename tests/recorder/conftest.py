import contextlib
import time

import pytest

import casstore


def recorder_for(location):
    @contextlib.contextmanager
    def record(name="job", *, replay_only=False, **options):
        with (
            casstore.open(location, **options) as store,
            store.record(name, replay_only=replay_only) as run,
        ):
            yield run

    return record


@pytest.fixture
def record(path):
    """Opens the store afresh and records a run, as a new process would."""
    return recorder_for(path)


@pytest.fixture
def record_anywhere(location):
    """Like `record`, on each backend. A dead holder's lease takes a moment to lapse."""
    if "://" in location:
        location += "&lease=0.5"

    @contextlib.contextmanager
    def record(name="job"):
        with contextlib.ExitStack() as stack:
            for _ in range(200):
                with contextlib.suppress(casstore.RunLocked):
                    run = stack.enter_context(recorder_for(location)(name))
                    break
                time.sleep(0.05)
            yield run

    return record
