from contextlib import suppress

import ormsgpack
import pytest

import casstore
from casstore._format.tags import Tag
from casstore._values.decode import decode
from casstore._values.encode import Encoder, encode_in_memory
from casstore._values.plain import to_plain
from casstore._values.tree import Tagged, read_tree
from tests.log.fuzzing import ODD_VALUES, fuzz, mutated
from tests.support.internals import live_value

from . import pandas_samples, test_attrs, test_exceptions, test_generics, test_zones
from .samples import SAMPLES

HUGE = Tagged(Tag.RANGE, [0, 1 << 60, 1])


def array(dtype, shape, data=b""):
    description = ormsgpack.packb([repr(dtype), shape, False])
    return Tagged(Tag.ARRAY, len(description).to_bytes(2) + description + data)


def as_extensions(tree):
    """Without the encoder, which expects sound nodes."""
    if type(tree) is Tagged:
        tag, payload = tree
        data = payload if type(payload) is bytes else ormsgpack.packb(as_extensions(payload))
        return ormsgpack.Ext(tag % 128 if isinstance(tag, int) else 0, data)
    if type(tree) is dict:
        return {key: as_extensions(value) for key, value in tree.items()}
    return list(map(as_extensions, tree)) if type(tree) is list else tree


def read_every_way(encoded):
    for read in (decode, lambda e: to_plain(read_tree(e)), lambda e: live_value(read_tree(e))):
        with suppress(casstore.Error):
            read(encoded)


def standard_values():
    kinds = [kind if type(kind) is list else [kind] for kind in SAMPLES.values()]
    return [*(value for kind in kinds for value in kind), casstore.Secret(1)]


def library_values():
    return [
        *pandas_samples.SAMPLES[5:],
        *test_generics.exact(),
        *test_zones.KEPT,
        *(test_zones.JUNE.replace(tzinfo=zone) for zone in test_zones.KEPT),
        *(test_attrs.Order(1), test_attrs.OldKey("a"), test_attrs.Failure(1)),
        *(OSError(2, "x", "f"), ExceptionGroup("g", [KeyError()])),
        test_exceptions.raised(test_exceptions.Person, age=-1, name="x"),
        *test_exceptions.sdk_errors("openai"),
    ]


@pytest.mark.filterwarnings("ignore")  # pandas warns of odd data
@pytest.mark.parametrize(("values", "count"), [(standard_values, 10_000), (library_values, 2000)])
def test_fuzzed_values_give_a_value_or_an_error(values, count):
    trees = [read_tree(encode_in_memory(value)) for value in values()]
    nodes = [tree for tree in trees if type(tree) is Tagged]
    odd = [*ODD_VALUES, *[HUGE] * 10, array("<f8", [1 << 40, 0]), *nodes[::4]]

    def case(chance):
        tag, payload = chance.choice(nodes)
        if chance.random() < 0.2:
            tag = chance.choice(list(Tag))
        for _ in range(chance.choice([0, 1, 1, 1, 2])):
            payload = mutated(chance, payload, odd)
        encoded = ormsgpack.packb(as_extensions(Tagged(tag, payload)))
        if chance.random() < 0.2 and type(spoilt := mutated(chance, encoded)) is bytes:
            encoded = spoilt
        read_every_way(encoded)

    fuzz(case, count)


@pytest.mark.parametrize(
    "node",
    [
        Tagged(Tag.TUPLE, HUGE),
        Tagged(Tag.DEQUE, [None, HUGE]),
        Tagged(Tag.OBJECT_ARRAY, [HUGE, []]),
        array("<U0", [1 << 40]),
        array("<f8", [1 << 40], bytes(8)),
        array("|O", [1], bytes(8)),
    ],
)
def test_a_few_bytes_cannot_stand_for_a_huge_value_or_a_pointer(node):
    def case(_):
        with pytest.raises(casstore.Corrupt):
            decode(Encoder().encode(node))

    fuzz(case, 1)


def test_stored_nesting_cannot_overflow_the_stack():
    encoded = b"\0"
    for _ in range(250):
        encoded = ormsgpack.packb(ormsgpack.Ext(Tag.TUPLE, b"\x91" * 1000 + encoded))

    def case(_):
        with pytest.raises(casstore.Corrupt, match="too deeply"):
            decode(encoded)

    fuzz(case, 1)
