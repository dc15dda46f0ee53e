"""A save that a signal's handler interrupts, at each point where Python looks for signals."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.internals import WRITE_PATH
from tests.support.signals import may_handle_signal


def interrupted(work, point, handler):
    """False if `work` has too few points."""
    points = itertools.count()

    def profile(frame, event, function):
        is_ours = frame.f_globals["__name__"].startswith(WRITE_PATH)
        if is_ours and may_handle_signal(event, function) and next(points) == point:
            handler()

    sys.setprofile(profile)
    try:
        with suppress(KeyboardInterrupt):
            work()
    finally:
        sys.setprofile(None)
    return next(points) > point


def state(number):
    return {"items": [f"item {n} {'.' * 200}" for n in range(number % 7 + 3)], "number": number}


def test_the_next_save_is_right_after_ctrl_c(store):
    def ctrl_c():
        raise KeyboardInterrupt

    run = store.run("r")
    with ThreadPoolExecutor(1) as other_thread:
        for point in itertools.count():
            if not interrupted(lambda n=point: run.save(state(2 * n)), point, ctrl_c):
                break
            other_thread.submit(run.save, state(2 * point + 1)).result(timeout=30)
            assert run.restore() == state(2 * point + 1)
    assert point > 50
    assert store.verify().ok


@pytest.mark.parametrize("name", ["r", "another"])
def test_a_handler_may_save(store, name):
    saved = {}

    def save(name, number):
        saved[name, store.run(name).save(state(number)).step] = number

    for point in itertools.count():
        if not interrupted(lambda n=point: save("r", n), point, lambda n=point: save(name, -n)):
            break
    assert len(saved) == 2 * point + 1 > 100
    for (run, step), number in saved.items():
        assert store.run(run).restore(step) == state(number)
