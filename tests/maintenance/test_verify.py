"""Damage is found, named, and kept from spreading."""

import random
import re
from contextlib import suppress

import pytest

import casstore
from bench.soak import soak
from casstore._format.heads import run_key
from tests.support.internals import backend_of

SOURCE = random.Random(0)
EARLY, LATE, OTHER = (SOURCE.randbytes(30_000) for _ in range(3))


def flip_inside(path, needle):
    data = bytearray((path / "data.mdb").read_bytes())
    at = data.index(needle)
    while at >= 0:  # stale copies of a page may come first
        data[at + len(needle) // 2] ^= 1
        at = data.find(needle, at)
    with (path / "data.mdb").open("r+b") as file:
        file.write(data)


@pytest.fixture
def filled(store):
    for step in range(6):
        store.run("hurt").save({"blob": EARLY if step in (1, 2) else LATE, "step": step})
    store.run("whole").save({"blob": OTHER})
    return store


def test_a_sound_store(filled):
    report = filled.verify()
    assert (report.ok, report.runs, report.steps, report.damage) == (True, 2, 7, [])


def test_a_damaged_chunk_names_its_steps_and_spares_the_rest(filled, path, tmp_path):
    flip_inside(path, EARLY[100:140])
    [damage] = filled.verify().damage
    assert (damage.run, damage.steps) == ("hurt", [1, 2])
    with pytest.raises(casstore.Corrupt, match=r"'hurt'.*step 2"):
        filled.run("hurt").restore(2)
    assert filled.run("hurt").restore(3)["blob"] == LATE
    with casstore.open(tmp_path / "rescue") as rescue:
        with pytest.raises(casstore.Corrupt, match=r"'hurt'.*the other 1 runs were copied"):
            filled.copy(rescue)
        assert [run.name for run in rescue.runs()] == ["whole"]
        assert rescue.run("whole").restore() == {"blob": OTHER}


def test_saving_the_same_content_heals_a_chunk(filled, path):
    flip_inside(path, EARLY[100:140])
    filled.run("again").save({"blob": EARLY})
    assert filled.run("again").restore() == {"blob": EARLY}
    assert filled.verify().ok


def test_a_damaged_row_is_an_error_and_never_an_older_step(filled, backend, path):
    _, rows = backend.read(run_key("hurt"), None, 1)
    flip_inside(path, rows[4].data)
    [damage] = filled.verify().damage
    assert (damage.run, damage.steps) == ("hurt", [4, 5])
    with pytest.raises(casstore.Corrupt):
        filled.run("hurt").restore()
    assert filled.run("hurt").restore(3)["step"] == 3
    assert filled.run("hurt").fork("rescued", at=3).restore()["step"] == 3


@pytest.mark.parametrize("what", ["chunk", "row", "head"])
def test_gc_skips_damage_until_the_run_is_deleted(what, filled, backend, path):
    head, rows = backend.read(run_key("hurt"), None, 1)
    flip_inside(path, {"chunk": EARLY[100:140], "row": rows[2].data, "head": head}[what])
    assert [damage.run for damage in filled.gc().skipped] == ["hurt"]
    assert [damage.run for damage in filled.verify().damage] == ["hurt"]
    assert [run.name for run in filled.runs()] == ["hurt", "whole"]
    filled.delete("hurt")
    assert filled.gc().skipped == []
    assert filled.verify().ok
    assert filled.run("whole").restore() == {"blob": OTHER}


@pytest.mark.parametrize("has_grown", [False, True])
@pytest.mark.parametrize("what", ["chunk", "row", "head"])
def test_copy_finds_damage_in_what_its_target_already_has(what, has_grown, filled, tmp_path):
    with casstore.open(tmp_path / "backup") as backup:
        filled.copy(backup)
        head, rows = backend_of(backup).read(run_key("hurt"), None, 1)
        needle = {"chunk": EARLY[100:140], "row": rows[2].data, "head": head}[what]
        flip_inside(tmp_path / "backup", needle)
        for name in ("hurt", "whole") if has_grown else ():
            filled.run(name).save({})
        with pytest.raises(casstore.Corrupt, match=r"in the target, .*'hurt'.*other 1 run"):
            filled.copy(backup)
        assert backup.run("whole").restore() == filled.run("whole").restore()
        backup.delete("hurt")
        assert filled.copy(backup).unchanged == ["whole"]
        assert backup.verify().ok


def test_killing_writers_and_gc_loses_no_acknowledged_step(location, tmp_path):
    outcome = soak(location, tmp_path, kills=20, seed=1)
    assert outcome.problems == []
    assert outcome.acknowledged > 20
    assert outcome.of_them_appends > 0


@casstore.effect(id=lambda payments: "invoice", ignore=["payments"])
def pay(payments):
    payments.append(1)


def test_a_damaged_entry_in_the_list_of_runs_never_reads_as_an_empty_run(path):
    payments = []

    def job(**options):
        with casstore.open(path) as store, store.record("job", **options) as run:
            state = run.resume({"step": 0})
            pay(payments)
            run.save({"step": 1})
            return state

    job()
    with casstore.open(path) as store:
        heads = [head for _, head in backend_of(store).heads(b"", b"", 10)]
    sound = (path / "data.mdb").read_bytes()
    assert len(heads) == 5  # the header, a salt, an effect, a membership and the run
    for head in heads:
        data = bytearray(sound)
        for found in re.finditer(re.escape(head), sound):
            data[found.start() - 1] ^= 1  # the last byte of what LMDB's entry has before the head
        (path / "data.mdb").write_bytes(data)
        with suppress(casstore.Corrupt), casstore.open(path) as store:
            assert not store.verify().ok
        with suppress(casstore.Corrupt):
            assert job() == {"step": 1}
        with suppress(casstore.Corrupt):
            job(from_start=True)
        assert payments == [1]
