import collections
import dataclasses
import decimal
import enum
import ipaddress
import json
import pathlib
import random
import re
from urllib.parse import quote

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import casstore
from casstore import Contract, Secret
from tests.secrets.stored import KEY, OTHER_KEY, sealed_paths
from tests.values.same import assert_same

from .support import ANN, BOB, erase, stored_bytes


@dataclasses.dataclass
class Customer:
    customer_email: str


class Ticket(pydantic.BaseModel, extra="allow"):
    sender: str


class Team(enum.Enum):
    SUPPORT = "support@example.com"


def state_with(who):
    return {
        who: 1,
        "text": f"write to {who}, or {who}; not {BOB}",
        "nested": [{who: (who, {who, BOB})}, {1: who.encode()}, f"\ud800{who}"],
        "containers": [collections.deque([who], 3), collections.defaultdict(list, {who: [who]})],
        "objects": [Customer(who), Ticket(sender=who, copy_to=who)],
        "path": pathlib.PurePosixPath("/home", who),
        "arrays": [np.array([who, "x"]), np.array([who.encode()]), np.array([who], dtype=object)],
        "long": [random.Random(n).randbytes(500).hex() + who for n in range(200)],
    }


def test_the_text_is_replaced_in_every_kind_of_value(any_store, location):
    run = any_store.run("r")
    run.save(state_with(ANN), label=f"for {ANN}")
    report = erase(any_store, location)
    marker = next(iter(run.restore()))
    assert re.fullmatch("redacted-[0-9a-f]{8}xxx", marker)
    assert_same(run.restore(), state_with(marker))
    assert run.latest().label == f"for {marker}"
    assert (report.runs, report.steps, report.labels, report.calls) == (["r"], 1, 1, 0)


def test_the_text_is_replaced_in_tables_and_exceptions(store, path):
    def table(who):
        return pd.DataFrame({"to": [who, BOB], who: [1, 2]}, index=pd.Index([who, "b"], name=who))

    store.run("r").save({"table": table(ANN), "error": ValueError(ANN)})
    erase(store, path)
    state = store.run("r").restore()
    pd.testing.assert_frame_equal(state["table"], table(*state["error"].args))


def test_history_keeps_its_numbers_times_and_earlier_ids(any_store, location):
    run, other, messages = any_store.run("r"), any_store.run("other"), []
    for step in range(230):
        messages.append(ANN if step == 120 else f"message {step} " * 20)
        run.save({"messages": messages[-50:]})
    other.save({"to": BOB})
    run.fork("fork", at=125)
    any_store.gc(keep_every=5, keep_last=3, run="r")
    before, untouched = list(run.history()), other.latest()
    report = erase(any_store, location)
    after = list(run.history())
    assert [(s.step, s.time) for s in after] == [(s.step, s.time) for s in before]
    assert [s for s in after if s.step < 120] == [s for s in before if s.step < 120]
    assert (report.runs, report.steps, other.latest()) == (["fork", "r"], 16, untouched)
    marker = any_store.run("fork").restore(120)["messages"][-1]
    assert run.restore(120)["messages"] == [*messages[71:120], marker]
    assert run.update(append={"messages": ["more"]}).parent == after[-1].id
    assert any_store.verify().ok


@pytest.mark.parametrize("who", ['José "Pepe" Núñez', "李小龍"])
def test_escaped_spellings_are_replaced(store, who):
    spellings = [json.dumps({"to": who}), json.dumps([who], ensure_ascii=False), quote(who)]
    store.run("r").save({"all": [*spellings, who.encode("utf-16"), np.array([who])]})
    store.redact(who)
    as_ascii, as_utf8, in_url, wide, array = store.run("r").restore()["all"]
    found = json.loads(as_ascii)["to"], *json.loads(as_utf8), in_url, wide.decode("utf-16"), *array
    assert all(re.fullmatch("[a-z0-9-]+", text) for text in found)


def test_a_value_that_cannot_hold_a_marker_becomes_text(store):
    values = ipaddress.ip_address("203.0.113.77"), decimal.Decimal("203.01")
    store.run("r").save({"values": values})
    store.redact("203.0.113.77")
    store.redact("203.01")
    assert [type(value) for value in store.run("r").restore()["values"]] == [str, str]


def test_bytes_that_only_look_like_the_text_stay(store):
    """The length of the string is the code of "0", and 109 is that of "m"."""
    state = {"values": ["123456".ljust(48, "."), "example.co", 109]}
    store.run("r").save(state)
    assert store.redact("0123456").runs == store.redact("example.com").runs == []
    assert store.run("r").restore() == state


def test_two_people_get_two_markers(store):
    store.run("r").save({"owes": {ANN: 1, BOB: 2}})
    store.redact(ANN)
    store.redact(BOB)
    assert list(store.run("r").restore()["owes"].values()) == [1, 2]


