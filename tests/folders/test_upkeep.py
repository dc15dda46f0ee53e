"""gc, verify, copy and export cover a folder's files."""

import itertools
import random

import pytest

import casstore
from tests.compatibility.test_features import outcome
from tests.compatibility.test_features import release as release
from tests.maintenance.test_verify import flip_inside
from tests.support.internals import everything_in, set_limits
from tests.support.spying import Interrupted

from .trees import Link, Program, make, read, settle

SOURCE = random.Random(0)
EARLY, LATE, LARGE = (SOURCE.randbytes(size) for size in (20_000, 20_000, 400_000))


@pytest.mark.parametrize("segment_records", [2, 96])
@pytest.mark.parametrize("first", [0, 1])
def test_gc_erases_a_deleted_file(store, path, work, files_of, monkeypatch, segment_records, first):
    set_limits(monkeypatch, segment_records=segment_records)
    run = store.run("r")
    make(work, {"kept": LATE})
    for step in range(6):
        if step == first:
            make(work, {"leaked-name": EARLY})
        if step == 4:
            (work.path / "leaked-name").unlink()
        run.save({"work": work, "step": step})
    assert EARLY[:50] in everything_in(path)
    store.gc(keep_last=2, keep_every=100 if first else None)
    stored = everything_in(path)
    assert EARLY[:50] not in stored and b"leaked-name" not in stored
    assert files_of(run, 4) == {"kept": LATE} and store.verify().ok


def test_gc_with_no_policy_keeps_every_file(any_store, work, files_of):
    run, trees = any_store.run("r"), [{"a": EARLY}, {"a": LATE}, {"a": LARGE}]
    for tree in trees:
        run.save({"work": casstore.Folder(make(work, tree))})
    assert any_store.gc().swept_chunks == 0
    assert [files_of(run, step) for step in range(3)] == trees


def test_a_save_after_gc_has_taken_what_it_remembers(any_store, work, files_of):
    make(work, {"a": EARLY, "b": LARGE})
    settle()
    any_store.run("old").save({"work": work})
    any_store.delete("old")
    assert any_store.gc().swept_chunks > 2
    any_store.run("new").save({"work": work})
    assert files_of(any_store.run("new")) == read(work)


@pytest.mark.parametrize("send_bytes", [100_000, 8 << 20])
def test_gc_at_each_moment_of_a_save(any_store, location, work, files_of, monkeypatch, send_bytes):
    set_limits(monkeypatch, send_bytes=send_bytes)
    backend = Interrupted(location, lambda: any_store.gc(keep_last=1), at=-1)
    with casstore.open(backend) as store:
        for at in itertools.count(1):
            backend.interrupt_at(-1)
            for content in (EARLY, b"so that gc takes the earlier content"):
                store.run("r").save({"work": casstore.Folder(make(work, {"back": content}))})
            make(work, {"back": EARLY, "new": random.Random(at).randbytes(300_000)})
            backend.interrupt_at(at)
            store.run("r").save({"work": work})
            assert files_of(any_store.run("r")) == read(work)
            if backend.calls < at:
                break
    assert at > (3 if send_bytes < 300_000 else 1) and any_store.verify().ok


def test_gc_before_every_call_of_a_save(any_store, location, work, files_of, monkeypatch):
    set_limits(monkeypatch, send_bytes=200_000)
    with casstore.open(Interrupted(location, any_store.gc)) as store:
        store.run("r").save({"work": casstore.Folder(make(work, {"large": LARGE}))})
    assert files_of(any_store.run("r")) == {"large": LARGE}


def test_verify_names_the_steps_of_a_damaged_file(store, path, work, files_of):
    run = store.run("hurt")
    for content in (LATE, EARLY, None, LATE):
        run.update({"work": casstore.Folder(make(work, {"a": content}))} if content else {"n": 1})
    store.run("whole").save({"work": work})
    flip_inside(path, EARLY[100:140])
    assert [(damage.run, damage.steps) for damage in store.verify().damage] == [("hurt", [1, 2])]
    with pytest.raises(casstore.Corrupt, match=r"/a'.*verify"):
        files_of(run, 2)
    assert files_of(run, 3) == {"a": LATE}


def test_copy_and_export(any_store, new_location, work, files_of, tmp_path, monkeypatch):
    set_limits(monkeypatch, segment_records=3)
    run, trees = any_store.run("r"), []
    make(work, {"large": LARGE, "run": Program(b"1"), "link": Link("run"), "empty": None})
    run.save({"no folder": "yet"})
    with casstore.open(new_location()) as copy, casstore.open(new_location()) as imported:
        any_store.copy(copy)
        for number in range(3):
            for step in range(2):
                run.save({"work": casstore.Folder(make(work, {"n": b"%d %d" % (number, step)}))})
                trees.append(read(work))
            sent = any_store.copy(copy).sent_bytes
            assert sent < 20_000 if number else sent > len(LARGE)
        assert any_store.copy(copy).unchanged == ["r"]
        any_store.export_file(tmp_path / "export")
        imported.import_file(tmp_path / "export")
        for store in (copy, imported):
            store.gc()
            assert [files_of(store.run("r"), step) for step in range(1, 7)] == trees
            assert store.verify().ok


def test_the_last_release_refuses_the_store_unharmed(release, any_store, location, work, files_of):
    any_store.run("r").save({"work": casstore.Folder(make(work, {"a": EARLY}))})
    assert "upgrade casstore" in outcome(release, location, "store.gc()")
    assert files_of(any_store.run("r")) == {"a": EARLY}
