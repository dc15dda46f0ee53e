import collections
import copy
import datetime
import pickle
import threading
import traceback
import types
from fnmatch import fnmatchcase

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import casstore
from casstore import Contract
from casstore._secrets.enforcing import Enforcer, check_seals
from casstore._secrets.keys import key_provider
from casstore._secrets.sealing import Sealer
from casstore._values.decode import decode
from casstore._values.tree import read_tree
from tests.support.internals import decoded_bytes
from tests.values.same import assert_same
from tests.values.samples import SAMPLES, Message, Numbers, Open, Plain, Point, Role, Slim

from .stored import KEY, sealed_paths

CANARY = "canary-7f3a"


@pytest.fixture
def under(path):
    """Opens the store with a contract, and gives its run."""
    stores = []

    def open_run(**rules):
        stores.append(casstore.open(path, contract=Contract(**rules), key=KEY))
        return stores[-1].run("r")

    yield open_run
    for store in stores:
        store.close()


NESTED = {"a": {"k": 1, "b": [{"k": 2}, {"j": 3}], "k.j": 4}, "k": {"k": 5}, "ok": {7: 6}}


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("a", ["a"]),
        ("a.k", ["a.k"]),
        ("*.k", ["a.k", "k.k"]),
        ("a.b.1", ["a.b.1"]),
        ("a.b.*.k", ["a.b.0.k"]),
        ("**.k", ["a.k", "a.b.0.k", "k"]),
        ("a.**.j", ["a.b.1.j"]),
        ("**", ["a", "k", "ok"]),
        ("**.7", ["ok.7"]),
        ("*k", ["k", "ok"]),
        (r"a.k\.j", ["a.k.j"]),
        ("A", []),
        ("a.k.deeper", []),
    ],
)
def test_what_a_pattern_matches(under, store, pattern, matched):
    run = under(encrypt=[pattern])
    run.save(NESTED)
    assert sealed_paths(store) == matched
    assert_same(run.restore(), NESTED)


def test_drop_wins_over_encrypt_and_encrypt_over_allow(under, store):
    run = under(allow=["a", "b"], encrypt=["a.x", "b", "c"], drop=["b.y", "c", "d"])
    run.save({"a": {"x": 1, "y": 2}, "b": {"x": 3, "y": 4}, "c": 5, "d": 6})
    assert sealed_paths(store) == ["a.x", "b"]
    assert run.restore() == {"a": {"x": 1, "y": 2}, "b": {"x": 3}}


@casstore.register
class Client:
    def __init__(self, name):
        self.name = name

    def __eq__(self, other):
        return vars(self) == vars(other)


def with_private(value):
    model = Open()
    model._hidden = value
    return model


HOLDERS = {
    "x.1": lambda value: [0, value],
    "x.0": lambda value: (value,),
    "x.0.0": lambda value: collections.deque([collections.UserList([value])]),
    "x.*": lambda value: frozenset({value}),
    "x.5": lambda value: {5: value},
    "x.user": lambda value: {Role.USER: value},
    "x.bytes": lambda value: {b"bytes": value, "\ud800": 0},
    "x.a.b": lambda value: collections.OrderedDict(a=collections.defaultdict(list, b=value)),
    "x.c.d": lambda value: collections.ChainMap({}, {"c": collections.UserDict(d=value)}),
    "x.e": lambda value: types.SimpleNamespace(e=value),
    "x.2": lambda value: np.array([[None, 1], [value, 2]], object),
    "x.y": lambda value: Point(0, value),
    "x.name.value": lambda value: Plain(Slim(value)),
    "x.name": Client,
    "x.text": lambda value: Message(text=value),
    "x.extra": lambda value: Open(extra=value),
    "x._hidden": with_private,
    "x.root.0": lambda value: Numbers.model_construct([value]),
}


@pytest.mark.parametrize("anywhere", [False, True])
@pytest.mark.parametrize("action", ["encrypt", "drop"])
def test_rules_reach_into_every_container_and_change_none(tmp_path, action, anywhere):
    for number, (pattern, holder) in enumerate(HOLDERS.items()):
        if anywhere and "*" not in pattern:
            pattern = "**" + pattern[1:]
        contract, state = Contract(**{action: [pattern]}), {"x": holder(CANARY)}
        before = copy.deepcopy(state)
        with casstore.open(tmp_path / str(number), contract=contract, key=KEY) as store:
            store.run("r").save(state)
            assert CANARY.encode() not in decoded_bytes(store), pattern
            restored = store.run("r").restore()
        assert_same(state, before)
        assert type(restored["x"]) is type(state["x"])
        if action == "encrypt":
            assert_same(restored, state)


@pytest.mark.parametrize("pattern", ["*", "*.*", "*.*.*", "**.nothing*"])
def test_sealing_at_any_level_keeps_every_value_exact(under, pattern):
    run = under(encrypt=[pattern])
    run.save(SAMPLES)
    assert_same(run.restore(), SAMPLES)


