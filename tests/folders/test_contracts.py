"""No byte or name of a dropped or encrypted file is ever stored in clear."""

import random
import stat

import pytest

import casstore
from casstore import Contract
from casstore.testing import assert_contract
from tests.support.internals import everything_in, set_limits

from .trees import KEY, OTHER_KEY, Link, Program, checked_out, make, read, rescued

LARGE = random.Random(0).randbytes(600_000)
CONTRACT = Contract(drop=["work.private", r"**.\.env"], encrypt=["**.pem", "work.vault"])
CLEAR = {"src/main.py": b"print()", "private.txt": b"notes", "pem.txt": b"not a key"}
SEALED = {
    "src/SECRET-name.pem": b"SECRET key",
    "vault/SECRET-dir/run": Program(LARGE + b"SECRET tail"),
    "vault/link": Link("SECRET target"),
    "vault/empty": b"",
}
DROPPED = {"private/SECRET-name": b"SECRET dropped", "src/.env": b"SECRET=1"}


def assert_hidden(path):
    stored = everything_in(path)
    assert b"SECRET" not in stored and LARGE[:50] not in stored


@pytest.fixture
def keys(tmp_path):
    return casstore.Keyring.create(tmp_path / "keys")


@pytest.fixture
def guarded(path, keys):
    with casstore.open(path, contract=CONTRACT, key=keys) as store:
        yield store


def test_files_are_dropped_and_sealed(location, work, files_of, tmp_path):
    make(work, CLEAR | SEALED | DROPPED)
    with casstore.open(location, contract=CONTRACT, key=KEY) as store:
        for _ in range(2):
            store.run("r").save({"work": work})
        assert_contract(store, CONTRACT, canaries=["SECRET", LARGE[:50]])
    with casstore.open(location) as keyless, casstore.open(tmp_path / "copy") as copy:
        keyless.gc(keep_last=1)
        assert keyless.verify().ok
        keyless.copy(copy)
        with pytest.raises(casstore.MissingKey):
            files_of(keyless.run("r"))
    assert_hidden(tmp_path / "copy")
    with casstore.open(tmp_path / "copy", key=KEY) as copy:
        assert files_of(copy.run("r")) == CLEAR | SEALED
        assert copy.run("r").restore()["work"].checkout().written == []
    assert read(work) == CLEAR | SEALED | DROPPED


def test_a_sealed_file_is_for_its_owner_alone(guarded, work):
    make(work, {"new.pem": b"1", "old.pem": b"2"})
    guarded.run("r").save({"work": work})
    (make(work, {"old.pem": b"3"}) / "new.pem").unlink()
    guarded.run("r").restore()["work"].checkout()
    assert {stat.S_IMODE(file.stat().st_mode) for file in work.path.iterdir()} == {0o600}


def test_diff_masks_sealed_files(guarded, work):
    run = guarded.run("r")
    for content in (b"one", b"two"):
        run.save({"work": casstore.Folder(make(work, {"a.pem": content}))})
    assert [(c.path, c.old, c.new) for c in run.diff(0, 1)] == [
        ("work.<sealed>", *["<sealed>"] * 2)
    ]
    assert [(c.path, c.old, c.new) for c in run.diff(0, 1, reveal=True)] == [
        ("work.a.pem", "one", "two")
    ]


@pytest.mark.parametrize("name", ["src.bak", "notes.txt.old", "other"])
def test_an_allowlist(path, work, files_of, name):
    with casstore.open(path, contract=Contract(allow=["work.src", "work.notes.txt"])) as store:
        tree = {"src/a.py": b"1", "notes.txt": b"2"}
        store.run("r").save({"work": casstore.Folder(make(work, tree))})
        with pytest.raises(casstore.ContractViolation, match=name):
            store.run("r").save({"work": casstore.Folder(make(work, {name: b"SECRET"}))})
        assert files_of(store.run("r")) == tree
        assert_hidden(path)


@pytest.mark.parametrize(
    "options", [{}, {"contract": Contract(drop=["other"])}, {"contract": CONTRACT}]
)
def test_a_refused_save_leaves_nothing(guarded, path, work, monkeypatch, options):
    set_limits(monkeypatch, send_bytes=1)
    guarded.run("r").save({"work": work})
    make(work, SEALED | DROPPED)
    refusals = casstore.ContractViolation, casstore.MissingKey
    with casstore.open(path, **options) as careless, pytest.raises(refusals):
        careless.run("r").save({"work": work})
    assert_hidden(path)


def test_a_secret_cannot_hold_a_folder(guarded, path, work):
    with pytest.raises(casstore.Unserializable, match="only a contract"):
        guarded.run("r").save({"s": casstore.Secret([casstore.Folder(make(work, DROPPED))])})
    assert_hidden(path)


@pytest.mark.parametrize("contract", [CONTRACT, None])
@pytest.mark.parametrize("is_older", [False, True])
def test_a_rescue_keeps_to_the_contract(guarded, path, keys, work, tmp_path, contract, is_older):
    make(work, CLEAR)
    with casstore.open(path, key=keys, contract=None if is_older else CONTRACT) as store:
        store.run("r").save({"work": work})
    make(work, SEALED | DROPPED)
    guarded.run("r").save({"work": work})
    make(work, {"vault/new": b"SECRET edit"})
    with casstore.open(path, key=keys, contract=contract) as store:
        report = store.run("r").restore(0)["work"].checkout()
    assert read(work) == CLEAR | DROPPED
    assert rescued(path, report.rescue, tmp_path) == CLEAR | SEALED | {"vault/new": b"SECRET edit"}
    assert_hidden(path)
    assert_contract(guarded, canaries=["SECRET"])


