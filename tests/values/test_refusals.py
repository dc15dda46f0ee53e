import collections
import datetime
import importlib.resources
import pathlib
import sys
import threading
import zoneinfo
from decimal import Decimal

import numpy as np
import pydantic
import pytest

import casstore
from casstore._limits import MAX_DEPTH, MAX_FIELDS, MAX_NAME_LENGTH, MAX_OBJECT_DEPTH
from casstore._values.encode import Encoder
from tests.log.fuzzing import fuzz
from tests.support.internals import set_limits

from .same import assert_same
from .samples import Message, Plain, Point


@pytest.fixture
def run(store):
    """A refusal must leave it unchanged and usable."""
    run = store.run("r")
    run.save({"first": 0})
    yield run
    assert run.restore() == {"first": 0}
    assert run.save({"second": 1}).step == 1


def refusal(run, state):
    with pytest.raises(casstore.Unserializable) as caught:
        run.save(state)
    return str(caught.value)


class Zone(datetime.tzinfo):
    pass


class Slotted(pydantic.BaseModel):
    __slots__ = ("aside",)


def zone_from_file(key):
    with importlib.resources.files("tzdata.zoneinfo").joinpath("UTC").open("rb") as file:
        return zoneinfo.ZoneInfo.from_file(file, key)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (threading.Lock(), "lock"),
        (sys.__stdin__, "TextIOWrapper"),
        (object(), "object"),
        (len, "builtin_function"),
        (int, "type"),
        (iter([]), "list_iterator"),
        ({}.keys(), "dict_keys"),
        (ValueError(threading.Lock()), "lock"),
        (datetime.time(tzinfo=Zone()), "Zone"),
        (zone_from_file(None), "ZoneInfo"),
        (zone_from_file("Nowhere"), "ZoneInfo"),
        (Slotted(), "Slotted"),
        (collections.defaultdict(lambda: 1), "defaultdict"),
        (np.ma.array([1]), "MaskedArray"),
        (np.rec.array([(1, 2)]), "recarray"),
        (np.zeros(1, [("a", object)]), "array"),
        (np.zeros(10**9, "V0"), "array"),
        (np.str_("a\0"), "str_"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_an_unsupported_value_is_refused_with_its_path_and_type(run, value, named):
    message = refusal(run, {"ok": 1, "tools": [0, {"db": value}]})
    assert "'tools.1.db" in message and named in message


@pytest.mark.parametrize(
    "base",
    [
        *(int, float, complex, str, bytes, bytearray, list, tuple, dict, set, frozenset, Decimal),
        *(collections.OrderedDict, collections.deque, datetime.timedelta, pathlib.PurePosixPath),
        np.float64,
    ],
)
def test_a_subclass_is_not_passed_off_as_its_base(run, base):
    value = type("Special", (base,), {})()
    assert "Special" in refusal(run, {"x": [value]})
    if base.__hash__:
        assert "Special" in refusal(run, {"x": {value: 1}})


@pytest.mark.parametrize(
    ("wrap", "where"),
    [
        (lambda bad: (0, bad), "x.1"),
        (lambda bad: {7: bad}, "x.7"),
        (lambda bad: {"\ud800": 0, "k": bad}, "x.k"),
        (lambda bad: Plain("a", [bad]), "x.items.0"),
        (lambda bad: Message(text=Point(0, bad)), "x.text.y"),
        (lambda bad: collections.ChainMap({}, {"k": bad}), "x.k"),
        (lambda bad: np.array([None, bad]), "x.1"),
    ],
)
def test_the_path_leads_through_any_container(run, wrap, where):
    assert f"'{where}'" in refusal(run, {"x": wrap(threading.Lock())})


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: (v, v), lambda v: {1: v, 2: v}, Plain])
def test_a_cycle_is_refused(run, wrap):
    items = [0]
    items.append(wrap(items))
    message = refusal(run, {"x": items})
    assert "cycle" in message and "'x.1" in message


