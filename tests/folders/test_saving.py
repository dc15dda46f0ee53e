"""What a save keeps, reads, stores and refuses."""

import asyncio
import os
import random
import re
from dataclasses import dataclass

import pytest

import casstore
from tests.support.crashing import in_child
from tests.support.fresh import python

from .trees import KEY, Link, Program, checked_out, make, opened_files, read, settle

NOBODY = 65534
NOISE = random.Random(0).randbytes(6 << 20)


@dataclass
class Box:
    inside: object


def test_every_kind_of_entry(any_store, work, files_of):
    tree = {
        "text": b"hello",
        "empty": b"",
        "bin/run": Program(b"#!/bin/sh"),
        "nothing/inside": None,
        "dangling": Link("/no/where"),
        "loop": Link("."),
        "\udcff\n\x1b[0m *\\": b"odd",
        "x" * 255: b"long",
        "/".join("d" * 200): b"deep",
        "large": NOISE[:5_000_000],
    }
    make(work, tree)
    any_store.run("r").save({"work": work})
    assert files_of(any_store.run("r")) == tree


def test_a_restore_touches_nothing_and_a_restored_folder_is_live(store, work, files_of):
    run = store.run("r")
    run.save({"work": casstore.Folder(make(work, {"a": b"1"}))})
    make(work, {"a": b"2"})
    state = run.restore()
    assert read(work) == {"a": b"2"} and os.fspath(state["work"]) == str(work.path)
    run.save(state)
    assert [files_of(run, step) for step in (0, 1)] == [{"a": b"1"}, {"a": b"2"}]


def test_async(store, work, tmp_path):
    async def main():
        saving = store.run("r").asave({"work": casstore.Folder(make(work, {"a": b"1"}))})
        make(work, {"a": b"2"})
        await saving
        return await (await store.run("r").arestore())["work"].acheckout(tmp_path / "out")

    assert asyncio.run(main()).written == ["a"]
    assert read(tmp_path / "out") == {"a": b"1"}


@pytest.mark.parametrize("encrypt", [[], ["work.b"], ["work"]])
def test_unchanged_files_are_not_read_again(path, work, files_of, monkeypatch, encrypt):
    def save():
        settle()
        with opened_files(monkeypatch, work) as opened:
            store.run("r").save({"work": work})
        return sorted(opened)

    options = {"contract": casstore.Contract(encrypt=encrypt), "key": KEY}
    make(work, {"a": b"1", "b": b"2", "d/c": b"3"})
    with casstore.open(path, **options) as store:
        assert (save(), save()) == (["a", "b", "d/c"], [])
        make(work, {"d/c": b"4"})
        assert save() == ["d/c"]
    with casstore.open(path, **options) as store:
        make(work, {"a": b"5"})
        assert save() == ["a"]
        assert files_of(store.run("r")) == read(work)


def test_a_new_interpreter_reads_no_unchanged_file(store, work, tmp_path):
    make(work, {"a": b"1", "b": b"2"})
    settle()
    store.run("r").save({"work": work})
    make(work, {"b": b"3"})
    code = """
        import os, sys, casstore
        opened = set()
        sys.addaudithook(lambda event, args: event == "open" and opened.add(str(args[0])))
        casstore.open("store").run("r").save({"work": casstore.Folder("work")})
        print([name for name in "ab" if any(f"work/{name}'" in path for path in opened)])
    """
    assert python(code, tmp_path) == "['b']\n"


@pytest.mark.parametrize("wait", [settle, lambda: None])
def test_an_edit_that_keeps_size_and_mtime_is_seen(store, work, files_of, wait):
    for number in range(10):
        make(work, {"a": b"%d" % number})
        os.utime(work.path / "a", ns=(10**18, 10**18))
        wait()
        store.run("r").save({"work": work})
    assert [files_of(store.run("r"), n) for n in range(10)] == [{"a": b"%d" % n} for n in range(10)]


def test_equal_content_is_stored_once_and_an_edit_stores_little(location, work, tmp_path, files_of):
    def cost(run, folder):
        with casstore.open(location) as store:
            before = store.stats().stored_bytes
            store.run(run).save({"work": folder})
            assert files_of(store.run(run)) == read(folder)
            return store.stats().stored_bytes - before

    tree = {"large": NOISE, "small": NOISE[100:30_000]}
    make(work, tree | {"twin": NOISE})
    assert cost("a", work) < len(NOISE) * 1.02
    (work.path / "large").rename(work.path / "moved")
    assert cost("a", work) < 20_000
    assert cost("b", casstore.Folder(make(tmp_path / "other", tree))) < 20_000
    make(work, {"moved": NOISE[:1_000_000] + b"inserted" + NOISE[1_000_000:]})
    assert cost("a", work) < 300_000


@pytest.mark.parametrize("encrypt", [[], ["work"]])
def test_a_large_file_streams(work, tmp_path, encrypt):
    with open(work.path / "large", "wb") as file:
        file.truncate(100 << 20)
    code = f"""
        import tracemalloc, casstore
        store = casstore.open("store", contract=casstore.Contract(encrypt={encrypt}), key={KEY})
        tracemalloc.start()
        store.run("r").save({{"work": casstore.Folder("work")}})
        store.run("r").restore()["work"].checkout("out")
        print(tracemalloc.get_traced_memory()[1])
    """
    assert int(python(code, tmp_path)) < 80 << 20
    assert (tmp_path / "out/large").stat().st_size == 100 << 20


