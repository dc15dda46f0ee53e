"""No way into a thread goes around the contract. Every leak test is also shown a real leak."""

import dataclasses
from contextlib import nullcontext

import pydantic.v1
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Interrupt, Overwrite, Send, interrupt
from pydantic import SecretStr

import casstore
from casstore import Contract, ContractViolation, MissingKey, Secret
from casstore.langgraph import CasstoreSaver
from casstore.testing import assert_contract

from .graphs import Chat, DeltaLog, checkpoint, counter, echo, one_node, put, review, thread

pytestmark = pytest.mark.filterwarnings("ignore:the rule .* never matched")

KEY, CANARY = bytes(range(32)), "canary-4111"
PROFILE = {"name": "Ada", "ssn": CANARY}


@dataclasses.dataclass
class Profile:
    name: str
    ssn: str = ""


def given(value):
    return lambda saver: one_node(saver, lambda state: {}).invoke(value, thread())


def returned(update):
    return lambda saver: one_node(saver, lambda state: update).invoke({"token": 1}, thread())


def sent(arg):
    def run(saver):
        builder = StateGraph(Chat).add_node("node", lambda arg: {})
        builder.add_conditional_edges(START, lambda state: [Send("node", arg)])
        builder.compile(saver).invoke({"token": 1}, thread())

    return run


def asked(question, answer):
    def run(saver):
        graph = one_node(saver, lambda state: interrupt(question) and {})
        graph.invoke({"token": 1}, thread())
        assert len(graph.get_state(thread()).interrupts[0].id) == 32
        graph.invoke(Command(resume=answer), thread())

    return run


def raised(saver):
    with pytest.raises(ValueError, match=CANARY):
        one_node(saver, lambda state: int(CANARY)).invoke({"token": 1}, thread())


def functional(saver):
    @task
    def look_up():
        return PROFILE

    @entrypoint(checkpointer=saver)
    def workflow(_):
        return entrypoint.final(value={"profile": look_up().result()}, save=[PROFILE])

    workflow.invoke(1, thread())


def in_subgraph(saver):
    inner = one_node(None, lambda state: {})
    one_node(saver, inner).invoke({"profile": PROFILE}, thread())


def as_root(saver):
    one_node(saver, lambda state: state, dict).invoke({"profile": PROFILE}, thread())


def in_old_bookkeeping(saver):
    saved = checkpoint("0") | {"pending_sends": [Send("node", {"profile": PROFILE})]}
    saver.put(thread(checkpoint_ns=""), saved, {"writes": {"node": {"profile": PROFILE}}}, {})


def updated(saver):
    one_node(saver, lambda state: {}).update_state(thread(), {"profile": PROFILE}, "node")


NAMED = {
    "input": given({"profile": PROFILE}),
    "object": given({"profile": Profile(**PROFILE)}),
    "write": returned({"profile": PROFILE}),
    "command": returned(Command(update={"profile": PROFILE})),
    "update_state": updated,
    "send": sent({"profile": PROFILE}),
    "send of a part": sent(PROFILE),
    "interrupt": asked({"state": {"profile": PROFILE}}, "yes"),
    "resume": asked("who?", PROFILE),
    "functional": functional,
    "subgraph": in_subgraph,
    "root": as_root,
    "old bookkeeping": in_old_bookkeeping,
}
UNNAMED = {"send": sent(CANARY), "interrupt": asked(CANARY, 1), "resume": asked("?", CANARY)}
MESSAGE_OBJECTS = {
    "list": [HumanMessage(CANARY)],
    "one": HumanMessage(CANARY),
    "dict": {"role": "user", "content": CANARY},
    "overwrite": Overwrite([HumanMessage(CANARY)]),
}
MESSAGE_TEXT = {
    "pair": ("user", CANARY),
    "pairs": [("user", CANARY)],
    "text": CANARY,
    "overwrite as JSON": {"type": "__overwrite__", "value": [("user", CANARY)]},
}


def cases(named):
    return pytest.mark.parametrize("case", named.values(), ids=list(named))


@pytest.fixture
def check(tmp_path):
    """Runs a scenario under a contract, and without: then it must leak until it is copied."""

    def check(scenario, contract, key=KEY):
        with casstore.open(tmp_path / "guarded", contract=contract, key=key) as store:
            scenario(CasstoreSaver(store))
            assert_contract(store, contract, canaries=[CANARY])
            assert list(CasstoreSaver(store).list(None))
        with (
            casstore.open(tmp_path / "leaky") as leaky,
            casstore.open(tmp_path / "scrubbed", contract=contract, key=key) as scrubbed,
        ):
            scenario(CasstoreSaver(leaky))
            with pytest.raises(AssertionError, match="holds canary"):
                assert_contract(leaky, contract, canaries=[CANARY])
            leaky.copy(scrubbed)
            assert_contract(scrubbed, contract, canaries=[CANARY])
            if not contract.drop:
                assert [*CasstoreSaver(scrubbed).list(None)] == [*CasstoreSaver(leaky).list(None)]

    return check