NESTINGS = {
    "lists": (lambda inner: [inner], MAX_DEPTH),
    "dicts": (lambda inner: {"k": inner}, MAX_DEPTH),
    "odd text": (lambda inner: ["\ud800", inner], MAX_DEPTH - 1),
    "int keys": (lambda inner: {1: inner}, MAX_OBJECT_DEPTH),
    "late int keys": (lambda inner: {"k": (inner,), 1: 0}, MAX_OBJECT_DEPTH // 2),
    "tuples": (lambda inner: (inner,), MAX_OBJECT_DEPTH),
    "dataclasses": (Plain, MAX_OBJECT_DEPTH),
}


def nested(wrap, depth, value=0):
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("kind", NESTINGS)
def test_nesting_works_up_to_the_limit(store, kind):
    wrap, limit = NESTINGS[kind]
    run = store.run("r")
    run.save({"x": nested(wrap, limit)})
    run.save({"x": nested(wrap, limit, 1)})
    assert run.restore(0) == {"x": nested(wrap, limit)}
    assert len(run.diff(0, 1)) == 1


@pytest.mark.parametrize("excess", [10, 5000])
@pytest.mark.parametrize("kind", NESTINGS)
def test_nesting_past_the_limit_is_refused(run, kind, excess):
    wrap, limit = NESTINGS[kind]
    message = refusal(run, {"x": nested(wrap, limit + excess)})
    assert "'x" in message and "nests deeper" in message and len(message) < 300


def test_an_object_seen_before_does_not_slip_past_the_limit(run):
    values = [0]
    for _ in range(4):
        values.append(nested(lambda inner: (inner,), 80, values[-1]))
    assert "nests deeper" in refusal(run, {"x": [{1: 0}, values]})


@pytest.mark.parametrize("state", [[], None, collections.OrderedDict(), {1: 0}, {b"k": 0}])
def test_a_state_is_a_dict_with_str_keys(run, state):
    assert "str" in refusal(run, state)


def test_limits_on_size_are_checked_before_encoding(run):
    assert "limit" in refusal(run, {"x": np.broadcast_to(0.0, (1 << 20, 1 << 20))})
    assert "at most" in refusal(run, dict.fromkeys(map(str, range(MAX_FIELDS + 1))))
    assert "at most" in refusal(run, {"k" * (MAX_NAME_LENGTH + 1): 0})


@pytest.mark.parametrize(
    "build",
    [
        lambda blob: [blob] * 100_000,
        lambda blob: {"rows": ({"id": 1, "body": blob},) * 100_000},
        lambda blob: dict.fromkeys(range(100_000), blob),
        lambda blob: [[[0] * 10_000] * 10_000] * 10_000,
    ],
)
def test_a_container_far_past_the_limit_is_not_encoded(build):
    def case(_):  # under a cap on memory
        with pytest.raises(casstore.Unserializable, match="'x' is larger than the limit"):
            Encoder().encode(build(bytes(1 << 20)), ("x",))

    fuzz(case, 1)


def test_a_container_that_only_ends_with_a_large_item_is_kept(store):
    state = {"x": [*range(100_000), bytes(100_000)]}
    store.run("r").save(state)
    assert store.run("r").restore() == state


def test_objects_are_encoded_no_further_than_the_limit(run, monkeypatch):
    class Blob:
        pass

    encoded = []
    casstore.register(Blob, lambda blob: encoded.append(blob) or bytes(10_000), bytes)
    monkeypatch.setattr("casstore._values.encode.MAX_STATE_BYTES", 35_000)
    assert "limit" in refusal(run, {"x": [Blob()] * 100})
    assert len(encoded) == 4


def test_a_url_is_refused_unless_its_text_gives_it_back(store):
    class Link(pydantic.BaseModel):
        model_config = {"url_preserve_empty_path": True}  # which pydantic knows from 2.12
        url: pydantic.AnyUrl

    url = Link(url="https://example.com").url
    try:
        store.run("r").save({"x": url})
    except casstore.Unserializable as error:
        assert "AnyUrl" in str(error) and str(url) == "https://example.com"
    else:
        assert str(store.run("r").restore()["x"]) == str(url)


@pytest.mark.parametrize(("limit", "value"), [("merged_state_bytes", 3000), ("merged_fields", 2)])
def test_updates_cannot_add_up_to_more_than_a_limit(store, monkeypatch, limit, value):
    set_limits(monkeypatch, **{limit: value})
    run = store.run("r")
    run.save({"a": bytes(1200), "b": bytes(1200)})
    with pytest.raises(casstore.Unserializable, match="limit"):
        run.update({"c": bytes(1200)})
    assert run.update({"b": 1}).step == 1
    assert_same(run.restore(), {"a": bytes(1200), "b": 1})


def test_two_classes_with_one_name_are_not_confused(run):
    one, other = (collections.namedtuple("Row", fields) for fields in ("a b", "b a"))
    assert "two different classes" in refusal(run, {"x": one(1, 2), "y": other(1, 2)})
