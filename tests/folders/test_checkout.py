"""A checkout destroys no only copy, stays inside its target, and can be run again."""

import itertools
import os
import random
import shutil
import stat

import ormsgpack
import pytest

import casstore
from casstore._format.chunks import chunk_id
from tests.maintenance.test_verify import flip_inside
from tests.support.crashing import die, start
from tests.support.internals import save_unchecked

from .trees import Link, Program, checked_out, make, read, rescued, settle

NOISE = random.Random(0).randbytes(700_000)


@pytest.fixture
def saved(store, tmp_path):
    """Saves a tree from a place of its own, and returns the restored folder."""
    numbers = itertools.count()

    def save(tree):
        folder = casstore.Folder(make(tmp_path / f"source-{next(numbers)}", tree))
        store.run("r").save({"work": folder})
        return store.run("r").restore()["work"]

    return save


def test_the_report_and_the_rescue(any_store, location, work, tmp_path, caplog):
    run = any_store.run("it's")
    make(work, {"same": b"1", "edited": b"2", "gone/a": b"3"})
    run.save({"work": work})
    shutil.rmtree(work.path / "gone")
    make(work, {"edited": b"by hand", "new/b": b"4", "copy": b"1", "link": Link("same")})
    before, folder = read(work), run.restore()["work"]

    planned = folder.checkout(dry_run=True)
    assert (read(work), planned.rescue, len(list(any_store.runs()))) == (before, None, 1)
    report = folder.checkout()
    assert read(work) == {"same": b"1", "edited": b"2", "gone/a": b"3"}
    assert report.written == planned.written == ["edited", "gone/", "gone/a"]
    assert report.removed == planned.removed == ["copy", "link", "new/", "new/b"]
    assert report.unsaved == planned.unsaved == ["edited", "link", "new/b"]
    assert report.rescue in caplog.text
    any_store.delete("it's")
    any_store.gc()
    assert rescued(location, report.rescue, tmp_path) == before


def test_what_any_step_holds_needs_no_rescue(saved, work):
    folders = [saved({"link": Link(str(n)), "large": NOISE[n:], "n": b"%d" % n}) for n in range(3)]
    assert [folder.checkout(work).unsaved for folder in folders * 2] == [[]] * 6


def test_a_file_made_of_known_chunks_is_still_unsaved(saved, work, path, tmp_path):
    folder = saved({"zeros": bytes(1 << 20)})
    report = folder.checkout(make(work, {"zeros": bytes(2 << 20)}))
    assert rescued(path, report.rescue, tmp_path) == {"zeros": bytes(2 << 20)}


def test_a_file_whose_stored_copy_is_damaged_is_unsaved(store, saved, work, path, tmp_path):
    tree = {"a": NOISE[:20_000], "b": b"sound"}
    make(work, tree)
    settle()
    store.run("r").save({"work": work})
    empty = saved({})
    flip_inside(path, NOISE[100:140])
    report = empty.checkout(work)
    assert report.unsaved == ["a"]
    assert rescued(path, report.rescue, tmp_path) == tree


def test_ignored_files_are_left_alone(saved, work):
    tree = {".gitignore": b"*.then", "out/listed": b"1", "a.now": b"2"}
    spared = {"b.then": b"3", "b.now": b"4", "out/other": b"5", "out/d/e": b"6", "d/c.now": b"7"}
    make(work, spared | {".gitignore": b"*.now\nout/", "a.now": b"mine", "out/listed": b"mine"})
    report = saved(tree).checkout(work)
    assert read(work) == tree | spared
    assert report.unsaved == [".gitignore", "a.now", "out/listed"]


@pytest.mark.parametrize("obstacle", ["a/.git/HEAD", "a/x.log"])
def test_nothing_changes_if_an_ignored_file_is_in_the_way(saved, work, obstacle):
    before = read(make(work, {obstacle: b"1", ".gitignore": b"*.log", "other": b"2"}))
    with pytest.raises(casstore.AlreadyExists, match="work/a'"):
        saved({"a": b"file"}).checkout(work)
    assert read(work) == before


def test_links_in_the_target_lead_nowhere(saved, work, tmp_path):
    outside = make(tmp_path / "outside", {"file": b"1", "d/file": b"2", "hard": b"3", "mode": b"4"})
    before = read(outside)
    make(work, {"file": Link(f"{outside}/file"), "d": Link(f"{outside}/d"), ".gitignore": b"d"})
    make(work, {"stale": Link(str(outside)), "dangling": Link(f"{outside}/new")})
    for name, source in [("hard", "hard"), ("twin", "hard"), ("mode", "mode")]:
        os.link(outside / source, work.path / name)
    tree = dict.fromkeys(["file", "d/file", "hard", "twin", "dangling"], b"new")
    tree["mode"] = Program(b"4")
    saved(tree).checkout(work)
    assert (read(work), read(outside)) == (tree, before)


def test_a_private_file_stays_private(saved, work):
    (make(work, {"a": b"1"}) / "a").chmod(0o600)
    saved({"a": Program(b"2")}).checkout(work)
    assert stat.S_IMODE((work.path / "a").stat().st_mode) == 0o700


def test_an_edit_during_the_checkout_is_not_overwritten(saved, work, monkeypatch):
    folder, rename = saved({"a": b"1", "b": b"2"}), os.rename
    saved({"b": b"3"}).checkout(work)
    monkeypatch.setattr(os, "rename", lambda *paths: (rename(*paths), make(work, {"b": b"late"})))
    with pytest.raises(casstore.StorageError, match="work/b' changed"):
        folder.checkout(work)
    assert read(work) == {"a": b"1", "b": b"late"}


