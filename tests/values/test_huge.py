"""A value that is mostly one array or object is decoded without a copy for each level."""

import tracemalloc

import numpy as np
import pytest

from casstore._values import decode as decoding
from casstore._values.decode import decode
from casstore._values.encode import Encoder

from .same import assert_same

ARRAY = np.random.default_rng(0).random(500_000)


@pytest.fixture(autouse=True)
def low_threshold(monkeypatch):
    monkeypatch.setattr(decoding, "_HUGE_BYTES", 1 << 20)


@pytest.mark.parametrize(
    "value",
    [ARRAY, {"a": [(1,), ARRAY, {2}]}, (("x", (ARRAY,)), 3), [(ARRAY.tobytes(),)]],
    ids=["bare", "in a list", "in tuples", "bytes in a tuple"],
)
def test_a_huge_part_is_built_in_place(value):
    data = Encoder().encode(value)
    tracemalloc.start()
    try:
        decoded = decode(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_same(decoded, value)
    assert peak < 1.2 * len(data)


def test_bytes_that_look_like_the_huge_part_are_not_taken_for_it():
    value = [Encoder().encode(ARRAY)[:100], ARRAY]
    assert_same(decode(Encoder().encode(value)), value)
