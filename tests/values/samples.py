"""One of everything that is supported without set-up, the awkward forms included."""

import collections
import dataclasses
import datetime as dt
import enum
import functools
import ipaddress
import pathlib
import struct
import types
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pydantic

T = TypeVar("T")
NAN = float("nan")


class Colour(enum.Enum):
    RED = "red"
    GREEN = 2
    PAIR = (1, 2)
    ODD = NAN
    OPAQUE = object()
    NOTHING = None


class Level(enum.IntEnum):
    LOW = 0


class Role(enum.StrEnum):
    USER = "user"


class Mode(enum.Flag):
    READ = 1
    WRITE = 2


class Bits(enum.IntFlag):
    ONE = 1


class Planet(enum.Enum):
    EARTH = 3

    @property
    def value(self):
        return "not the value that finds it"


class Late(enum.Enum):
    ONE = 1, "label"

    def __init__(self, value, label):
        self._value_ = value  # too late for Late(1) to find it


class Point(NamedTuple):
    x: object
    y: object = 0


Untyped = collections.namedtuple("Untyped", "a def", rename=True)


@dataclasses.dataclass
class Plain:
    name: object
    items: list = dataclasses.field(default_factory=list)

    @dataclasses.dataclass
    class Inner:
        number: int


@dataclasses.dataclass(frozen=True, slots=True)
class Slim:
    value: object


@dataclasses.dataclass(frozen=True)
class SlimChild(Slim):
    more: int = 1


@dataclasses.dataclass
class Holder(Generic[T]):
    item: T


@dataclasses.dataclass(kw_only=True)
class Derived:
    seed: dataclasses.InitVar[int]
    double: int = dataclasses.field(init=False)

    def __post_init__(self, seed):
        self.double = 2 * seed


@pydantic.dataclasses.dataclass
class Checked:
    number: int


class Message(pydantic.BaseModel):
    text: object = ""
    sent: dt.datetime | None = None
    link: pydantic.HttpUrl | None = None


class Open(pydantic.BaseModel, extra="allow"):
    known: int = pydantic.Field(0, alias="Known")
    _hidden: list = pydantic.PrivateAttr(default_factory=lambda: [1])


class Frozen(pydantic.BaseModel, frozen=True):
    number: int

    @pydantic.field_validator("number")
    @classmethod
    def _changes_each_time(cls, number):
        return number + 1

    @functools.cached_property
    def twice(self):
        return 2 * self.number


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Numbers(pydantic.RootModel[list[int]]):
    pass


class Annotated(pydantic.RootModel[str]):
    _note: str = "private"


def _objects(*items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index : index + 1] = np.fromiter([item], object)
    return array


def _cached():
    model = Frozen(number=1)
    assert model.twice
    return model


_GRID = np.arange(24.0).reshape(2, 3, 4)
_RECORD = np.dtype([("id", ">i2"), ("at", "M8[s]"), ("xy", "f4", (2,)), ("in", [("s", "U3")])])
_ALIGNED = np.dtype([("a", "u1"), ("b", "f8")], align=True)
_NUMERIC = "?bBhHiIlLqQefdFD"

