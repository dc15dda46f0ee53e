import copy
import logging

import pytest
from agent_framework import (
    Content,
    Message,
    SubWorkflowRequestMessage,
    SubWorkflowResponseMessage,
    WorkflowEvent,
    WorkflowMessage,
)

import casstore
from casstore import Contract
from casstore.agent_framework import CasstoreCheckpointStorage
from casstore.testing import assert_contract

from .support import checkpoint, spelled
from .workflows import ORCHESTRATIONS, counter, finish, sequential

KEY = bytes(range(32))
CANARY = "ann@example.com"
CUSTOMER = {"name": "Ann", "email": CANARY}
HOLDER = {"customer": CUSTOMER}


def sent(data, **envelope):
    return {"a": [WorkflowMessage(data, "a", **envelope)]}


def asked(data):
    return WorkflowEvent.request_info("r", "a", data, bool)


def inside(inner):
    return {"_executor_state": {"inner": {"sub_workflow_checkpoint": inner}}}


CALL = Message("assistant", [Content.from_function_call("1", "mail", arguments=HOLDER)])
AGENT = {"cache": [], "full_conversation": [CALL], "agent_session": {}}
KWARGS = {"client_kwargs": {"global_kwargs": CUSTOMER}}
PLACES = {
    "shared state": {"state": HOLDER},
    "executor state": {"state": {"_executor_state": {"a": HOLDER}}},
    "executor state, spread": {"state": {"_executor_state": {"a": CUSTOMER}}},
    "executor state, renamed": {"state": {"_executor_state": {"a": {"who": CUSTOMER}}}},
    "conversation": {"state": {"_executor_state": {"a": AGENT}}},
    "message": {"messages": sent(CUSTOMER)},
    "inside a message": {"messages": sent([CALL])},
    "fan-in buffer": {"state": {"_edge_state": {"e": {"buffer": sent(CUSTOMER)}}}},
    "request": {"pending_request_info_events": {"r": asked(CUSTOMER)}},
    "answered request": {"messages": sent(True, original_request_info_event=asked(CUSTOMER))},
    "relayed request": {"messages": sent(SubWorkflowRequestMessage(asked(CUSTOMER), "a"))},
    "relayed answer": {"messages": sent(SubWorkflowResponseMessage(CUSTOMER, asked(CUSTOMER)))},
    "trace baggage": {"messages": sent(1, trace_contexts=[HOLDER])},
    "metadata": {"metadata": HOLDER},
    "run arguments": {"state": {"_workflow_run_kwargs": KWARGS}},
    "step result": {"state": {"_step_cache": {"fetch::0": CUSTOMER}}},
    "functional input": {"state": {"_original_message": CUSTOMER}},
    "sub-workflow state": {"state": inside(checkpoint("inner", state=HOLDER))},
    "sub-workflow message": {"state": inside(checkpoint("inner", messages=sent(CUSTOMER)))},
}


@pytest.fixture
def under(path):
    stores = []

    def open_store(**rules):
        stores.append(casstore.open(path, contract=Contract(**rules), key=KEY))
        return stores[-1], CasstoreCheckpointStorage(stores[-1])

    yield open_store
    for store in stores:
        store.close()


@pytest.mark.parametrize("rule", ["customer.email", "**.email"])
@pytest.mark.parametrize("action", ["encrypt", "drop"])
async def test_a_rule_follows_its_value_everywhere(action, rule, under):
    store, storage = under(**{action: [rule]})
    for place, fields in PLACES.items():
        saved = checkpoint(place, place, **fields)
        before = spelled(copy.deepcopy(saved))
        await storage.save(saved)
        assert spelled(saved) == before
        loaded = spelled(await storage.load(place))
        if action == "encrypt":
            assert loaded == before
        else:
            assert CANARY not in repr(loaded) and "Ann" in repr(loaded), place
    assert_contract(store, canaries=[CANARY])


@pytest.mark.parametrize("place", PLACES)
async def test_a_planted_leak_is_caught_and_a_copy_scrubs_it(place, store, storage, tmp_path):
    saved, contract = checkpoint(**PLACES[place]), Contract(encrypt=["customer.email"])
    await storage.save(saved)
    with pytest.raises(AssertionError, match="holds canary 1"):
        assert_contract(store, contract, canaries=[CANARY])
    with casstore.open(tmp_path / "clean", contract=contract, key=KEY) as clean:
        store.copy(clean)
        assert_contract(clean, contract, canaries=[CANARY])
        assert spelled(await CasstoreCheckpointStorage(clean).load("c1")) == spelled(saved)