def test_a_dropped_field_need_not_be_storable_and_takes_its_default(under):
    run, lock = under(drop=["**.items", "**.text", "**.y"]), threading.Lock()
    run.save({"items": lock, "x": [Plain(1, lock), Message(text=lock), Point(1, lock)]})
    restored = run.restore()
    assert list(restored) == ["x"]
    assert (restored["x"][0], restored["x"][1].text, restored["x"][2]) == (Plain(1), "", Point(1))


@pytest.mark.parametrize(
    ("state", "where"),
    [
        ({"other": CANARY}, "other"),
        ({"other": {CANARY: {}}}, "other"),
        ({"other": None}, "other"),
        ({"results": CANARY}, "results"),
        ({"results": [{"total": 1, "note": [CANARY]}]}, "results.0.note"),
        ({"results": {"doc": Plain(CANARY)}}, "results.doc.name"),
        ({"results": {CANARY}}, "results.*"),
        ({"results": np.array([CANARY])}, "results"),
    ],
)
def test_a_violation_names_the_path_never_the_value_and_stores_nothing(under, store, state, where):
    run = under(allow=["messages", "results.*.total"])
    for write in (run.save, run.update):
        with pytest.raises(casstore.ContractViolation) as caught:
            write({"messages": ["fine"], **state})
        assert repr(where) in str(caught.value)
        assert CANARY not in "".join(traceback.format_exception(caught.value))
    assert list(store.runs()) == []


def test_an_allowlist_admits_the_containers_on_the_way(under):
    run = under(allow=["results.*.total"])
    for state in ({}, {"results": None}, {"results": []}, {"results": {"a": {"total": [1]}}}):
        run.save(state)
        assert run.restore() == state


def test_an_empty_allowlist_allows_nothing(under):
    with pytest.raises(casstore.ContractViolation):
        under(allow=[]).save({"a": 1})


@pytest.mark.parametrize("rules", [{"drop": ["**.k"]}, {"encrypt": ["x"]}, {"allow": ["**.k*"]}])
def test_a_cycle_is_refused_under_any_rule(under, rules):
    items = []
    items.append(items)
    with pytest.raises(casstore.Unserializable, match="cycle"):
        under(**rules).save({"x": items})


def test_a_run_remembers_its_contract(location):
    contract = Contract(encrypt=["b", "a"])
    with casstore.open(location, contract=contract, key=KEY) as store:
        store.run("r").save({"a": CANARY})
        store.run("r").fork("fork")
    for other in (None, Contract(), Contract(encrypt=["b"])):
        with casstore.open(location, contract=other, key=KEY) as store:
            for write in (store.run("r").save, store.run("r").update, store.run("fork").save):
                with pytest.raises(casstore.ContractViolation, match="written under"):
                    write({"a": CANARY})
            assert store.run("r").restore() == {"a": CANARY}
    with casstore.open(location, contract=Contract(encrypt=["a", "b", "a"]), key=KEY) as store:
        assert store.run("r").save({"a": CANARY}).step == 1
        assert CANARY.encode() not in decoded_bytes(store)


BASE = {"allow": ["a", "b"], "encrypt": ["c"], "drop": ["a.x"]}


@pytest.mark.parametrize(
    "change",
    [{"drop": ["a.x", "b.y"]}, {"drop": ["a"]}, {"allow": ["a.n"]}, {"encrypt": ["b.y", "c"]}],
)
def test_a_stricter_contract_applies_to_new_steps(under, change):
    under(**BASE).save({"a": {"n": 1}})
    stricter = under(**BASE | change)
    with pytest.raises(casstore.ContractViolation, match="whole state"):
        stricter.update({"c": 1})
    assert stricter.save({"c": 2}).step == 1
    assert [stricter.restore(step) for step in (0, 1)] == [{"a": {"n": 1}}, {"c": 2}]
    with pytest.raises(casstore.ContractViolation, match="loosens"):
        under(**BASE).save({"c": 3})


@pytest.mark.parametrize(
    "change",
    [
        {"drop": []},
        {"drop": ["a.x.y"]},
        {"drop": ["a.xy"]},
        {"encrypt": [], "allow": ["a", "b", "c"]},
        {"encrypt": ["c", "d"]},
        {"allow": None},
        {"allow": ["a", "bb"]},
    ],
)
def test_a_looser_contract_is_refused(under, change):
    under(**BASE).save({"b": 1})
    with pytest.raises(casstore.ContractViolation, match="loosens"):
        under(**BASE | change).save({})


def test_an_older_run_takes_a_contract_with_a_whole_save(store, under):
    store.run("r").save({"a": "clear", "n": 0})
    run = under(encrypt=["a"])
    with pytest.raises(casstore.ContractViolation, match="whole state"):
        run.update({"n": 1})
    run.save({"a": CANARY})
    with pytest.raises(casstore.ContractViolation):
        store.run("r").save({"a": CANARY})  # though this writer knew the run without one
    assert store.run("r").restore(0)["a"] == "clear"