SAMPLES = {
    "text": ["", "a\0b", "\ud800", "x\udfffy\ud83d\ude00", "é😀", "long " * 20_000],
    "bytes": [b"", bytes(range(256)) * 300],
    "ints": [0, -1, 2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, 7**5000, -(2**71)],
    "floats": [NAN, float("inf"), -0.0, 5e-324, *struct.unpack(">d", b"\xff\xf8\0\0\0\0\0\7")],
    "lookalikes": [1, True, 1.0, 1 + 0j, None, Decimal(1), Fraction(1)],
    "numbers": [complex(-0.0, NAN), Fraction(-(2**70), 3), range(2**70, 0, -3), range(0)],
    "decimals": [Decimal(text) for text in ("1.10", "-0", "sNaN12", "-Inf", "1E+999999")],
    "keys": {1: "a", "1": "b", None: 0, b"k": 1, 2.5: 2, 2**70: 3, "\ud800": 4, (1, ("x",)): 5},
    "typed keys": {Colour.RED: 0, uuid.UUID(int=1): 1, dt.date.min: 2, Slim(1): 3, Point(1): 4},
    "lone keys": [{key: 0} for key in (Role.USER, Level.LOW, True, np.str_("a"), frozenset({1}))],
    "nan keys": {float("nan"): 1, float("nan"): 2},
    "few odd among many": [
        [*range(3000), "\ud800", *range(70), {1: (2,)}],
        {**{str(n): (n,) for n in range(700)}, "odd": {1: 2}},
        dict.fromkeys(range(100), "\ud800"),
    ],
    "order": {"z": 1, "a": {"y": 2, "b": 3}},
    "containers": [(), [], {}, set(), frozenset({(1, 2), "a", None}), ([{1}],), {2**70, 1.5}],
    "collections": [
        collections.OrderedDict([(2, "b"), (1, "a")]),
        collections.Counter({"a": -1, 3: 0.5}),
        collections.defaultdict(list, a=[1]),
        collections.defaultdict(None),
        collections.defaultdict(Message),
        collections.deque([1, (2,)], maxlen=5),
        collections.ChainMap({"a": 1}, collections.OrderedDict(a=2)),
        collections.UserDict({1: 2}),
        collections.UserList([1]),
        collections.UserString("\ud800"),
        types.SimpleNamespace(b=1, a=(2,)),
    ],
    "times": [
        dt.date.max,
        dt.datetime.min,
        dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        dt.datetime(2024, 1, 1, 0, 0, 0, 1, tzinfo=dt.UTC),
        dt.time(1, 2, 3, 4, dt.timezone(dt.timedelta(microseconds=-1), "odd"), fold=1),
        dt.timedelta.min,
        dt.timedelta.max,
        ZoneInfo("UTC"),
    ],
    "textual": [
        pathlib.Path("/a/b\udcff"),
        pathlib.PurePosixPath("//x"),
        pathlib.PureWindowsPath("C:/x"),
        ipaddress.ip_address("fe80::1%eth0"),
        ipaddress.ip_interface("192.0.2.1/24"),
        ipaddress.ip_network("192.0.2.0/24"),
        uuid.UUID(int=2**128 - 1),
    ],
    "enums": [*Colour, Level.LOW, Role.USER, Planet.EARTH, Late.ONE],
    "flags": [Mode.READ | Mode.WRITE, Mode(0), ~Mode.READ, Bits(6), ~Bits.ONE],
    "named tuples": [Point((1,), Point(2)), Untyped(1, 2)],
    "dataclasses": [
        Plain("a", [Plain(1.0)]),
        Plain.Inner(1),
        Slim({1: 2}),
        SlimChild(1, 2),
        Derived(seed=2),
        Checked(number="3"),
    ],
    "models": [
        Message(text=(1, Message())),
        Message(sent="2024-01-01T00:00:00+02:00", link="https://example.com/a?b"),
        Message.model_construct(sent="not a time"),
        Open(Known=1, other={1: 2}),
        Open(),
        _cached(),
    ],
    "generic models": [Box(item=1), Box[int](item=1), Box[list[Message]](item=[Message()])],
    "root models": [Numbers([1, 2]), pydantic.RootModel[dict]({1: 2}), Annotated("a")],
    "arrays": [
        _GRID,
        np.asfortranarray(_GRID),
        _GRID[:, ::-2, 1:],
        _GRID.transpose(1, 0, 2),
        np.broadcast_to(1, (3, 2)),
        np.array(5),
        np.empty((0, 3)),
        np.empty((2, 0), "U2"),
        np.zeros(3, "V0"),
        np.arange(3, dtype=">u4"),
        np.arange(3, dtype=np.longlong),
        np.array(["2024-01-01", "NaT"], "M8[D]"),
        np.array([1, 2], "m8[25ns]"),
        np.array(["a", "é\ud800"]),
        np.array([b"a\0b"]),
        np.array(["a", "long" * 20], "T"),
    ],
    "large array": np.arange(20_000),
    "structured arrays": [
        np.ones((2, 2), _RECORD),
        np.ones((2, 3), _RECORD, order="F"),
        np.ones(2, _ALIGNED),
        np.ones((), _ALIGNED),
        np.ones(1, _RECORD)[0],
    ],
    "object arrays": [
        _objects([1, 2], (3, 4), None, np.arange(2), np.array(1), np.float32(1)).reshape(2, 3),
        _objects(),
        _objects({1: 2}).reshape(()),
    ],
    "numpy scalars": [
        *(np.dtype(code).type(1) for code in _NUMERIC),
        _GRID.mean(),
        np.str_(""),
        np.str_("é"),
        np.bytes_(b"a"),
        np.void(b"a\0"),
        np.datetime64("2024-01-01T00:00"),
        np.datetime64("NaT", "s"),
        np.timedelta64(3, "W"),
    ],
}