def check_out_until(path, target, last):
    """Dies at its call number `last` that changes the disk."""
    calls = itertools.count()

    def dying(real):
        return lambda *args, **options: die() if next(calls) == last else real(*args, **options)

    folder = casstore.open(path).run("r").restore()["work"]
    for name in ("mkdir", "rmdir", "unlink", "rename", "symlink", "fchmod"):
        setattr(os, name, dying(getattr(os, name)))
    folder.checkout(target)


@pytest.mark.parametrize("patterns", [{}, {".gitignore": b"other"}])
def test_a_killed_checkout_can_be_run_again(store, saved, path, tmp_path, patterns):
    tree = {"a": NOISE, "d/b": Program(b"2"), "l": Link("a"), "swap": b"3", "x/y": b"4"} | patterns
    dirty = {"a": b"mine", "l": b"5", "swap/e": b"6", "x": Link("/"), ".gitignore": b"*.log"}
    dirty["z"] = b"7"
    folder, spared = saved(tree), {"kept.log": b"8"}
    for last in itertools.count():
        target = make(tmp_path / f"target-{last}", dirty | spared)
        child = start(check_out_until, path, target, last)
        child.join()
        for name, item in read(target).items():
            assert item in (None, (dirty | spared).get(name), tree.get(name)) or ".tmp" in name
        if child.exitcode:
            folder.checkout(target)
        assert read(target) == tree | spared
        assert checked_out(store.run("r.rescued").restore(0)["files"], tmp_path) == dirty
        store.delete("r.rescued")
        if not child.exitcode:
            break
    assert last > 10


def test_a_full_target_is_named_and_loses_nothing(saved, small_disk, path, tmp_path, caplog):
    tree = {"a": b"1", "large": NOISE}
    make(small_disk, {"ballast": bytes(600_000)})
    target, folder = make(small_disk / "target", {"large": b"mine"}), saved(tree)
    with pytest.raises(casstore.StorageError, match=r"target/large'.*No space"):
        folder.checkout(target)
    assert read(target) == {"a": b"1", "large": b"mine"}
    (small_disk / "ballast").unlink()
    folder.checkout(target)
    assert read(target) == tree


def test_a_step_that_gc_has_dropped_since(store, saved, work):
    folder = saved({"a": b"old"})
    saved({"a": b"new"}).checkout(work)
    store.gc(keep_last=1)
    with pytest.raises(casstore.Corrupt, match=r"work/a'.*gc"):
        folder.checkout(work)
    assert read(work) == {"a": b"new"}


def forged(entries, rules=()):
    """Each file has the content b"evil"."""
    listing, chunks = ormsgpack.packb(entries), chunk_id(b"evil") * sum(e[-1] for e in entries)
    payload = ["casstore folder", b"/w", [], list(rules), bytes(8 * len(entries)), listing, chunks]
    return ormsgpack.packb(ormsgpack.Ext(70, ormsgpack.packb(payload)))


def file(name):
    return [name, "f", 4, b"", 1]


def directory(name):
    return [name, "d", 0, b"", 0]


def link(name, target):
    return [name, "l", 0, target, 0]


FORGERIES = [
    forged([file(b"../evil")]),
    forged([directory(b".."), file(b"../evil")]),
    forged([directory(b"d"), file(b"d/../../evil")]),
    forged([directory(b"."), file(b"./evil")]),
    forged([directory(b""), file(b"/evil")]),
    forged([file(b"/evil")]),
    forged([directory(b"d"), file(b"d//evil")]),
    forged([link(b"l", b".."), file(b"l/evil")]),
    forged([link(b"l", b".."), directory(b"l"), file(b"l/evil")]),
    forged([directory(b"l"), link(b"l", b".."), file(b"l/evil")]),
    forged([directory(b".git"), file(b".git/config")]),
    forged([directory(b"d"), file(b"d/.git")]),
    forged([file(b"a\0b")]),
    forged([link(b"l", b"")]),
    forged([[b"d", "d", 0, b"", 1], file(b"a")]),
    forged([[b"a", "p", 0, b"", 0]]),
    forged([["text", "f", 4, b"", 1]]),
    forged([[b"a", "f", 1 << 60, b"", 1]]),
    forged([file(b"a")], [["drop", "[", 0]]),
    forged([file(b"a")], [["drop", "a", 7]]),
    forged([file(b"a")], [[["drop"], "a", 0]]),
]


def test_a_forged_listing_writes_nothing(store, saved, tmp_path):
    def import_forgery(value):
        name = os.urandom(4).hex()
        store.run("r").fork(name)
        save_unchecked(store, name, {"work": value}, casstore.Contract())
        store.export_file(tmp_path / name, [name])
        victim.import_file(tmp_path / name)
        return victim.run(name)

    saved({"a": b"evil"})
    place = make(tmp_path / "place", {"target/.git/HEAD": b"1"})
    with casstore.open(place / "target/store") as victim:
        for value in FORGERIES:
            with pytest.raises(casstore.Corrupt):
                import_forgery(value).restore()["work"].checkout(place / "target")
        into_store = import_forgery(forged([directory(b"store"), file(b"store/data.mdb")]))
        with pytest.raises(casstore.AlreadyExists):
            into_store.restore()["work"].checkout(place / "target")
        assert set(read(place)) == {"target/.git/HEAD", "target/store/data.mdb"}
        import_forgery(forged([file(b"a")])).restore()["work"].checkout(place / "target")
        assert read(place)["target/a"] == b"evil"