def test_names_in_code_stay_and_are_reported(store):
    store.run("r").save({"who": Customer("x"), "team": Team.SUPPORT})
    for text, path in (("customer_email", "who"), ("support@example.com", "team")):
        [finding] = store.redact(text).unreached
        assert (finding.run, finding.where, finding.path) == ("r", "step 0", path)
    assert store.run("r").restore() == {"who": Customer("x"), "team": Team.SUPPORT}


def test_sealed_values_need_the_key_and_stay_sealed(path):
    def state(who):
        return {"mail": [f"to {who}"] * 300, "token": Secret(who), "clear": who}

    options = {"contract": Contract(encrypt=["mail", "__label__"]), "key": KEY}
    with casstore.open(path, **options) as store:
        store.run("r").save(state(ANN))
    for key in (None, OTHER_KEY):
        with casstore.open(path, key=key) as store:
            report = store.redact(ANN, dry_run=True)
            assert [found.path for found in report.unreached] == ["mail", "token"]
            assert "with its key" in report.unreached[0].problem
    with casstore.open(path, key=KEY) as store:
        erase(store, path)
        restored = store.run("r").restore()
        assert restored == state(restored["clear"])
        assert sealed_paths(store) == ["mail", "token"]


def test_a_dry_run_counts_and_changes_nothing(store, path):
    store.run("r").save({"to": ANN}, label=ANN)
    before = stored_bytes(path)
    planned = store.redact(ANN, dry_run=True)
    assert stored_bytes(path) == before
    assert planned == dataclasses.replace(store.redact(ANN), dry_run=True)
    assert store.redact(ANN).runs == []


def test_a_deleted_run_is_erased_too(store, path):
    store.run("r").save({"to": ANN.encode() + random.Random(0).randbytes(999)})
    store.delete("r")
    assert ANN.encode() in stored_bytes(path)[0]
    store.redact(ANN)
    assert ANN.encode() not in stored_bytes(path)[0]


@pytest.mark.parametrize(
    "text", ["", "Ann", "   a    ", "redact", "xxxxxxxx", b"bytes!", "a" * 10**6]
)
def test_a_text_that_would_ruin_the_store_is_refused(store, text):
    with pytest.raises(casstore.InvalidInput, match="text"):
        store.redact(text)


TEXTS = st.lists(st.sampled_from([ANN, ANN[:9], ANN[9:], "é", "x" * 300]), max_size=4).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers() | TEXTS.map(str.encode),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(TEXTS, inner),
    max_leaves=12,
)


def replaced(value, marker):
    if type(value) is dict:
        return {replaced(key, marker): replaced(item, marker) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(replaced(item, marker) for item in value)
    if type(value) is bytes:
        return value.replace(ANN.encode(), marker.encode())
    return value.replace(ANN, marker) if type(value) is str else value


@settings(max_examples=40)
@given(st.lists(st.dictionaries(TEXTS, VALUES, max_size=3), max_size=4), st.booleans())
def test_every_step_is_as_if_it_had_been_saved_with_the_marker(tmp_path_factory, states, seals):
    options = {"contract": Contract(encrypt=["*"]), "key": KEY} if seals else {}
    with casstore.open(tmp_path_factory.mktemp("store"), **options) as store:
        run = store.run("r")
        for state in [*states, {"marker": ANN}]:
            run.save(state)
        store.redact(ANN)
        marker = run.restore()["marker"]
        assert [run.restore(n) for n in range(len(states))] == replaced(states, marker)
        assert marker != ANN
        assert store.verify().ok


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("Zoë Müller", r"Zo\u00EB M\u00FCller"),
        ("key/with/slashes", r"key\/with\/slashes"),
        ("Smith & Sons", r"Smith \u0026 Sons"),
        ('🙂 "a\\b"\n', json.dumps('🙂 "a\\b"\n')[1:-1]),
        ('Émile "a/b"', json.dumps(json.dumps('Émile "a/b"')[1:-1])[1:-1]),
        ("ann+x@example.com", "ann%2bx@example.com"),
        ("50% of Zoë", "50%25+of+Zo%C3%AB"),
    ],
)
def test_an_encoder_may_escape_any_of_its_characters(store, text, spelled):
    store.run("r").save({"text": f"<{spelled}>", "bytes": f"<{spelled}>".encode()})
    store.redact(text)
    state = store.run("r").restore()
    assert re.fullmatch("<[a-z0-9-]+>", state["text"])
    assert state["bytes"].decode() == state["text"][:-1].ljust(len(spelled) + 1, "x") + ">"


def test_a_deleted_runs_name_leaves_the_effects_of_its_fork(any_store, location):
    with any_store.record(f"ticket-{ANN}") as run:
        casstore.effect(id=lambda: "invoice", name="pay")(lambda: None)()
        run.save({})
    any_store.run(f"ticket-{ANN}").fork("ticket-17")
    any_store.delete(f"ticket-{ANN}")
    assert erase(any_store, location).runs == ["ticket-17"]
