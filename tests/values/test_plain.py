import datetime
import json

import numpy as np
import pytest

import casstore
from casstore._values.encode import Encoder
from casstore._values.plain import to_plain
from casstore._values.tree import read_tree

from .samples import SAMPLES, Colour, Plain


def plain(value):
    return to_plain(read_tree(Encoder().encode(value)))


@pytest.mark.parametrize("kind", SAMPLES)
def test_any_value_can_be_shown_as_json(kind):
    assert json.dumps(plain(SAMPLES[kind]))


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ({"a": [1, None, "\ud800", 2**70]}, {"a": [1, None, "\ud800", 2**70]}),
        (Plain((1,)), {"$type": "Plain", "name": [1], "items": []}),
        ({1: "a", "1": "b"}, {"$map": [[1, "a"], ["1", "b"]]}),
        ([Colour.RED, Colour.PAIR], ["red", "PAIR"]),
        (datetime.date(2024, 1, 2), "2024-01-02"),
        (np.eye(2), [[1.0, 0.0], [0.0, 1.0]]),
        (np.float32(0.5), 0.5),
    ],
)
def test_how_values_are_shown(value, shown):
    assert plain(value) == shown


def test_a_value_too_deep_to_show_is_not_called_damaged():
    value = 0
    for level in range(2000):
        value = [value] if level % 200 else (value,)
    with pytest.raises(casstore.Unserializable, match="too deeply"):
        plain(value)