def test_a_contract_loads_from_toml(tmp_path):
    file = tmp_path / "contract.toml"
    file.write_bytes(b'\xef\xbb\xbfallow = ["a"]\r\nencrypt = ["b.*"]\r\ndrop = ["**.c"]\r\n')
    assert Contract.from_toml(file) == Contract(["a"], ["b.*"], ["**.c"]) != Contract(["a"])


@pytest.mark.parametrize(
    "content",
    [None, b"", b"encrpyt = ['a']", b"drop = 'a'", b"drop = [1]", b"[drop]\na = 1", b"=", b"\xff"],
)
def test_a_bad_contract_file_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(casstore.InvalidInput, match=r"bad\.toml"):
        Contract.from_toml(tmp_path / "bad.toml")


@pytest.mark.parametrize("patterns", ["a", [""], ["a..b"], ["a[0]"], ["a. b"], [None], 1])
def test_a_pattern_that_could_only_be_a_mistake_is_refused(patterns):
    with pytest.raises(casstore.InvalidInput):
        Contract(drop=patterns)


@pytest.mark.parametrize(
    ("glob", "key"),
    [
        ("*_token", "access_token"),
        ("*_token", b"\xff_token"),
        ("*_token", "\ud800_token"),
        ("a*b*longest", "a-b-longest"),
        (r"\**\.", "*x."),
        ("-*", -5),
        ("1*", 100),
        ("\ufffd*", b"\xff"),
    ],
)
def test_a_wildcard_finds_its_key_however_that_is_encoded(under, glob, key):
    run = under(drop=[f"top.0.**.{glob}"])
    run.save({"top": [[{key: 1}]]})
    assert run.restore() == {"top": [[{}]]}


def test_a_wildcard_does_not_walk_what_lacks_its_text(under, monkeypatch):
    visits, visit = [], Enforcer._visit
    monkeypatch.setattr(Enforcer, "_visit", lambda *args: visits.append(args[3]) or visit(*args))
    rows = [{"number": number} for number in range(1000)]
    run = under(drop=["**.*_token"])
    run.save({"world": {"rows": rows, "login": {"access_token": "t"}}})
    assert run.restore() == {"world": {"rows": rows, "login": {}}}
    assert len(visits) == 4


def matches(parts, path):
    if not parts:
        return not path
    if parts[0] == "**":
        return any(matches(parts[1:], path[skip:]) for skip in range(len(path) + 1))
    return bool(path) and fnmatchcase(str(path[0]), parts[0]) and matches(parts[1:], path[1:])


def modelled(value, path, drop, encrypt):
    """With no shortcuts: what stays, where each sealed part is `...`."""
    if any(matches(parts, path) for parts in encrypt):
        return ...
    if type(value) not in (dict, list):
        return value
    kept = {
        key: modelled(child, (*path, key), drop, encrypt)
        for key, child in (value.items() if type(value) is dict else enumerate(value))
        if not any(matches(parts, (*path, key)) for parts in drop)
    }
    return kept if type(value) is dict else list(kept.values())


_patterns = st.lists(
    st.lists(
        st.sampled_from(["a", "b", "0", "1", "*", "**", "a*", "*b", "-*", "*0"]),
        min_size=1,
        max_size=3,
    ),
    max_size=2,
)
_values = st.recursive(
    st.sampled_from(["a", 0]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b", "ab", "0", 0, -10]), inner)
    ),
    max_leaves=12,
)


@settings(max_examples=300)
@given(_values, _patterns, _patterns)
def test_enforcing_agrees_with_a_plain_model(value, drop, encrypt):
    contract = Contract(encrypt=map(".".join, encrypt), drop=map(".".join, drop))
    sealer, cursor = Sealer(key_provider(KEY)), contract._root.step("a")
    encoded = Enforcer(sealer).encode(value, cursor, ("a",))
    if any(matches(parts, ["a"]) for parts in drop):
        assert encoded is None
        return
    check_seals(read_tree(encoded), cursor, ("a",), contract.encrypt)
    assert decode(encoded, sealer.unseal) == modelled(value, ("a",), drop, [])
    masked = repr(decode(encoded, lambda _: b"\xa8Ellipsis")).replace("'Ellipsis'", "Ellipsis")
    assert masked == repr(modelled(value, ("a",), drop, encrypt))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))])
def test_a_copy_of_a_contract_hides_as_much(duplicate, path):
    """A worker process gets its contract by pickle."""
    day = datetime.date(2020, 1, 1)
    contract = duplicate(Contract(drop=["days.*.token"], encrypt=["tags.*"]))
    with casstore.open(path, contract=contract, key=KEY) as store:
        store.run("r").save({"days": {day: {"token": CANARY}}, "tags": {CANARY}})
        assert CANARY.encode() not in decoded_bytes(store)
        assert store.run("r").restore() == {"days": {day: {}}, "tags": {CANARY}}
