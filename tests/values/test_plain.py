import datetime
import json
import sys
from fractions import Fraction

import numpy as np
import pytest

import casstore
from casstore._values.encode import Encoder
from casstore._values.plain import to_plain
from casstore._values.tree import read_tree

from .samples import SAMPLES, Colour, Message, Plain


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


def test_an_int_is_a_number_for_as_long_as_json_can_read_it():
    longest = json.loads("-" + "9" * 4300)
    assert json.loads(json.dumps(plain(longest))) == longest
    marked = {"$type": "int", "value": hex(longest - 1)}
    assert plain(longest - 1) == marked
    assert plain(Fraction(longest - 1)) == {"$type": "Fraction", "value": [marked, 1]}
    assert plain(range(longest - 1)) == {"$type": "range", "value": [0, marked, 1]}


def test_a_time_that_pydantic_parsed_is_shown_without_it(monkeypatch):
    tree = read_tree(Encoder().encode(Message(sent="2024-01-01T00:00:00+02:00").sent))
    monkeypatch.setitem(sys.modules, "pydantic_core", None)
    assert to_plain(tree) == "2024-01-01T00:00:00+02:00"


def test_a_value_too_deep_to_show_is_not_called_damaged():
    value = 0
    for level in range(2000):
        value = [value] if level % 200 else (value,)
    with pytest.raises(casstore.Unserializable, match="too deeply"):
        plain(value)
