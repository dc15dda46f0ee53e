"""Graph state comes back as exactly as a snapshot does, and a refusal says where it is."""

import collections
import dataclasses
import datetime
import enum
import fractions
import ipaddress
import pathlib
import re
import threading
import uuid
import zoneinfo
from decimal import Decimal
from typing import Any, NamedTuple, TypedDict

import attrs
import numpy
import pandas
import pydantic
import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Interrupt, Overwrite, Send, interrupt

import casstore
import casstore.langchain  # which registers `Send`
from casstore import Contract, Secret
from casstore.langgraph import CasstoreSaver
from casstore.testing import assert_contract
from tests.compatibility.test_features import outcome
from tests.support.crashing import in_child

from .graphs import DeltaLog, checkpoint, echo, one_node, put, thread
from .test_contracts import CANARY, KEY, Reversing

pytestmark = pytest.mark.filterwarnings("ignore:the rule .* never matched")

PARIS = zoneinfo.ZoneInfo("Europe/Paris")


class Color(enum.StrEnum):
    RED = "red"


class Point(NamedTuple):
    x: Any


@dataclasses.dataclass
class Box:
    item: Any


class Model(pydantic.BaseModel):
    item: Any


@attrs.define
class Parcel:
    item: Any


@dataclasses.dataclass
class Account:
    name: str
    lock: Any = dataclasses.field(default_factory=threading.Lock, repr=False)


casstore.register(Account, lambda account: account.name, Account)


class Token(pydantic.SecretStr):
    pass


casstore.register(Token, Token.get_secret_value, Token)  # which must not keep it from being sealed

UNCHANGED = [
    *(None, "text", 2**64 - 1, -0.0, b"raw", uuid.UUID(int=1), Decimal("1.10"), Color.RED, PARIS),
    *(datetime.date(2026, 1, 1), datetime.time(1, 2), datetime.timedelta(1), datetime.UTC),
    *(datetime.datetime(2026, 1, 1), datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)),
    *(pathlib.Path("a/b"), re.compile("a+"), ipaddress.ip_interface("10.0.0.1/8")),
    *({1}, frozenset("a"), collections.deque([1]), Point(1), Box(Box(1)), Model(item=[1])),
    *(AIMessage("a"), Send("node", {"a": 1}), Overwrite([1]), Interrupt("a", id="1")),
]
CHANGED = [
    *("lone \ud800", 2**64, -(2**63) - 1, numpy.float64(0.1), numpy.int8(3), numpy.bool_(True)),
    *(datetime.datetime(2026, 10, 25, 2, 30, tzinfo=PARIS, fold=1), datetime.time(1, tzinfo=PARIS)),
    datetime.datetime(2026, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=1), "CET")),
    *((1, (2,)), {(1, 2)}, collections.deque([1], maxlen=3), collections.OrderedDict(a=1)),
    *(collections.defaultdict(list, a=[1]), collections.Counter("aab"), range(3), 1j),
    {Color.RED: 1, uuid.UUID(int=1): 2, datetime.date(2026, 1, 1): 3, "\udc00": 4},
    *(fractions.Fraction(1, 3), KeyError("k", (1,)), Parcel((1,)), pandas.Timestamp(1, tz="UTC")),
    *(numpy.array(["2026-01-01"], "datetime64[D]"), pandas.DataFrame({"a": [1, 2]})),
    Account("ada"),
]
PLACES = {
    "bare": lambda value: value,
    "nested": lambda value: {"a": [value]},
    "dataclass": Box,
    "named tuple": Point,
    "send": lambda value: [Send("node", value)],
}


def latest(saver):
    return saver.get(thread())["channel_values"]


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("contract", [None, Contract(encrypt=["**.item", "1"], drop=["**.absent"])])
def test_values_come_back_exactly_in_a_new_process(path, place, contract, caplog):
    values = {str(at): place(value) for at, value in enumerate(UNCHANGED + CHANGED)}
    with casstore.open(path, contract=contract, key=KEY) as store:
        saver = CasstoreSaver(store)
        saver.put_writes(put(saver, "0", **values), list(values.items()), "task")
        assert repr(latest(saver)) == repr(values)
        assert store.verify().ok
    assert "casstore" not in caplog.text
    assert in_child(stored_text, path) == (repr(values), repr(values))


