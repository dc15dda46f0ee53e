import functools
from typing import Generic, TypeVar

import attr
import attrs

from tests.support.fresh import python

from .outline import assert_restores_elsewhere

T = TypeVar("T")


@attrs.define
class Order:
    cents: int = attrs.field(converter=lambda euros: euros * 100)
    _token: str = attrs.field(default="t", alias="key")
    notes: list = attrs.field(init=False, factory=list)
    unset: int = attrs.field(init=False)

    @functools.cached_property
    def tax(self):
        return self.cents // 5


@attrs.frozen(cache_hash=True)
class Key(Generic[T]):
    name: T


@attr.s(frozen=True, hash=True, cache_hash=True)
class OldKey:
    name = attr.ib()


@attrs.define
class Failure(Exception):
    code: int


Made = attrs.make_class("Made", ["x"])


def test_instances_come_back_without_running_converters(store, path):
    taxed = Order(2, key="k")
    assert taxed.tax == 40
    state = {"order": Order(1), "taxed": taxed, "made": Made(1), "failure": Failure(3)}
    assert_restores_elsewhere(store, path, state, f"import {__name__}")


def test_a_cached_hash_is_not_carried_to_another_process(store, path):
    store.run("r").save({"counts": {Key[str]("a"): 1, OldKey("a"): 2}})
    code = f"""
        import casstore
        from {__name__} import Key, OldKey
        counts = casstore.open({str(path)!r}).run("r").restore()["counts"]
        print(counts[Key("a")], counts[OldKey("a")])
    """
    assert python(code, path.parent) == "1 2\n"