@cases(NAMED | {f"bare {name}": case for name, case in UNNAMED.items()} | {"error": raised})
def test_an_encrypted_part_is_sealed_on_every_route(check, case):
    check(case, Contract(encrypt=["profile.ssn"]))


@cases(NAMED)
@pytest.mark.parametrize("rule", ["profile.ssn", "**.ssn"])
def test_a_dropped_part_is_dropped_on_every_route_with_no_key(check, case, rule):
    check(case, Contract(drop=[rule]), key=None)


@cases(UNNAMED | {"error": raised})
@pytest.mark.parametrize("contract", [Contract(drop=["profile"]), Contract(allow=["token"])])
def test_with_a_key_whatever_no_rule_can_judge_is_sealed(check, case, contract):
    check(case, contract)


@cases(MESSAGE_OBJECTS | MESSAGE_TEXT)
@pytest.mark.parametrize(
    ("route", "rule"),
    [(given, "messages.*.content"), (returned, "messages.*.content"), (returned, "messages")],
)
def test_message_content_is_sealed_in_every_shape_of_update(check, case, route, rule):
    check(route({"messages": case}), Contract(encrypt=[rule]))


@cases(MESSAGE_OBJECTS)
def test_a_field_inside_messages_is_dropped_from_updates(path, case):
    contract = Contract(drop=["messages.*.content"])
    with casstore.open(path, contract=contract) as store:
        returned({"messages": case})(CasstoreSaver(store))
        assert_contract(store, contract, canaries=[CANARY])


def test_a_dict_message_holds_its_additional_kwargs_at_the_top(check):
    message = {"role": "user", "content": "hi", "key": CANARY}
    check(given({"messages": [message]}), Contract(drop=["messages.*.additional_kwargs.key"]), None)


@cases(MESSAGE_TEXT)
@pytest.mark.parametrize("rule", ["messages.*.content", "**.content"])
@pytest.mark.parametrize("key", [KEY, None], ids=["sealed", "refused"])
def test_text_that_a_drop_rule_cannot_find_is_sealed_or_refused(path, case, rule, key):
    with casstore.open(path, contract=Contract(drop=[rule]), key=key) as store:
        config = thread(checkpoint_ns="", checkpoint_id="0")
        for write in ("messages", case), ("__start__", {"messages": case}):
            with nullcontext() if key else pytest.raises(ContractViolation, match="does not name"):
                CasstoreSaver(store).put_writes(config, [write], "task")
        assert_contract(store, canaries=[CANARY])


@pytest.mark.parametrize("rule", ["__interrupt__", "__interrupt__.*.value", "**.ssn"])
def test_a_rule_may_name_langgraphs_own_channels(check, rule):
    def scenario(saver):
        saver.put_writes(put(saver, "0"), [("__interrupt__", [Interrupt(PROFILE, "id")])], "task")

    check(scenario, Contract(drop=[rule]), key=None)


def test_rules_do_not_break_langgraphs_wrappers(path):
    writes = [
        ("log", Overwrite([1])),
        ("__pregel_tasks", Send("node", "arg")),
        ("__interrupt__", [Interrupt("?", "id")]),
    ]
    with casstore.open(path, contract=Contract(drop=["**.value", "id", "**.1"])) as store:
        saver = CasstoreSaver(store)
        saver.put_writes(put(saver, "0"), writes, "task")
        assert {c: v for _, c, v in saver.get_tuple(thread()).pending_writes} == dict(writes)
        assert_contract(store)


@pytest.mark.parametrize("rule", ["api_key", "**.api_key", "__metadata__.api_key", "__metadata__"])
@pytest.mark.parametrize("action", ["encrypt", "drop"])
def test_configuration_that_lands_in_metadata_is_covered(check, rule, action):
    def scenario(saver):
        echo(saver).invoke({"messages": ["hi"]}, thread(api_key=CANARY))
        assert len(list(saver.list(thread(), filter={"source": "loop"}))) == 2

    check(scenario, Contract(**{action: [rule]}))


@pytest.mark.parametrize("key", [KEY, None], ids=["key", "no key"])
def test_bookkeeping_needs_no_entry_in_the_allowlist(path, key):
    contract = Contract(allow=["log"])
    with casstore.open(path, contract=contract, key=key) as store:
        graph = review(CasstoreSaver(store))
        graph.invoke({"log": []}, thread())
        assert graph.invoke(Command(resume="yes"), thread())["log"][-1] == "yes"
        counter(CasstoreSaver(store), DeltaLog, 9).invoke({"log": []}, thread("delta"))
        assert_contract(store, contract)


@cases(NAMED)
def test_a_part_that_is_not_allowed_is_refused_by_its_path(path, case):
    contract = Contract(allow=["token", "profile.name"])
    with casstore.open(path, contract=contract) as store:
        with pytest.raises(ContractViolation, match="does not allow") as refusal:
            case(CasstoreSaver(store))
        assert CANARY not in str(refusal.value)
        assert_contract(store, contract, canaries=[CANARY])