def stored_text(path):
    with casstore.open(path, key=KEY) as store:
        found = CasstoreSaver(store).get_tuple(thread())
    writes = {channel: value for _, channel, value in found.pending_writes}
    return repr(found.checkpoint["channel_values"]), repr(writes)


def test_messages_and_models_hold_exact_values(saver):
    odd = ["\ud800", 2**64, numpy.float32(1), (1,), datetime.datetime(2026, 1, 1, tzinfo=PARIS)]
    messages = [AIMessage(str(n), id=str(n)) for n in range(5)]
    for number, value in enumerate(odd):
        messages.append(ToolMessage("half \ud83d", tool_call_id="1", artifact=value))
        put(saver, str(number), messages=messages, model=Model(item=value))
        assert repr(latest(saver)) == repr({"messages": messages, "model": Model(item=value)})


def test_an_array_can_be_written_to_after_a_resume(saver):
    put(saver, "0", array=numpy.arange(3))
    latest(saver)["array"][0] = 7


class State(TypedDict):
    value: Any


def test_input_questions_answers_and_metadata_are_exact(any_store):
    odd = ("\ud800", 2**64)
    graph = one_node(CasstoreSaver(any_store), lambda s: {"value": interrupt(s["value"])}, State)
    graph.invoke({"value": odd}, thread(account=2**70))
    assert graph.get_state(thread()).interrupts[0].value == odd
    assert len(list(graph.checkpointer.list(None, filter={"account": 2**70}))) == 2
    graph.invoke(Command(resume=odd[::-1]), thread())
    assert graph.get_state(thread()).values == {"value": odd[::-1]}


def test_a_delta_channel_is_exact_from_its_writes_and_its_snapshots(saver):
    graph = one_node(saver, lambda state: {"log": [(len(state["log"]), 2**64)]}, DeltaLog)
    for turn in range(1, 10):
        graph.invoke({"log": []}, thread())
        assert graph.get_state(thread()).values["log"] == [(n, 2**64) for n in range(turn)]


def test_deeply_nested_values_do_not_overflow_a_threads_stack(saver):
    value = ()
    for level in range(20):
        value = (Box(value),) if level % 2 else (value,)
    put(saver, "0", value=value)
    found = []
    reader = threading.Thread(target=lambda: found.append(latest(saver)["value"]))
    reader.start()
    reader.join()
    assert found == [value]


def test_what_only_langgraph_takes_is_stored_as_before(saver):
    class Text(str):
        pass

    class Moment(datetime.datetime):
        pass

    values = [Text("a"), {Text("k"): 1}, collections.defaultdict(lambda: 0, a=(1,))]
    put(saver, "0", value=[*values, Moment(2026, 1, 1), ValueError(object), (2,)])
    expected = ["a", {"k": 1}, {"a": (1,)}, "2026-01-01T00:00:00", repr(ValueError(object)), (2,)]
    assert latest(saver)["value"] == expected


def test_strict_mode_still_decides_which_classes_load(store):
    value = [Box((2**64,)), Model(item=(1,)), AIMessage("\ud800")]
    put(CasstoreSaver(store), "0", value=value)
    strict = CasstoreSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    assert latest(strict)["value"] == [{"item": (2**64,)}, {"item": (1,)}, value[2]]
    assert latest(strict.with_allowlist([(__name__, "Box")]))["value"][:2] == [
        value[0],
        {"item": (1,)},
    ]


def test_another_serializer_is_given_every_value_and_reads_exact_ones(store):
    saver = CasstoreSaver(store, serde=EncryptedSerializer(Reversing()))
    put(CasstoreSaver(store), "0", value=Box((1,)))
    assert latest(saver) == {"value": Box((1,))}
    put(saver, "1", value=(CANARY,))
    assert latest(saver) == {"value": [CANARY]}
    assert_contract(store, canaries=[CANARY])


def test_rules_and_secrets_reach_into_exact_values(path):
    contract = Contract(encrypt=["value.*.red"], drop=["value.*.item"])
    secrets = (Secret(CANARY), Token(CANARY), KeyError(Secret(CANARY)), Secret((CANARY, 2**64)))
    value = ({Color.RED: CANARY}, collections.OrderedDict(item=CANARY, big=2**64))
    with casstore.open(path, contract=contract, key=KEY) as store:
        saver = CasstoreSaver(store)
        saver.put_writes(put(saver, "0", value=value, secrets=secrets), [("value", value)], "task")
        assert_contract(store, canaries=[CANARY])
        found = latest(saver)
    assert found["value"] == ({Color.RED: CANARY}, {"big": 2**64})
    assert (found["secrets"][:2], found["secrets"][3]) == (secrets[:2], secrets[3])
    assert found["secrets"][2].args == (Secret(CANARY),)


