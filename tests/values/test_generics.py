"""A generic model restores in a process that has never made its parametrized class."""

import datetime
import enum
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NewType, Optional, TypeVar

import pydantic
from typing_extensions import TypeAliasType, TypedDict

from tests.support.fresh import python

from .outline import assert_restores_elsewhere

T = TypeVar("T")
U = TypeVar("U")
UserId = NewType("UserId", int)
Names = TypeAliasType("Names", list[str])


class Box(pydantic.BaseModel, Generic[T], arbitrary_types_allowed=True):
    item: T


class Pair(pydantic.BaseModel, Generic[T, U]):
    first: T
    second: U


@dataclass
class Slot(Generic[T]):
    item: T


class Color(enum.Enum):
    RED = 1


class Form(TypedDict):
    name: str


class Client:
    pass


def exact():
    day = datetime.date(2026, 3, 1)
    items = [
        *((datetime.date, day), (Decimal, 1), (Literal["a"], "a"), (Literal[Color.RED, 2], 2)),
        *((T, 1), (U, 1), (Any, 1), (object, 1), (None, None), (UserId, 1), (Names, ["a"])),
        *((Optional[int], 1), (int | str, 1), (typing.List[str], []), (list[int], [1])),  # noqa: UP006, UP045
        *((tuple[int, ...], (1,)), (tuple[()], ()), (Sequence[Color], [1]), (dict[str, T], {})),
        *(
            (Form, {"name": "a"}),
            (Slot[int], {"item": 1}),
            (Box[Box[Color]], {"item": {"item": 1}}),
        ),
        *((pydantic.PositiveInt, 1), (pydantic.HttpUrl, "https://example.com")),
    ]
    return [
        *(Box[hint](item=item) for hint, item in items),
        Pair[T, Literal[b"x"]](first=1, second=b"x"),
        Box[typing.Sequence[int]](item=[1]),
        pydantic.RootModel[list[datetime.date]]([day]),
    ]


def test_the_parameters_come_back(store, path):
    state = {str(n): value for n, value in enumerate(exact())}
    assert_restores_elsewhere(store, path, state, f"import {__name__}")
    code = f"""
        import casstore, {__name__} as here
        back = casstore.open({str(path)!r}).run("elsewhere").restore().values()
        print([a for a, b in zip(back, here.exact()) if type(a) is not type(b) or a != b])
    """
    assert python(code, path.parent) == "[]\n"


def test_a_parameter_that_cannot_be_made_again_leaves_an_equal_model(store, path):
    class Local(pydantic.BaseModel):
        pass

    checked = Annotated[int, pydantic.AfterValidator(lambda n: n)]
    hints = [Local, Client, checked, Annotated[int, pydantic.Field(gt=0)], Callable[[int], str]]
    store.run("r").save({"boxes": [Box[hint | None](item=None) for hint in hints]})
    code = f"""
        import casstore
        from {__name__} import Box
        print(casstore.open({str(path)!r}).run("r").restore()["boxes"].count(Box(item=None)))
    """
    assert int(python(code, path.parent)) == len(hints)