def test_an_input_or_configuration_that_is_not_allowed_stores_nothing(path):
    with casstore.open(path, contract=Contract(allow=["messages"]), key=KEY) as store:
        saver = CasstoreSaver(store)
        with pytest.raises(ContractViolation, match=r"__start__\.token"):
            put(saver, "0", __start__={"token": CANARY})
        with pytest.raises(ContractViolation, match=r"__metadata__\.user"):
            saver.put(thread(checkpoint_ns="", user="ada"), checkpoint("0"), {}, {})
        assert list(store.runs()) == []


@pytest.mark.parametrize("marker", [Secret, SecretStr, pydantic.v1.SecretStr])
@pytest.mark.parametrize("strict", [False, True])
def test_a_secret_is_sealed_wherever_it_sits_and_stays_a_secret(path, marker, strict):
    serde = JsonPlusSerializer(allowed_msgpack_modules=None if strict else True)
    secret = marker(CANARY)
    message = AIMessage("", additional_kwargs={"key": secret})
    with casstore.open(path, key=KEY) as store:
        graph = one_node(CasstoreSaver(store, serde=serde), lambda state: {"messages": message})
        graph.invoke({"token": secret, "profile": {1: secret}}, thread())
        state = graph.invoke({"messages": []}, thread())
        assert (state["token"], state["profile"]) == (secret, {1: secret})
        assert state["messages"][0].additional_kwargs == {"key": secret}
        assert_contract(store, canaries=[CANARY])
    with casstore.open(path) as store:
        with pytest.raises(MissingKey):
            CasstoreSaver(store).get_tuple(thread())
        with pytest.raises(MissingKey):
            put(CasstoreSaver(store), "0", "other", messages=[message])


class ApiKey(SecretStr):
    pass


class OldApiKey(pydantic.v1.SecretStr):
    pass


@pytest.mark.parametrize("marker", [ApiKey, OldApiKey])
def test_a_subclass_of_a_secret_is_sealed_and_stays_so_when_copied(tmp_path, marker):
    with (
        casstore.open(tmp_path / "a", key=KEY) as store,
        casstore.open(tmp_path / "b", key=bytes(32)) as copy,
    ):
        put(CasstoreSaver(store), "0", profile={"key": marker(CANARY)})
        store.copy(copy, reseal=True)
        for each in store, copy:
            assert CasstoreSaver(each).get(thread())["channel_values"]["profile"] == {
                "key": marker(CANARY)
            }
            assert_contract(each, canaries=[CANARY])


class Reversing:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, ciphername, ciphertext):
        return ciphertext[::-1]


@pytest.mark.parametrize(
    "serde",
    [
        JsonPlusSerializer(pickle_fallback=True),
        EncryptedSerializer(Reversing(), JsonPlusSerializer(pickle_fallback=True)),
    ],
)
def test_opaque_output_under_a_rule_is_sealed_or_refused(tmp_path, serde):
    profile, canaries = {**PROFILE, "only pickles": range(3)}, [CANARY, CANARY[::-1]]
    with casstore.open(
        tmp_path / "a", contract=Contract(encrypt=["profile.ssn"]), key=KEY
    ) as store:
        saver = CasstoreSaver(store, serde=serde)
        put(saver, "0", profile=profile)
        assert saver.get(thread())["channel_values"] == {"profile": profile}
        assert_contract(store, canaries=canaries)
    for contract in Contract(drop=["**.ssn"]), Contract(allow=["profile.name"]):
        with casstore.open(tmp_path / "b", contract=contract, key=KEY) as store:
            with pytest.raises(ContractViolation, match="profile"):
                put(CasstoreSaver(store, serde=serde), "0", profile=profile)
            assert list(store.runs()) == []


def test_a_secret_stays_one_under_a_strict_encrypted_serializer(store):
    serde = EncryptedSerializer(Reversing(), JsonPlusSerializer(allowed_msgpack_modules=None))
    saver = CasstoreSaver(store, serde=serde)
    put(saver, "0", token=Secret(CANARY))
    assert saver.get(thread())["channel_values"] == {"token": Secret(CANARY)}


def test_a_pickled_secret_is_sealed(path):
    with casstore.open(path, key=KEY) as store:
        saver = CasstoreSaver(store, serde=JsonPlusSerializer(pickle_fallback=True))
        put(saver, "0", token=[SecretStr(CANARY), range(3)])
        assert_contract(store, canaries=[CANARY])


def test_a_thread_remembers_its_contract_and_a_reader_demands_its_seals(path):
    contract = Contract(encrypt=["token"])
    with casstore.open(path) as bare, casstore.open(path, contract=contract, key=KEY) as guarded:
        put(CasstoreSaver(guarded), "0", token=CANARY)
        with pytest.raises(ContractViolation, match="written under a contract"):
            put(CasstoreSaver(bare), "1", token=CANARY)
        put(CasstoreSaver(bare), "0", "clear", token="forged")
        with pytest.raises(ContractViolation, match="stored in clear"):
            CasstoreSaver(guarded).get_tuple(thread("clear"))