def test_the_first_release_reads_what_it_could_store_and_refuses_the_rest(release, path, tmp_path):
    read = "store.run('t').restore()['messages'][-1]['content']"
    with CasstoreSaver(path) as saver, casstore.open(tmp_path / "copy", key=KEY) as copy:
        echo(saver).invoke({"messages": [("user", "hi")]}, thread())
        put(saver, "0", "u", values=UNCHANGED)
        assert outcome(release, path, read) == "'hihi'"
        put(saver, "1", "u", value=(1,))
        saver.store.copy(copy, reseal=True)
        assert CasstoreSaver(copy).get(thread("u"))["channel_values"] == {"value": (1,)}
    for store in path, tmp_path / "copy":
        assert "upgrade casstore" in outcome(release, store, read)


def test_unchanged_values_keep_the_serializers_bytes(store, saver):
    put(saver, "0", value=UNCHANGED)
    _, stored = store._engine.log.view(b"rt").load_step(0, ["value"])
    assert stored["value"] == JsonPlusSerializer().dumps_typed(UNCHANGED)[1]


@pytest.mark.parametrize("serde", [None, EncryptedSerializer(Reversing())], ids=["stock", "own"])
@pytest.mark.parametrize(
    ("value", "where"),
    [
        (threading.Lock(), "value"),
        ({"pool": [1, Box(threading.Lock())]}, "value.pool.1.item"),
        ([AIMessage("a"), AIMessage("b", artifact=threading.Lock())], "value.1.artifact"),
    ],
)
def test_a_refusal_names_the_channel_and_the_path(store, serde, value, where):
    saver = CasstoreSaver(store, serde=serde)
    with pytest.raises(casstore.Unserializable, match=f"at '{where}' .*lock"):
        one_node(saver, lambda state: {"value": value}, State).invoke({"value": 1}, thread())
    with pytest.raises(casstore.Unserializable, match=f"at '{where}' .*lock"):
        put(saver, "0", "u", value=value)


class Lagging(CasstoreSaver):
    """Saves the checkpoint after `wait` only once `edit` has run, as under a slow disk."""

    def put(self, config, checkpoint, metadata, new_versions):
        if metadata["step"] == 2:
            assert self.edited.wait(30)
        saved = super().put(config, checkpoint, metadata, new_versions)
        if metadata["step"] == 1:
            self.filled.set()
        return saved


def test_an_edit_in_place_does_not_leak_into_the_step_before(store):
    saver = Lagging(store)
    saver.filled, saver.edited = threading.Event(), threading.Event()

    def edit(state):
        assert saver.filled.wait(30)
        state["value"].append(2)
        saver.edited.set()
        return state

    nodes = [("fill", lambda state: {"value": [1]}), ("wait", lambda state: None), ("edit", edit)]
    graph = StateGraph(State).add_sequence(nodes).add_edge(START, "fill").compile(saver)
    graph.invoke({"value": []}, thread(), durability="async")
    history = {s.metadata["step"]: s.values.get("value") for s in graph.get_state_history(thread())}
    assert history == {-1: None, 0: [], 1: [1], 2: [1], 3: [1, 2]}


@pytest.mark.parametrize(("durability", "pause"), [("sync", ["last"]), ("async", [])])
def test_an_edit_that_no_node_returns_is_saved_where_it_cannot_be_a_later_ones(
    saver, durability, pause
):
    nodes = [("edit", lambda state: state["value"].append(2)), ("last", lambda state: None)]
    builder = StateGraph(State).add_sequence(nodes).add_edge(START, "edit")
    graph = builder.compile(saver, interrupt_before=pause)
    graph.invoke({"value": [1]}, thread(), durability=durability)
    assert graph.get_state(thread()).values == {"value": [1, 2]}


def test_another_object_under_the_same_version_is_saved(saver):
    config = saver.put(thread(), checkpoint("0", items=[1]), {}, {})
    saver.put(config, checkpoint("0", items=[2]) | {"id": "1"}, {}, {})
    assert latest(saver) == {"items": [2]}
