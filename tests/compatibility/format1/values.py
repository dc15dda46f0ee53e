"""One value for each extension tag and each of its forms."""

import collections
import dataclasses
import datetime as dt
import enum
import ipaddress
import pathlib
import types
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pydantic

import casstore
from tests.values.same import assert_same

from . import opened

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


class Point(NamedTuple):
    x: int
    y: float


@dataclasses.dataclass
class Plan:
    steps: list


class Task(pydantic.BaseModel, extra="allow"):
    title: str
    due: dt.datetime | None = None
    _tries: int = 0


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Cents(int):
    pass


def state():
    casstore.register(Cents, int, Cents, name="format1.cents")
    task = Task(title="t", due="2026-01-31T12:00:00+02:00", colour="red")
    task._tries = 2
    return {
        "plain": [None, True, -(2**63), 2**64 - 1, -0.0, float("nan"), "a\0é", b"\0", {"k": []}],
        "numbers": [-(2**70), 1 + 2j, range(1, 9, 2), Decimal("1.50"), Fraction(1, 3)],
        "\ud800": "\udfff",
        "uuid": uuid.UUID(int=7),
        "times": [
            dt.date(2026, 1, 31),
            dt.time(1, 2, 3, 4, dt.timezone(dt.timedelta(hours=1), "one")),
            dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
            dt.datetime(2026, 1, 1, tzinfo=dt.UTC),
            dt.timedelta(-1, 2, 3),
        ],
        "textual": [
            pathlib.PurePosixPath("a/b"),
            ipaddress.ip_network("192.0.2.0/24"),
            collections.UserString("u"),
            pydantic.AnyUrl("https://example.com/a"),
        ],
        "containers": [
            ((1,), {2, "b"}, frozenset({3}), {1: "a", (2,): "b", Colour.RED: "c"}),
            collections.OrderedDict(b=1, a=2),
            collections.Counter("aab"),
            collections.defaultdict(list, a=[1]),
            collections.deque([1], 5),
            collections.ChainMap({"a": 1}, {"a": 2}),
            collections.UserDict(a=1),
            collections.UserList([1]),
            types.SimpleNamespace(a=1),
        ],
        "numpy": [
            np.arange(6, dtype="<f4").reshape(2, 3).T,
            np.array([(1, b"ab")], dtype=[("n", ">i2"), ("s", "S3")]),
            np.float64(0.5),
            np.array([None, "x"], dtype=object),
            np.array(["text"], dtype="T"),
        ],
        "classes": [Colour.RED, Colour.PAIR, Point(1, 2.0), Plan([1]), Cents(5)],
        "models": [task, Task(title="bare"), Box[list[int]](item=[1])],
        "secrets": [casstore.Secret({"a": 1}), pydantic.SecretStr("s"), pydantic.SecretBytes(b"b")],
    }


def write(location):
    with opened(location) as store:
        store.run("values").save(state())


def check(location):
    with opened(location) as store:
        wanted = state()
        assert_same(store.run("values").restore(), wanted)
