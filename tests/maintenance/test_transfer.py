"""copy, export and import."""

import io
import os
import random
import tempfile

import pytest

import casstore
from casstore._format import archive
from casstore._format.heads import decode_head, encode_head
from casstore.testing import assert_contract
from tests.support.internals import everything_in, set_limits

KEY, NEW_KEY = bytes(32), bytes(range(32))
BLOB = random.Random(0).randbytes(200_000)


def grow(run, count):
    first = len(list(run.history())) and run.restore()["n"] + 1
    for n in range(first, first + count):
        run.save({"n": n, "blob": BLOB, "log": [f"line {i} " * 9 for i in range(n)]}, label=str(n))


def contents(store):
    return {
        run.name: [(s, store.run(run.name).restore(s.step)) for s in store.run(run.name).history()]
        for run in store.runs()
    }


@pytest.fixture
def target(tmp_path):
    with casstore.open(tmp_path / "target") as opened:
        yield opened


def test_copy_keeps_ids_and_sends_only_what_is_missing(store, any_store):
    grow(store.run("a"), 120)
    grow(store.run("b"), 3)
    first = store.copy(any_store, ["a"])
    assert first.runs == ["a"]
    assert first.sent_bytes > len(BLOB)
    second = store.copy(any_store)
    assert (second.runs, second.unchanged) == (["a", "b"], ["a"])
    grow(store.run("a"), 5)
    third = store.copy(any_store)
    assert max(second.sent_bytes, third.sent_bytes) < 10_000
    assert contents(any_store) == contents(store)
    assert list(any_store.runs()) == list(store.runs())
    assert any_store.verify().ok


def test_a_backup_keeps_steps_that_the_source_has_dropped(store, target):
    grow(store.run("a"), 4)
    store.copy(target)
    grow(store.run("a"), 4)
    store.gc(keep_last=2)
    store.copy(target)
    assert [snapshot.step for snapshot in target.run("a").history()] == [0, 1, 2, 3, 6, 7]
    assert target.verify().ok


def test_a_run_that_went_on_in_the_copy_can_come_back(store, target):
    grow(store.run("a"), 2)
    store.copy(target)
    grow(target.run("a"), 2)
    assert store.copy(target).unchanged == ["a"]
    target.copy(store)
    assert contents(store) == contents(target)
    assert store.run("a").restore()["n"] == 3


@pytest.mark.parametrize("history", ["unrelated", "diverged", "diverged and thinned"])
def test_copy_never_overwrites_another_history(history, store, target):
    grow(store.run("a"), 2)
    if history != "unrelated":
        store.copy(target)
    target.run("a").save({"only": "here"})
    grow(store.run("a"), 4)
    if "thinned" in history:
        store.gc(keep_last=1)
    before = contents(target)
    with pytest.raises(casstore.AlreadyExists):
        store.copy(target)
    assert contents(target) == before


def test_copy_of_a_missing_run_copies_nothing(store, target):
    grow(store.run("a"), 1)
    with pytest.raises(casstore.NotFound, match="'typo'"):
        store.copy(target, ["a", "typo"])
    assert contents(target) == {}


def test_a_new_contract_scrubs_all_history(store, path, tmp_path):
    for step in range(3):
        state = {
            "step": step,
            "config": {"api_key": "sk-leaked-0123456789"},
            "email": "a@b.example",
        }
        store.run("a").save(state, label="kept")
    assert b"sk-leaked" in everything_in(path)
    contract = casstore.Contract(encrypt=["email"], drop=["**.api_key"])
    with casstore.open(tmp_path / "clean", contract=contract, key=KEY) as clean:
        store.copy(clean)
        assert_contract(clean, contract, canaries=["sk-leaked", "a@b.example"])
        assert clean.run("a").restore(1) == {"step": 1, "config": {}, "email": "a@b.example"}
        old, new = (list(side.run("a").history()) for side in (store, clean))
        assert [(s.step, s.time, s.label) for s in new] == [(s.step, s.time, s.label) for s in old]
        assert clean.verify().ok
        clean.run("a").save({})
    assert b"sk-leaked" not in everything_in(tmp_path / "clean")


def test_maintenance_needs_no_key_and_resealing_retires_one(path, tmp_path):
    state = {"email": "a@b.example", "token": casstore.Secret("t")}
    with casstore.open(path, contract=casstore.Contract(encrypt=["email"]), key=KEY) as store:
        store.run("a").save({})
        store.run("a").save(state, label=casstore.Secret("label"))
    with casstore.open(path) as keyless, casstore.open(tmp_path / "copy") as copy:
        keyless.gc(keep_last=1)
        assert keyless.verify().ok
        keyless.export_file(tmp_path / "file")
        with pytest.raises(casstore.MissingKey):
            keyless.copy(copy, reseal=True)
        keyless.copy(copy)
    with (
        casstore.open(tmp_path / "copy", key=KEY) as old,
        casstore.open(tmp_path / "new", key=NEW_KEY) as new,
    ):
        old.copy(new, reseal=True)
        assert new.run("a").restore() == state
        assert next(new.run("a").history()).label == casstore.Secret("label")
        assert assert_contract(new).sealed_paths == ["__label__", "email", "token"]


