"""A thread's calls are read, steered, thinned, copied and protected with the thread."""

import pytest
from langgraph.types import Command, interrupt

import casstore
from casstore import Contract
from casstore.testing import assert_contract
from tests.secrets.stored import KEY, OTHER_KEY
from tests.support.commands import log_entries, report, resolve
from tests.tasks.graphs import one_node
from tests.tasks.support import THREAD

CANARY = "canary-5521"


def chat(store, tally):
    """Each turn looks its input up, pays for it, and waits."""

    @casstore.tool(name="look")
    def look(text):
        tally.add(f"look {text}")
        return text.upper()

    @casstore.effect(id=lambda text: text, name="pay")
    def pay(text):
        tally.add(f"pay {text}")
        if text == "lost":
            raise TimeoutError
        return "paid"

    def node(state):
        return {"log": [look(state["log"][-1]), pay(state["log"][-1]), interrupt("go on?")]}

    return one_node(store, node)


def two_turns(graph):
    graph.invoke({"log": ["a"]}, THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    graph.invoke({"log": ["b"]}, THREAD)


def arguments(store, name="t"):
    return [(call.name, call.args["text"]) for call in store.run(name).calls()]


@pytest.mark.parametrize("how", ["prune", "gc"])
def test_thinning_keeps_just_the_calls_that_a_resume_needs(any_store, tally, how):
    graph = chat(any_store, tally)
    two_turns(graph)
    graph.checkpointer.prune(["t"]) if how == "prune" else any_store.gc(keep_last=1)
    assert arguments(any_store) == [("look", "b"), ("pay", "b")]
    assert graph.invoke(Command(resume="ok"), THREAD)["log"][-3:] == ["B", "paid", "ok"]
    graph.invoke({"log": ["a"]}, THREAD)
    assert tally.counts() == {"look a": 2, "pay a": 1, "look b": 1, "pay b": 1}
    assert any_store.verify().ok


def test_a_copy_of_a_thread_resumes_without_a_call(any_store, tally):
    graph, copy = chat(any_store, tally), {"configurable": {"thread_id": "copy"}}
    two_turns(graph)
    graph.checkpointer.copy_thread("t", "copy")
    graph.checkpointer.delete_thread("t")
    any_store.gc()
    assert graph.invoke(Command(resume="ok"), copy)["log"][-3:] == ["B", "paid", "ok"]
    assert set(tally.counts().values()) == {1}


@pytest.mark.parametrize("how", ["copy", "export"])
def test_a_backup_resumes_without_a_call(store, tmp_path, tally, how):
    two_turns(chat(store, tally))
    with casstore.open(tmp_path / "backup") as backup:
        if how == "copy":
            store.copy(backup)
        else:
            store.export_file(tmp_path / "file")
            backup.import_file(tmp_path / "file")
        assert chat(backup, tally).invoke(Command(resume="ok"), THREAD)["log"][-1] == "ok"
    assert set(tally.counts().values()) == {1}


def test_deleting_a_thread_erases_its_calls_and_effects(store, tally):
    graph = chat(store, tally)
    graph.invoke({"log": [CANARY]}, THREAD)
    graph.checkpointer.delete_thread("t")
    store.gc()
    assert_contract(store, canaries=[CANARY])
    graph.invoke({"log": [CANARY]}, THREAD)
    assert tally[f"pay {CANARY}"] == 2


def test_the_command_line_reads_and_steers_a_thread(store, path, tally):
    graph = chat(store, tally)
    with pytest.raises(casstore.InDoubt):
        graph.invoke({"log": ["lost"]}, THREAD)
    assert next(store.runs()).status == "in doubt"
    assert store.gc(idle=0).dropped_runs == []
    assert report(path, "log", "t")["in_doubt"] == ["pay:lost"]
    look, pay = (e for e in log_entries(path, "t") if e["type"] in ("tool", "effect"))
    assert (look["result"], pay["status"]) == ("LOST", "in doubt")
    assert report(path, "show", "t", "--call", look["id"])["args"] == {"text": "lost"}
    resolve(path, "t", "pay:lost", applied=True, result="found")
    report(path, "forget", "t", look["id"])
    store.gc(keep_last=1)
    graph.invoke(None, THREAD)
    assert graph.invoke(Command(resume="ok"), THREAD)["log"] == ["lost", "LOST", "found", "ok"]
    assert tally.counts() == {"look lost": 2, "pay lost": 1}


def test_what_the_contract_encrypts_in_the_state_is_sealed_in_calls(path, tmp_path, tally):
    contract = Contract(allow=[], encrypt=["log"])
    with casstore.open(path, contract=contract, key=KEY) as store:
        chat(store, tally).invoke({"log": [CANARY]}, THREAD)
        assert_contract(store, canaries=[CANARY, CANARY.upper()])
    with (
        casstore.open(path, key=KEY) as store,
        casstore.open(tmp_path / "new", contract=contract, key=OTHER_KEY) as new,
    ):
        store.copy(new, reseal=True)
        assert_contract(new, canaries=[CANARY, CANARY.upper()])
        assert chat(new, tally).invoke(Command(resume="ok"), THREAD)["log"][1] == CANARY.upper()
    assert set(tally.counts().values()) == {1}


def test_what_the_contract_drops_from_the_state_is_dropped_from_calls(path):
    greet = casstore.tool(name="greet")(lambda person, token: "hello")
    with casstore.open(path, contract=Contract(drop=["user.ssn", "greet.args.token"])) as store:
        node = lambda _: {"log": [greet({"name": "A", "ssn": CANARY}, CANARY)]}  # noqa: E731
        one_node(store, node).invoke({}, THREAD)
        assert next(store.run("t").calls()).args == {"person": {"name": "A"}}
        assert_contract(store, canaries=[CANARY])


def test_a_thread_goes_on_under_a_stricter_contract_only(path, tally):
    def turn(given, **rules):
        with casstore.open(path, contract=Contract(**rules)) as store:
            return chat(store, tally).invoke(given, THREAD)["log"]

    turn({"log": ["a"]}, drop=["**.card"])
    assert turn(Command(resume={"ssn": CANARY, "ok": 1}), drop=["**.card", "**.ssn"])[1] == "A"
    with casstore.open(path) as store:
        assert_contract(store, Contract(drop=["**.ssn"]), canaries=[CANARY])
    with pytest.raises(casstore.ContractViolation, match="loosens"):
        turn({"log": ["b"]}, drop=["**.card"])
    assert tally.counts() == {"look a": 1, "pay a": 1}


def test_with_a_key_a_value_that_has_lost_its_name_is_sealed(path, tally):
    with casstore.open(path, contract=Contract(drop=["log"]), key=KEY) as store:
        chat(store, tally).invoke({"log": [CANARY]}, THREAD)
        assert_contract(store, canaries=[CANARY, CANARY.upper()])
