"""A salvage keeps all that proves itself, says what it lost, and lets no effect run again."""

import os
import random
import sys

import pytest

import casstore
from bench import bit_flips
from casstore._format import heads
from casstore.backends import Change
from casstore.backends._lmdb.rebuild import Rebuild
from casstore.backends._lmdb.tables import STAMP
from tests.cli.conftest import cli as cli

from . import damage
from .damage import HURT, blob

STEPS = 4


@pytest.fixture
def target(new_location):
    with casstore.open(new_location()) as store:
        yield store


@pytest.fixture
def paid():
    return []


@casstore.effect(id=lambda invoice: invoice, ignore=["paid"])
def pay(invoice, paid):
    paid.append(invoice)
    return f"receipt {invoice}"


def state(name, step):
    return {"step": step, "blob": blob(f"{name} {step}")}


def job(store, paid, invoices=2, name="hurt"):
    with store.record(name, from_start=True):
        return [pay(invoice, paid) for invoice in range(invoices)]


@pytest.fixture
def saved(any_store):
    for name in ("hurt", "whole"):
        for step in range(STEPS):
            any_store.run(name).save(state(name, step), label=f"label {step}")
    return any_store


def wipe_row(backend, key, index):
    damage.change_row(backend, key, index, lambda row: row._replace(data=b"\0" * len(row.data)))


def wipe_chunk_of(backend, step):
    address = [row.chunks[0] for row in damage.stored(backend, HURT)[1] if row.chunks][step]
    backend.commit((), {address: b"\0" * 100})


def wipe_head(backend, key):
    damage.replace(backend, key, b"\0" * 40)


def wipe_log(backend):
    for index in range(len(damage.stored(backend, HURT)[1])):
        wipe_row(backend, HURT, index)


def remove(backend, key):
    backend.commit([Change(key, damage.stored(backend, key)[0], None)], {})


def resume(store):
    with store.record("hurt") as run:
        run.resume()


def steps_of(store, name):
    return [snapshot.step for snapshot in store.run(name).history()]


def test_a_sound_store_arrives_whole(saved, target, paid):
    job(saved, paid, name="job")
    report = saved.copy(target, salvage=True)
    assert (report.runs, report.lost) == (["hurt", "job", "whole"], [])
    assert target.verify().ok
    assert list(target.run("hurt").history()) == list(saved.run("hurt").history())
    assert job(target, paid, 3, name="job") == ["receipt 0", "receipt 1", "receipt 2"]
    assert paid == [0, 1, 2]


@pytest.mark.parametrize("spoil", [damage.head, damage.row, damage.summary])
def test_one_flipped_bit_under_a_checksum_costs_nothing(saved, any_backend, target, spoil):
    spoil(any_backend, HURT)
    assert not saved.verify().ok
    assert saved.copy(target, salvage=True).lost == []
    assert [target.run("hurt").restore(n) for n in range(STEPS)] == [
        state("hurt", n) for n in range(STEPS)
    ]


def test_a_damaged_chunk_costs_only_the_steps_that_hold_it(saved, any_backend, target):
    wipe_chunk_of(any_backend, 1)
    [lost] = saved.copy(target, salvage=True).lost
    assert (lost.run, lost.steps) == ("hurt", [1])
    assert target.verify().ok and target.gc().skipped == []
    assert steps_of(target, "hurt") == [0, 2, 3] and steps_of(target, "whole") == [0, 1, 2, 3]
    assert target.run("hurt").restore() == state("hurt", 3)


@pytest.mark.parametrize(
    "use",
    [
        lambda store: store.run("hurt").restore(),
        lambda store: store.run("hurt").restore(-1),
        lambda store: store.run("hurt").latest(),
        lambda store: store.run("hurt").update({"step": 9}),
        lambda store: store.run("hurt").fork("other"),
        resume,
    ],
    ids=["restore", "restore -1", "latest", "update", "fork", "resume"],
)
def test_an_older_step_never_passes_for_the_lost_latest(saved, any_backend, target, use):
    wipe_chunk_of(any_backend, 3)
    [lost] = saved.copy(target, salvage=True).lost
    assert lost.steps == [3] and "latest step is lost" in lost.problem
    with pytest.raises(casstore.Corrupt, match="newest that is kept is step 2"):
        use(target)