@pytest.fixture
def exported(store, tmp_path):
    for n in range(3):
        store.run("a").save({"n": n, "text": BLOB[:5000].hex() + "x" * n})
    store.run("a").fork("b", at=1)
    store.export_file(tmp_path / "backup.cas")
    return tmp_path / "backup.cas"


def test_export_and_import(exported, store, any_store):
    assert exported.stat().st_mode & 0o777 == 0o600
    assert any_store.import_file(exported).runs == ["a", "b"]
    assert contents(any_store) == contents(store)
    assert any_store.import_file(exported).unchanged == ["a", "b"]


def test_export_replaces_only_an_export(exported, store, path):
    assert store.export_file(exported, ["b"]).runs == ["b"]
    with pytest.raises(casstore.AlreadyExists):
        store.export_file(path / "data.mdb")
    with pytest.raises(casstore.StorageError, match="No such file"):
        store.export_file(path / "missing" / "file")


def test_import_is_all_or_nothing(exported, target):
    target.run("b").save({"mine": True})
    with pytest.raises(casstore.AlreadyExists, match="'b'"):
        target.import_file(exported)
    assert [run.name for run in target.runs()] == ["b"]


def test_any_truncation_or_flipped_bit_is_refused(exported, target):
    whole, source = exported.read_bytes(), random.Random(1)
    for _ in range(60):
        data, at = bytearray(whole), source.randrange(len(whole))
        if source.random() < 0.3:
            del data[at:]
        else:
            data[at] ^= 1 << source.randrange(8)
        exported.write_bytes(data)
        with pytest.raises((casstore.Corrupt, casstore.InvalidInput)):
            target.import_file(exported)
    assert target.stats().chunks == target.stats().runs == 0


def forged(items, source):
    """The same file with one thing changed, and every checksum around it made right again."""
    file = io.BytesIO()
    writer, chosen = archive.ArchiveWriter(file), source.choice(items)
    for item in items:
        if isinstance(item, archive.ChunkItem):
            if item is not chosen:
                writer.add_chunk(*item)
            continue
        key, head, rows = item.key, decode_head(item.key, item.head), list(item.rows)
        if item is chosen:
            field = source.choice([*head._fields, "key", "rows"])
            if field == "key":
                key = source.choice([b"!", b"", b"rother", b"e" * 33, b"m" * 20, b"r" * 600])
            elif field == "rows":
                del rows[source.randrange(len(rows))]
            else:
                value = {
                    int: source.choice([-1, 0, 7, 1 << 32, 1 << 63]),
                    bytes: source.choice([b"", b"\x93\xc0", source.randbytes(16)]),
                    str: source.choice(["", "x", "running"]),
                    tuple: (b"ra",),
                }[type(getattr(head, field))]
                head = head._replace(**{field: value})
        writer.add_run(key, encode_head(key, head), rows)
    writer.finish()
    return file.getvalue()


def test_a_forged_file_is_refused_or_gives_the_right_states(exported, store, tmp_path):
    with exported.open("rb") as file:
        items = list(archive.read_archive(file))
    expected, source, refused = contents(store), random.Random(2), 0
    for number in range(80):
        exported.write_bytes(forged(items, source))
        with casstore.open(tmp_path / f"target-{number}") as target:
            try:
                target.import_file(exported)
            except casstore.Error:
                refused += 1
                assert contents(target) == {}
            else:
                assert contents(target) == expected
                target.run("a").save({"goes": "on"})
                assert target.verify().ok
    assert 20 < refused < 80


def test_export_refuses_a_pipe_without_waiting_for_it(store, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(casstore.AlreadyExists):
        store.export_file(tmp_path / "pipe")


def test_copy_does_not_splice_a_run_that_was_rolled_back_and_thinned(store, target):
    grow(store.run("a"), 4)
    store.copy(target)
    store.run("a").fork("earlier", at=1)
    store.delete("a")
    grow(store.run("earlier").fork("a"), 3)
    store.gc(keep_last=1)
    before = contents(target)
    with pytest.raises(casstore.AlreadyExists):
        store.copy(target, ["a"])
    assert contents(target) == before


@pytest.mark.parametrize("runs", ["a", 5, [5]])
def test_runs_must_be_a_list_of_names(runs, store, target):
    with pytest.raises(casstore.InvalidInput):
        store.copy(target, runs)


def test_a_temporary_directory_that_cannot_be_used_is_named(exported, store, target, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(exported.parent / "absent"))
    set_limits(monkeypatch, spool_memory_bytes=1)
    with pytest.raises(casstore.StorageError, match="TMPDIR"):
        store.copy(target)
    with pytest.raises(casstore.StorageError, match="TMPDIR"):
        target.import_file(exported)
    assert contents(target) == {}