async def test_an_allowlist_refuses_a_value_wherever_it_is(under):
    store, storage = under(allow=["plan"])
    for place in PLACES.keys() - {"trace baggage"}:
        with pytest.raises(casstore.ContractViolation) as info:
            await storage.save(checkpoint(**PLACES[place]))
        assert CANARY not in str(info.value)
    assert list(store.runs()) == []


@pytest.mark.filterwarnings("ignore:the rule .encrypt requests. never matched")
@pytest.mark.parametrize("make", ORCHESTRATIONS, ids=lambda make: make.__name__)
async def test_an_orchestrations_bookkeeping_needs_no_entry(make, under, caplog):
    name = make.__name__
    store, storage = under(allow=[], encrypt=["messages", "requests"])
    outputs = await finish(name, storage)
    assert "NOT saved" not in caplog.text
    assert_contract(store, canaries=["letters", make(None)[1]])
    first, *_ = await storage.list_checkpoint_ids(workflow_name=name)
    assert await finish(name, storage, first) == outputs


async def test_a_graph_needs_entries_only_for_its_own_values(under):
    store, storage = under(allow=["messages", "squares", "seen"])
    await finish("counter", storage)
    assert len(await storage.list_checkpoint_ids(workflow_name="counter")) == 8
    assert_contract(store)


@pytest.mark.parametrize("rule", ["api_key", "kwargs.api_key", "**.api_key"])
async def test_a_real_runs_arguments_are_covered(rule, under):
    store, storage = under(drop=[rule])
    workflow, message = sequential(storage)
    await workflow.run(message, function_invocation_kwargs={"api_key": CANARY, "more": {"n": 1}})
    assert store.stats().steps > 2
    assert_contract(store, canaries=[CANARY])


async def test_text_inside_every_message_can_be_encrypted(under):
    store, storage = under(encrypt=["messages.*.contents.*.text"])
    workflow, _ = sequential(storage)
    await workflow.run(Message("user", [CANARY]))
    report = assert_contract(store, canaries=[CANARY])
    assert any(path.endswith(".role") for path in report.clear_paths)


async def test_a_request_is_sealed_on_its_way_to_a_parent_workflow(under):
    store, storage = under(encrypt=["requests"])
    await finish("relayed", storage)
    assert not [path for path in assert_contract(store).clear_paths if "question" in path]


@pytest.mark.parametrize("rule", ["executors", "executors.a", "full_conversation", "conversation"])
async def test_a_conversation_is_sealed_under_any_of_its_names(rule, under):
    store, storage = under(encrypt=[rule])
    await storage.save(checkpoint(**PLACES["conversation"]))
    assert_contract(store, canaries=[CANARY])


@pytest.mark.parametrize("key", ["session", "terminated"])
async def test_a_key_that_a_subclass_of_an_agent_executor_adds_is_the_users(key, under):
    store, storage = under(drop=[key])
    saved = {"cache": [], "full_conversation": [], "agent_session": {}, key: CANARY}
    await storage.save(checkpoint(state={"_executor_state": {"a": saved}}))
    assert_contract(store, canaries=[CANARY])


async def test_dropping_a_state_key_spares_the_frameworks_fields_of_that_name(under):
    _, storage = under(drop=["full_conversation", "name", "**.source_id", "**.timestamp"])
    saved = checkpoint(state={"_executor_state": {"a": AGENT}}, messages=sent([CALL]))
    await storage.save(saved)
    assert spelled(await storage.load("c1")) == spelled(saved)


async def test_what_is_dropped_is_absent_or_takes_its_default(under):
    _, storage = under(drop=["messages", "metadata", "token", "**.additional_properties"])
    note = Message("user", ["hi"], additional_properties={"user": CANARY})
    await storage.save(
        checkpoint(state={"token": 1, "note": note}, messages=sent(1), metadata=HOLDER)
    )
    expected = checkpoint(state={"note": Message("user", ["hi"])}, messages={"a": []})
    assert spelled(await storage.load("c1")) == spelled(expected)


async def test_a_refusal_that_the_workflow_swallows_is_logged_as_an_error(under, caplog):
    _, storage = under(allow=["messages", "seen"])
    workflow, message = counter(storage)
    assert (await workflow.run(message)).get_outputs()
    errors = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    assert len(errors) == 7
    assert "'counter' was NOT saved: the contract does not allow 'squares'" in errors[0]


async def test_a_writer_without_the_contract_cannot_add_to_the_run(under, path):
    await under(encrypt=["customer"])[1].save(checkpoint(state=HOLDER))
    with CasstoreCheckpointStorage(path) as careless, pytest.raises(casstore.ContractViolation):
        await careless.save(checkpoint("c2", state=HOLDER))
