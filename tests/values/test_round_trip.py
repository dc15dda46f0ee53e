import collections
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

import casstore
from casstore._values.decode import decode
from casstore._values.encode import Encoder
from casstore._values.tree import read_tree

from .same import assert_same, fingerprint
from .samples import SAMPLES, Colour, Holder, Message, Mode, Plain, Point, Role, Slim


def round_trip(value):
    return decode(Encoder().encode(value))


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_supported_value_comes_back_exactly(store, kind):
    run = store.run("r")
    run.save({"value": SAMPLES[kind]})
    run.save({"later": 1})
    assert_same(run.restore(0), {"value": SAMPLES[kind]})
    assert run.restore() == {"later": 1}


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_tree_encodes_to_the_bytes_that_it_came_from(kind):
    encoded = Encoder().encode(SAMPLES[kind])
    assert Encoder().encode(read_tree(encoded)) == encoded


@pytest.mark.parametrize("kind", ["dataclasses", "models", "generic models", "root models"])
def test_objects_are_also_equal_by_their_own_rules(kind):
    assert round_trip(SAMPLES[kind]) == SAMPLES[kind]


@pytest.mark.parametrize(
    ("one", "other"),
    [(1, True), (0.0, -0.0), ([1], (1,)), ({"a": 1, "b": 2}, {"b": 2, "a": 1}), ({1: 0}, {1.0: 0})],
)
def test_the_comparison_tells_lookalikes_apart(one, other):
    assert fingerprint([one]) != fingerprint([other])


def test_each_step_restores_its_own_type(store):
    run = store.run("r")
    values = [1, True, 1.0, [1] * 1000, [True] * 1000, [1.0] * 1000]
    for value in values:
        run.save({"x": value})
    assert_same([run.restore(step)["x"] for step in range(len(values))], values)


def test_changes_in_place_reach_no_stored_step(store):
    run = store.run("r")
    state = {"items": list(range(1000)), "array": np.zeros(20_000), "buffer": bytearray(1000)}
    run.save(state)
    for changed in (state, run.restore()):
        changed["items"].append(1)
        changed["array"][0] = 1
    state["buffer"][0] = 1
    run.save(state)
    assert_same(
        run.restore(0),
        {"items": list(range(1000)), "array": np.zeros(20_000), "buffer": bytes(1000)},
    )
    assert run.restore(1)["array"][0] == 1


@pytest.mark.parametrize("odd", ["text", "\ud800", {1: 2}])
@pytest.mark.parametrize(
    "change",
    [
        lambda value: value["done"].update(late=1),
        lambda value: value["done"].clear(),
        lambda value: value["done"]["items"].clear(),
        lambda value: value["done"]["items"].append(1),
    ],
)
def test_a_container_that_changes_during_a_save_is_stored_as_it_was(change, odd):
    """Another thread can run wherever Python code does, such as in an encode function."""

    class Meddler:
        pass

    casstore.register(Meddler, lambda _: change(value), lambda _: "met")
    value = {"done": {"items": [Meddler(), [1], odd], "after": [2]}, "last": 3}
    assert round_trip(value) == {"done": {"items": ["met", [1], odd], "after": [2]}, "last": 3}


def test_buffers_come_back_as_bytes():
    buffers = [bytearray(b"ace"), memoryview(b"ace"), memoryview(b"abcde")[::2]]
    assert_same(round_trip(buffers), [b"ace"] * 3)


def test_a_generic_dataclass_comes_back_as_its_class():
    assert_same(round_trip(Holder[int](1)), Holder(1))


@pytest.mark.parametrize("kind", [np.longdouble, np.clongdouble])
def test_extended_precision_is_kept(kind):
    third = kind(1) / 3
    assert (type(round_trip(third)), round_trip(third)) == (kind, third)


def test_an_array_keeps_its_order_and_is_writable():
    array = round_trip(np.ones((2, 3), order="F"))
    assert array.flags.f_contiguous and array.flags.writeable and array.flags.aligned


def test_fields_left_out_of_a_structured_array_are_not_stored():
    people = np.array([(1, b"hidden text")], [("id", "i4"), ("ssn", "S11")])
    assert b"hidden text" in people[["id"]].tobytes()
    assert b"hidden text" not in Encoder().encode(people[["id"]])


def test_equal_sets_have_equal_bytes():
    assert list({0, 8}) != list({8, 0})
    assert Encoder().encode({0, 8}) == Encoder().encode({8, 0})


def test_the_deepest_value_that_saves_also_restores():
    """Unpacked by plain recursion, this overflows the C stack."""
    value = 1
    for _ in range(99):
        for _ in range(245):
            value = [value]
        value = (value,)
    encoded, again = Encoder().encode(value), []
    thread = threading.Thread(target=lambda: again.append(Encoder().encode(decode(encoded))))
    thread.start()
    thread.join()
    assert again == [encoded]


_hashable = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.integers(-(2**80), 2**80),
        st.floats(),
        st.text(st.characters(), max_size=8),
        st.text(st.characters(categories=["Cs"]), max_size=2),
        st.binary(max_size=8),
        st.complex_numbers(),
        st.decimals(allow_nan=False),
        st.uuids(),
        st.dates(),
        st.times(),
        st.timedeltas(),
        st.datetimes(timezones=st.none() | st.timezones()),
        st.sampled_from([*Colour, *Role, *Mode]),
    ),
    lambda inner: st.tuples(inner, inner) | st.builds(Slim, inner) | inner.map(Point),
    max_leaves=3,
)
_arrays = numpy_st.arrays(
    numpy_st.scalar_dtypes() | numpy_st.array_dtypes(max_size=2),
    numpy_st.array_shapes(min_dims=0, min_side=0, max_side=2),
)


def _containers(inner):
    lists, dicts = st.lists(inner, max_size=4), st.dictionaries(_hashable, inner, max_size=4)
    return st.one_of(
        lists,
        dicts,
        st.dictionaries(st.text(max_size=3), inner, max_size=4),
        lists.map(tuple),
        lists.map(collections.deque),
        dicts.map(collections.OrderedDict),
        st.builds(Plain, inner, lists),
        st.builds(Message, text=inner),
    )


@settings(max_examples=250)
@given(st.recursive(_hashable | _arrays | st.sets(_hashable, max_size=3), _containers))
def test_any_value_comes_back_exactly(value):
    encoded = Encoder().encode(value)
    assert_same(decode(encoded), value)
    assert Encoder().encode(read_tree(encoded)) == encoded