def test_a_file_that_is_dropped_by_now_is_not_checked_out(store, path, work):
    store.run("r").save({"work": casstore.Folder(make(work, {".env": b"old", "a": b"1"}))})
    make(work, {".env": b"SECRET", "a": b"2"})
    with casstore.open(path, contract=Contract(drop=["**.env"])) as strict:
        assert strict.run("r").restore()["work"].checkout().written == ["a"]
    assert read(work)[".env"] == b"SECRET"
    assert_hidden(path)


def test_under_an_encrypted_parent(path, keys, tmp_path):
    contract = Contract(encrypt=["agent"], drop=["**.private"])
    tree = {"SECRET-name": b"SECRET", "large": LARGE}
    work = casstore.Folder(make(tmp_path / "SECRET-path", tree | {"private": b"SECRET dropped"}))
    with casstore.open(path, contract=contract, key=keys) as store:
        store.run("r").save({"agent": {"SECRET-key": work}})
        make(work, {"new": b"SECRET edit"})
        report = store.run("r").restore()["agent"]["SECRET-key"].checkout()
        assert read(work) == tree | {"private": b"SECRET dropped"}
        assert_contract(store, contract, canaries=["SECRET"])
    assert_hidden(path)
    with casstore.open(path) as keyless:
        keyless.gc()
    assert rescued(path, report.rescue, tmp_path) == tree | {"new": b"SECRET edit"}


@pytest.mark.parametrize("rule", ["history", "history.*"])
def test_in_a_sealed_list_that_grows(path, work, tmp_path, monkeypatch, rule):
    set_limits(monkeypatch, segment_records=2)
    trees = [{"a": b"first"}, {"a": b"SECRET"}, {"a": b"third"}]
    for tree in trees:
        with casstore.open(path, contract=Contract(encrypt=[rule]), key=KEY) as store:
            store.run("r").update(append={"history": [casstore.Folder(make(work, tree))]})
    with casstore.open(path) as keyless:
        keyless.gc(keep_last=1)
    assert_hidden(path)
    with casstore.open(path, key=KEY) as store:
        assert [checked_out(f, tmp_path) for f in store.run("r").restore()["history"]] == trees


def test_it_cannot_be_appended_where_a_rule_names_an_index(path, work):
    with casstore.open(path, contract=Contract(encrypt=["history.1"]), key=KEY) as store:
        with pytest.raises(casstore.ContractViolation, match="save the whole list"):
            store.run("r").update(append={"history": [work]})
        store.run("r").save({"history": [None, casstore.Folder(make(work, SEALED))]})
        assert store.run("r").restore()["history"][1].checkout().written == []
    assert_hidden(path)


def test_audit_finds_what_a_contract_would_hide(store, work):
    straddling = bytes(256 * 1024 - 3) + b"CANARY" + bytes(1000)
    make(work, {"a.pem": b"1", "private/b": b"2", "large": straddling, "NAME": b"3"})
    store.run("r").save({"work": work})
    with pytest.raises(AssertionError) as failure:
        assert_contract(store, CONTRACT, canaries=["CANARY", "NAME"])
    for finding in (
        "'work.a.pem' in clear",
        "'work.private/b' stored, though",
        "'work.large' holds canary 1",
        "'work' holds canary 2",
    ):
        assert finding in str(failure.value)


def test_a_reader_refuses_a_clear_file_that_its_contract_encrypts(store, guarded, work):
    store.run("r").save({"work": casstore.Folder(make(work, {"d/a.pem": b"1"}))})
    with pytest.raises(casstore.ContractViolation, match=r"d/a\.pem"):
        guarded.run("r").restore()


def test_a_copy_under_a_new_contract_and_then_a_new_key(any_store, work, files_of, tmp_path):
    any_store.run("r").save({"work": casstore.Folder(make(work, CLEAR))})
    any_store.run("r").save({"work": casstore.Folder(make(work, SEALED | DROPPED))})
    make(work, {"private/more": b"SECRET, and only in the rescue run"})
    any_store.run("r").restore(0)["work"].checkout()
    source = any_store
    for name, options in [("a", {"contract": CONTRACT, "key": KEY}), ("b", {"key": OTHER_KEY})]:
        target = casstore.open(tmp_path / name, **options)
        source.copy(target, reseal=True)
        source.close()
        source = target
        target.gc()
        assert_hidden(tmp_path / name)
        assert_contract(target, canaries=["SECRET"])
        assert [files_of(target.run("r"), step) for step in (0, 1)] == [CLEAR, CLEAR | SEALED]
        assert checked_out(target.run("r.rescued").restore()["files"], tmp_path) == CLEAR | SEALED
    source.close()
    with (
        casstore.open(tmp_path / "b") as keyless,
        casstore.open(tmp_path / "c", key=KEY) as target,
        pytest.raises(casstore.MissingKey),
    ):
        keyless.copy(target, reseal=True)


def test_after_a_rotation_files_are_sealed_under_the_new_key(guarded, path, keys, work, files_of):
    guarded.run("r").save({"work": casstore.Folder(make(work, SEALED))})
    keys.rotate()
    guarded.run("r").save({"work": work})
    assert files_of(guarded.run("r"), 0) == SEALED
    with casstore.open(path, key=next(iter(keys.data_keys()))) as newest_only:
        assert files_of(newest_only.run("r"), 1) == SEALED