def test_a_run_goes_on_from_the_step_that_the_user_chooses(saved, any_backend, target, tmp_path):
    wipe_chunk_of(any_backend, 3)
    saved.copy(target, salvage=True)
    target.gc()
    with casstore.open(tmp_path / "backup") as backup:
        target.copy(backup)
        with pytest.raises(casstore.Corrupt):
            backup.run("hurt").restore()
    run = target.run("hurt")
    assert run.fork("other", at=2).restore() == state("hurt", 2)
    assert run.save(run.restore(2)).step == 4  # the lost step's number is not used again
    assert run.restore() == state("hurt", 2) and target.verify().ok


def test_steps_outlive_their_head_but_none_is_called_the_latest(saved, any_backend, target):
    wipe_head(any_backend, HURT)
    [lost] = saved.copy(target, salvage=True).lost
    assert "its head is lost" in lost.problem
    assert target.run("hurt").restore(3) == state("hurt", 3)
    with pytest.raises(casstore.Corrupt, match="latest step"):
        target.run("hurt").restore()


def test_an_effect_comes_back_from_the_log_of_its_run(any_store, any_backend, target, paid):
    job(any_store, paid)
    effect = damage.part_of(any_backend, HURT, heads.EFFECTS)
    wipe_row(any_backend, effect, -1)
    assert any_store.copy(target, salvage=True).lost == []
    assert job(target, paid, 3) == ["receipt 0", "receipt 1", "receipt 2"] and paid == [0, 1, 2]


def test_an_effect_without_a_result_anywhere_is_in_doubt(any_store, any_backend, target, paid):
    job(any_store, paid, 1)
    wipe_row(any_backend, damage.part_of(any_backend, HURT, heads.EFFECTS), -1)
    wipe_log(any_backend)
    assert "in doubt" in str(any_store.copy(target, salvage=True).lost)
    with pytest.raises(casstore.InDoubt):
        job(target, paid, 1)
    target.run("hurt").resolve("pay", result="by hand")
    assert job(target, paid, 1) == ["by hand"] and paid == [0]


def test_after_lost_calls_each_new_effect_waits_for_a_person(any_store, any_backend, target, paid):
    job(any_store, paid)
    remove(any_backend, damage.part_of(any_backend, HURT, heads.EFFECTS))
    wipe_log(any_backend)
    any_store.copy(target, salvage=True)
    with pytest.raises(casstore.InDoubt, match="lost its record"):
        job(target, paid)
    assert paid == [0, 1]
    run = target.run("hurt")
    run.resolve("pay", result="by hand")
    run.resolve("*", applied=False)
    assert "by hand" in job(target, paid, 3) and paid == [0, 1, 2]


def test_effects_are_known_without_their_salt(any_store, any_backend, target, paid):
    job(any_store, paid)
    family = heads.decode_head(HURT, damage.stored(any_backend, HURT)[0]).family
    wipe_row(any_backend, heads.effect_key(family, b""), 0)
    any_store.copy(target, salvage=True)
    assert job(target, paid) == ["receipt 0", "receipt 1"] and paid == [0, 1]


def test_encrypted_values_and_folders_need_no_key(cli, path, tmp_path):
    key, contract = os.urandom(32), casstore.Contract(encrypt=["card"], drop=["token"])
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "data").write_bytes(blob("file"))
    with casstore.open(path, contract=contract, key=key) as store:
        store.run("r").save({"card": "4111", "files": casstore.Folder(tmp_path / "work")})
    assert cli.json("copy", "--salvage", path, tmp_path / "new")["lost"] == []
    with casstore.open(tmp_path / "new", key=key) as store:
        restored = store.run("r").restore()
        restored["files"].checkout(tmp_path / "out")
        assert restored["card"] == "4111"
        with pytest.raises(casstore.ContractViolation, match="written under a contract"):
            store.run("r").save({"token": "sk-1"})
    assert (tmp_path / "out" / "data").read_bytes() == blob("file")


