"""The private block that everything else relies on to let go."""

import itertools
import sys
from contextlib import ExitStack, suppress

import pytest

from casstore._interrupts import Finally
from tests.support.signals import may_handle_signal


@pytest.mark.parametrize("fails", [False, True])
def test_the_end_is_reached_wherever_ctrl_c_lands(fails):
    held, kept = set(), []

    def block():
        with suppress(ValueError), Finally(lambda: held.discard(1), begin=lambda: held.add(1)):
            if fails:
                raise ValueError

    def ctrl_c(frame, event, function):
        if may_handle_signal(event, function) and next(points) == len(kept):
            raise KeyboardInterrupt

    while True:
        points = itertools.count()
        try:
            sys.setprofile(ctrl_c)
            block()
            break
        except KeyboardInterrupt as error:
            kept.append(error)
        finally:
            sys.setprofile(None)
        assert not held
    assert len(kept) > 10


def test_looking_at_the_exit_does_not_end_the_block():
    ends = []
    block = Finally(lambda: ends.append(1))
    for enter in (ExitStack.enter_context, lambda stack, it: stack.push(it).__enter__()):
        with ExitStack() as stack:
            assert block.__exit__
            enter(stack, block)
            assert block.__exit__ and not ends
        assert ends.pop() and not ends
    with block:
        assert block.__exit__ and not ends
    assert ends == [1]
