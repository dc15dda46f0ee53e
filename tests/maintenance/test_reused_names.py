"""A backup goes on when a run's name is used again, and keeps both runs."""

import pytest

import casstore
from tests.cli.conftest import cli as cli

from .test_beside_damage import pay
from .test_transfer import contents, grow


@pytest.fixture
def backup(new_location):
    with casstore.open(new_location()) as opened:
        yield opened


def reuse(store, name, generation):
    store.gc(idle=0)
    store.run(name).save({"generation": generation})


@pytest.mark.parametrize("name", ["t", "long" * 1024], ids=["short", "long"])
def test_every_run_that_had_the_name_is_kept(store, backup, name):
    grow(store.run(name), 120)
    store.copy(backup)
    expected = [contents(store)[name]]
    for generation in range(2):
        reuse(store, name, generation)
        report = store.copy(backup)
        assert (report.runs, report.unchanged, list(report.renamed)) == ([name], [], [name])
        assert contents(backup)[report.renamed[name]] == expected[-1]
        store.run(name).save({"goes": "on"})
        assert store.copy(backup).renamed == {} and store.copy(backup).unchanged == [name]
        expected.append(contents(store)[name])
    backup.gc()
    assert contents(backup)[name] == expected[-1] and backup.verify().ok
    assert sorted(contents(backup).values(), key=lambda run: run[0][0].time) == expected


def test_each_run_keeps_its_own_effects(store, backup):
    paid = []
    for invoice in ("old", "new"):
        store.gc(idle=0)
        with store.record("job"):
            pay(invoice, paid)
        renamed = store.copy(backup).renamed
    backup.gc()
    for name, invoice in ((renamed["job"], "old"), ("job", "new")):
        with backup.record(name):
            pay(invoice, paid)
    assert paid == ["old", "new"]
    with backup.record("job"):
        pay("old", paid)
    assert paid == ["old", "new", "old"]


def test_a_backup_of_the_backup_goes_on_too(store, backup, tmp_path):
    with casstore.open(tmp_path / "far") as far:
        for generation in range(3):
            reuse(store, "t", generation)
            store.copy(backup)
            backup.copy(far)
        assert contents(backup).items() <= contents(far).items() and far.verify().ok


def test_an_import_renames_with_all_its_runs_or_not_at_all(cli, store, backup, tmp_path):
    for generation in range(2):
        reuse(store, "t", generation)
        if generation:
            store.run("u").save({})
        store.export_file(tmp_path / f"export-{generation}")
    backup.import_file(tmp_path / "export-0")
    backup.run("u").save({"only": "here"})
    with pytest.raises(casstore.AlreadyExists, match="'u'"):
        backup.import_file(tmp_path / "export-1")
    assert list(contents(backup)) == ["t", "u"] and backup.run("t").restore() == {"generation": 0}
    backup.delete("u")
    aside = backup.import_file(tmp_path / "export-1").renamed["t"]
    assert [backup.run(name).restore()["generation"] for name in (aside, "t")] == [0, 1]
    with pytest.raises(casstore.AlreadyExists):  # an older run never takes the name back
        backup.import_file(tmp_path / "export-0")


def test_the_command_line_says_what_it_renamed(cli, store):
    for generation in range(2):
        reuse(store, "t", generation)
        said = cli.ok("copy", "backup")
    assert "the earlier run is now t~" in said


def test_a_run_that_went_on_in_the_target_keeps_its_name(store, backup):
    reuse(store, "t", 0)
    store.copy(backup)
    backup.run("t").save({"only": "here"})
    reuse(store, "t", 1)
    before = contents(backup)
    with pytest.raises(casstore.AlreadyExists, match="casstore fork"):
        store.copy(backup)
    assert contents(backup) == before


def test_two_stores_do_not_take_turns_at_one_name(store, backup, tmp_path):
    with casstore.open(tmp_path / "other") as other:
        for source in (store, other):
            source.run("t").save({})
            source.copy(backup)
    store.run("t").save({"goes": "on"})
    before = contents(backup)
    with pytest.raises(casstore.AlreadyExists):
        store.copy(backup)
    assert contents(backup) == before