def fail_to_read(open_place, name):
    if os.geteuid() == 0:
        os.setuid(NOBODY)
    work = casstore.Folder(make(open_place / "work", {"d/secret": b"1", "d/.gitignore": b""}))
    with casstore.open(open_place / "store") as store:
        run = store.run("r")
        run.save({"work": work})
        make(work, {"d/secret": b"2", "new": b"3"})
        before = read(work)
        (work.path / name).chmod(0)
        for attempt in (
            lambda: run.save({"work": work}),
            lambda: run.save({"nested": [Box(work)]}),
            run.restore()["work"].checkout,
        ):
            with pytest.raises(casstore.StorageError, match=f"work/{name}/?'.*denied"):
                attempt()
        (work.path / name).chmod(0o700 if name == "d" else 0o600)
        assert (read(work), run.latest().step) == (before, 0)
        run.save({"work": work})
        assert checked_out(run.restore()["work"], open_place) == before


@pytest.mark.parametrize("name", ["d/secret", "d", "d/.gitignore"])
def test_what_cannot_be_read_is_named(store, work, open_place, name):
    store.run("r").save({"work": work})  # loads the modules, which the child's user may not read
    in_child(fail_to_read, open_place, name)


def test_a_full_store_is_named_and_loses_nothing(small_disk, work, files_of):
    make(small_disk, {"ballast": bytes(600_000)})
    with casstore.open(small_disk / "store") as store:
        run = store.run("r")
        run.save({"work": casstore.Folder(make(work, {"a": b"1"}))})
        make(work, {"b": NOISE[:500_000]})
        settle()
        for attempt in (lambda: run.save({"work": work}), run.restore()["work"].checkout):
            with pytest.raises(casstore.StorageError, match=re.escape(str(small_disk))) as error:
                attempt()
            assert "full" in str(error.value)
        assert read(work) == {"a": b"1", "b": NOISE[:500_000]}
        assert files_of(run) == {"a": b"1"}
        (small_disk / "ballast").unlink()
        run.save({"work": work})
        assert files_of(run) == read(work) and store.verify().ok


def test_a_folder_past_a_limit_is_named(store, work, files_of, monkeypatch):
    run = store.run("r")
    run.save({"work": casstore.Folder(make(work, {"a": b"1"}))})
    with open(work.path / "sparse", "wb") as file:
        file.truncate(33 << 30)
    for attempt in (lambda: run.save({"work": work}), run.restore()["work"].checkout):
        with pytest.raises(casstore.InvalidInput, match=f"{work}.*32 GiB"):
            attempt()
    (work.path / "sparse").unlink()
    monkeypatch.setattr("casstore._folders.scanning.MAX_FOLDER_ENTRIES", 3)
    run.save({"work": casstore.Folder(make(work, {"d/b": b"2"}))})
    with pytest.raises(casstore.InvalidInput, match=f"{work}.*3 files"):
        run.save({"work": casstore.Folder(make(work, {"d/c": b"3"}))})
    assert files_of(run) == {"a": b"1", "d/b": b"2"}


def test_bad_input(store, work, tmp_path):
    for place in ("", None, b"bytes", "a\0b", "\ud800"):
        with pytest.raises(casstore.InvalidInput, match="path"):
            casstore.Folder(place)
    for ignore in (None, [1], b"bytes", ["\ud800"]):
        with pytest.raises(casstore.InvalidInput, match="ignore"):
            casstore.Folder(work, ignore=ignore)
    with pytest.raises(casstore.InvalidInput, match="restored"):
        work.checkout()
    with pytest.raises(casstore.NotFound, match="missing"):
        store.run("r").save({"work": [casstore.Folder(tmp_path / "missing")]})
    with pytest.raises(casstore.StorageError, match=r"work/file.*Not a directory"):
        store.run("r").save({"work": casstore.Folder(make(work, {"file": b""}) / "file")})
    with pytest.raises(casstore.Unserializable, match=r"both\.1"):
        store.run("r").save({"both": [work, object()]})
    assert store.run("r").latest() is None


def test_diff(store, work):
    run = store.run("r")
    same = {"same": b"1"}
    make(work, same | {"text": b"a\nb\n", "gone": b"x", "mode": b"m", "blob": b"\0", "swap": b"s"})
    run.save({"agent": Box(work)})
    for name in ("gone", "swap"):
        (work.path / name).unlink()
    changed = {"text": b"a\nc\n", "mode": Program(b"m"), "blob": b"\0\0", "swap": Link("text")}
    make(work, same | changed | {"d/new": b"\xff"})
    run.save({"agent": Box(work)})
    assert {c.path.removeprefix("agent.inside."): (c.old, c.new) for c in run.diff(0, 1)} == {
        "blob": ({"bytes": 1}, {"bytes": 2}),
        "d": (casstore.ABSENT, {"directory": True}),
        "d/new": (casstore.ABSENT, "\\xff"),
        "gone": ("x", casstore.ABSENT),
        "mode": ({"executable": False}, {"executable": True}),
        "swap": ("s", {"link": "text"}),
        "text": ("a\nb\n", "a\nc\n"),
    }
    make(work, same)
    settle()
    run.save({"agent": Box(work)})
    assert run.diff(1, 2) == []
