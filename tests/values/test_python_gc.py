import gc
import os
import sys
from contextlib import suppress

import pytest

import casstore
from casstore._values.decode import decode
from casstore._values.encode import Encoder
from casstore._values.python_gc import without_collections

LARGE = Encoder().encode([[number] for number in range(300_000)])


def test_a_large_value_is_decoded_with_few_collections():
    before = gc.get_stats()[0]["collections"]
    assert len(decode(LARGE)) == 300_000
    assert gc.get_stats()[0]["collections"] - before < 5


@pytest.mark.parametrize("data", [LARGE, LARGE[:-1]], ids=["whole", "damaged"])
@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_left_as_it_was(data, was_enabled):
    try:
        if not was_enabled:
            gc.disable()
        with suppress(casstore.Corrupt):
            decode(data)
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="it is never paused")
def test_a_child_forked_during_a_pause_collects():
    def fork():
        assert not gc.isenabled()
        if (child := os.fork()) == 0:
            os._exit(not gc.isenabled())
        return os.waitpid(child, 0)[1]

    assert without_collections(fork) == 0