def test_a_truncated_file_is_salvaged_and_left_as_it_is(cli, path, tmp_path):
    with casstore.open(path) as store:
        for step in range(40):
            store.run("long").save(state("long", step))
    file = path / "data.mdb"
    os.truncate(file, file.stat().st_size * 4 // 5)
    before = file.read_bytes()
    assert "casstore copy --salvage" in cli.fails(3, "runs")
    assert "what was lost" in cli.ok("copy", "--salvage", path, tmp_path / "new")
    assert file.read_bytes() == before
    with casstore.open(tmp_path / "new") as store:
        [name] = [info.name for info in store.runs() if info.steps]
        kept = steps_of(store, name)
        assert 25 <= len(kept) < 40
        assert all(store.run(name).restore(step) == state("long", step) for step in kept)


@pytest.mark.parametrize("lost_meta", [None, 0, 1])
@pytest.mark.parametrize("release", ["this", "0.1.0"])
def test_a_step_that_was_saved_during_gc_is_kept(cli, path, monkeypatch, release, lost_meta):
    append, copy_runs = Rebuild._append, Rebuild._copy_runs

    def append_old_stamp(self, key, value):
        append(self, key, self._read(lambda txn: txn.get(key)) if key == STAMP else value)

    def copy_and_save(self):
        copy_runs(self)
        store.run("job").save({"step": "last"})

    monkeypatch.setattr(Rebuild, "_copy_runs", copy_and_save)
    monkeypatch.setattr(Rebuild, "_append", append_old_stamp if release == "0.1.0" else append)
    with casstore.open(path) as store:
        for step in range(40):
            store.run("job").save({"step": step})
        store.gc()
    if lost_meta is not None:
        with (path / "data.mdb").open("r+b") as file:
            os.pwrite(file.fileno(), bytes(4096), lost_meta * 4096)
    assert cli.json("copy", "--salvage", path, "new")["lost"] == []
    assert cli.json("restore", "job", "--store", "new") == {"step": "last"}


def test_a_job_whose_run_may_be_lost_whole_does_not_pay_again(cli, path, tmp_path, paid):
    path.mkdir()
    (path / "data.mdb").write_bytes(random.Random(0).randbytes(100_000))
    report = cli.json("copy", "--salvage", path, tmp_path / "new")
    assert report["runs"] == ["lost+found"] and "whole runs may be lost" in str(report["lost"])
    with casstore.open(tmp_path / "new") as store:
        store.gc(idle=0)
        with pytest.raises(casstore.InDoubt):
            job(store, paid)
        assert paid == []
        store.delete("lost+found")
        job(store, paid, name="new")
    assert paid == [0, 1]


def test_a_job_that_lost_its_latest_step_replays_from_the_start(
    any_store, any_backend, target, paid
):
    def saving_job(store, **options):
        with store.record("hurt", **options) as run:
            for step in range(run.resume({"step": -1})["step"] + 1, STEPS):
                pay(run.call("invoice", lambda step: os.urandom(8).hex(), step), paid)
                run.save(state("hurt", step))

    saving_job(any_store)
    wipe_chunk_of(any_backend, -1)
    any_store.copy(target, salvage=True)
    with pytest.raises(casstore.Corrupt, match="from_start=True"):
        saving_job(target)
    saving_job(target, from_start=True)
    assert len(paid) == STEPS and target.run("hurt").restore() == state("hurt", STEPS - 1)


def test_chosen_runs_come_with_their_effects(saved, target, paid):
    job(saved, paid, name="job")
    assert saved.copy(target, ["job"], salvage=True).runs == ["job"]
    assert job(target, paid, name="job") == ["receipt 0", "receipt 1"] and paid == [0, 1]


def test_bad_requests_are_refused_before_anything_is_written(cli, store, path, tmp_path):
    store.run("r").save({})
    with pytest.raises(casstore.AlreadyExists, match="empty"):
        store.copy(store, salvage=True)
    with casstore.open(tmp_path / "new") as new:
        with pytest.raises(casstore.NotFound, match="'missing'"):
            store.copy(new, ["missing"], salvage=True)
        with pytest.raises(casstore.InvalidInput, match="keeps contracts"):
            store.copy(new, salvage=True, reseal=True)
        assert not list(new.runs())
    assert "outside the source" in cli.fails(2, "copy", "--salvage", path, path / "new")


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and finds bytes by their address")
def test_seeded_flips_and_truncations(tmp_path):
    results = bit_flips.measure(tmp_path, flips=16, truncations=4, seed=0)
    assert bit_flips.failures(results) == []
    assert any("found by verify" in found for trials in results.values() for found, _ in trials)
