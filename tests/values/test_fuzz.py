from contextlib import suppress
from typing import Literal

import ormsgpack
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send

import casstore
from casstore._format.folders import chunks_in
from casstore._format.tags import Tag
from casstore._secrets.keys import key_provider
from casstore._secrets.sealing import Sealer
from casstore._values.comparable import Comparer
from casstore._values.decode import decode
from casstore._values.encode import Encoder, encode_in_memory, memory_packer
from casstore._values.listing import Entry, join_entries, with_packed
from casstore._values.plain import to_plain
from casstore._values.references import lower_reference
from casstore._values.tree import Tagged, leaves, read_tree
from casstore.langgraph._exact import dump_exactly, load_exactly
from tests.log.fuzzing import ODD_VALUES, fuzz, mutated, packed
from tests.support.internals import live_value

from . import pandas_samples, test_attrs, test_exceptions, test_generics, test_zones
from .samples import SAMPLES

HUGE = Tagged(Tag.RANGE, [0, 1 << 60, 1])
SEALER = Sealer(key_provider(bytes(32)))
UNSEAL = SEALER.unseal
SERIALIZER = JsonPlusSerializer(allowed_msgpack_modules=None)  # it imports no stored name


def array(dtype, shape, data=b""):
    description = ormsgpack.packb([repr(dtype), shape, False])
    return Tagged(Tag.ARRAY, len(description).to_bytes(2) + description + data)


def read_every_way(encoded):
    def tree():
        return read_tree(encoded, UNSEAL)

    for read in (
        lambda: decode(encoded, UNSEAL),
        lambda: load_exactly(SERIALIZER, encoded, UNSEAL),
        lambda: to_plain(tree()),
        lambda: live_value(tree()),
        lambda: list(leaves(tree())),
        lambda: Comparer("lenient").digest(encoded, UNSEAL),
        lambda: chunks_in(encoded),
    ):
        with suppress(casstore.Error):
            read()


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


def unusual_trees():
    """Those that a plain save of the values above does not give."""
    entries = [Entry(b"a", "d"), Entry(b"a/b", "f", 1, b"", bytes(32)), Entry(b"c", "l", 0, b"a")]
    listing = join_entries(list(map(with_packed, entries)))
    rules = [["drop", "a.**.b", None, "b"], ["encrypt", "*", 0]]
    folder = Tagged(Tag.FOLDER, ["casstore folder", b"/nowhere", [b"*.o"], rules, *listing])
    in_graphs = [AIMessage("hi", id="1"), Send("node", (1, 1 << 70)), {1, (2,)}, test_zones.JUNE]
    references = [list[int], int | None, Literal["a"], test_attrs.Order, len]
    return [
        *[folder] * 4,
        *(SEALER.seal(value, "a.b", Encoder()) for value in ("text", [(1,)] * 99)),
        *(read_tree(dump_exactly(value, ()).data) for value in in_graphs),
        *(read_tree(memory_packer(lower_reference)(value)) for value in references),
        Tagged(Tag.LANGGRAPH_DELTA_SNAPSHOT, [1]),
        Tagged(Tag.LANGGRAPH_TYPED, ["bytes", b"x"]),
        Tagged(Tag.CLASS, ["|", None, ["builtins:int"], "int"]),
        Tagged(Tag.FRAMEWORK_OBJECT, ["agent_framework:Content", {"text": "hi"}]),
        Tagged(Tag.REGISTERED, ["name", {"a": 1}]),
    ]


def trees_of(values):
    return [read_tree(encode_in_memory(value)) for value in values]


TREES = {
    "standard": lambda: trees_of(standard_values()),
    "libraries": lambda: trees_of(library_values()),
    "unusual": unusual_trees,
}


def value_case(trees):
    nodes = [tree for tree in trees if type(tree) is Tagged]
    odd = [*ODD_VALUES, *[HUGE] * 10, array("<f8", [1 << 40, 0]), *nodes[::4]]

    def case(chance):
        tag, payload = chance.choice(nodes)
        if chance.random() < 0.2:
            tag = chance.choice(list(Tag))
        for _ in range(chance.choice([0, 1, 1, 1, 2, 3])):
            payload = mutated(chance, payload, odd)
        encoded = packed(Tagged(tag, payload))
        if chance.random() < 0.2 and type(spoilt := mutated(chance, encoded)) is bytes:
            encoded = spoilt
        if chance.random() < 0.1:  # whoever has the key can seal anything
            with suppress(casstore.Error, ValueError, LookupError):
                encoded = packed(SEALER.seal_encoded(encoded))
        read_every_way(encoded)

    return case


@pytest.mark.filterwarnings("ignore")  # pandas warns of odd data
@pytest.mark.parametrize(
    ("kind", "count"), list({"standard": 5000, "libraries": 800, "unusual": 1500}.items())
)
def test_fuzzed_values_give_a_value_or_an_error(kind, count):
    fuzz(value_case(TREES[kind]()), count)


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
        with pytest.raises(casstore.Corrupt):
            load_exactly(SERIALIZER, Encoder().encode(node), None)

    fuzz(case, 1)


def test_stored_nesting_cannot_overflow_the_stack():
    encoded = b"\0"
    for _ in range(250):
        encoded = ormsgpack.packb(ormsgpack.Ext(Tag.TUPLE, b"\x91" * 1000 + encoded))

    def case(_):
        with pytest.raises(casstore.Corrupt, match="too deeply"):
            decode(encoded)

    fuzz(case, 1)


@pytest.mark.parametrize(
    "node",
    [
        Tagged(Tag.OTHER_ZONE, ["gettz", "Europe/" + "x" * 300]),
        Tagged(Tag.SEALED, [*SEALER.seal_encoded(b"\0").payload[:3], array("<f8", [1], bytes(8))]),
    ],
)
def test_what_a_library_refuses_is_a_casstore_error(node):
    with pytest.raises(casstore.Error):
        decode(packed(node), UNSEAL)
