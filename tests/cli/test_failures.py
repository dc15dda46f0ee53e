import re

import pytest

from casstore._format.heads import run_key
from casstore.backends import Change


@pytest.mark.parametrize(
    "line",
    [
        "runs",
        "stats",
        "log r",
        "show r",
        "restore r",
        "diff r 0 1",
        "fork r s",
        "rm r",
        "gc",
        "verify",
        "audit",
        "copy other",
        "export file",
        "resolve r e --not-applied",
    ],
)
def test_only_new_data_makes_a_store(cli, tmp_path, line):
    assert re.search("there is no store.*--store", cli.fails(1, *line.split()))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "line",
    [
        "nonsense",
        "show",
        "runs --nonsense",
        "diff r 0 x",
        "diff r 0 1 --nonsense",
        "gc --keep-last 0",
        "gc --idle 30",
        "resolve r e",
        "resolve r e --applied f --not-applied",
        "copy a b --store c",
        "copy a b c",
        "export -",
        "key",
        "key list",
        "key create a --key-file b",
    ],
)
def test_usage_errors(cli, line):
    cli.fails(2, *line.split())


def test_help_and_version(cli):
    code, out, _ = cli()
    assert code == 2 and "demo" in out
    assert cli.ok("--version").startswith("casstore 0.")


def test_the_store_is_the_option_then_the_variable_then_the_default(cli, tmp_path, monkeypatch):
    cli.save("variable", {})
    cli.save("option", {}, options=["--store", "chosen"])
    monkeypatch.delenv("CASSTORE_STORE")
    cli.save("default", {})
    for place, name in (("store", "variable"), ("chosen", "option"), (".casstore", "default")):
        assert [run["name"] for run in cli.json("runs", "--store", tmp_path / place)] == [name]


@pytest.mark.parametrize(
    "arguments",
    [
        ("runs", "postgresql://me:hunter2@/db"),
        ("runs", "postgresql:///db?password=hunter2"),
        ("runs", "--store", "mysql://me:hunter2@/db"),
        ("runs", "--store", "postgresql://me:a@b/hunter2@/db"),
        ("import", "postgresql://me:hunter2@/db"),
        ("show", "r", "--step", "postgresql://me:a b\nhunter2@/db"),
    ],
)
def test_errors_hide_passwords(cli, arguments):
    code, out, err = cli(*arguments)
    assert code in (1, 2) and err and "hunter2" not in out + err


def test_what_is_missing_is_named(cli, tmp_path):
    cli.save("r", {"a": 1})
    assert "'nope'" in cli.fails(1, "show", "nope")
    assert "step 7" in cli.fails(1, "restore", "r", "--step", 7)
    assert "'b'" in cli.fails(1, "restore", "r", "--field", "b")
    assert "already" in cli.fails(1, "fork", "r", "r")
    cli.fails(1, "copy", "other", "--run", "nope")
    assert not (tmp_path / "other").exists()


def test_a_move_that_fails_takes_back_only_the_store_that_it_made(cli, write, tmp_path):
    cli.save("r", {"a": 1})
    cli.ok("export", "file")
    cli.save("gone", {}, options=["--store", "old"])
    cli.ok("rm", "gone", "--store", "old")
    (tmp_path / "folder").mkdir()
    strict = ["--contract", write("strict.toml", "allow = []")]
    before = sorted(tmp_path.rglob("*"))
    for target in ("new", "folder", "old"):
        cli.fails(3, "copy", target, *strict)
        cli.fails(3, "import", "file", "--store", target, *strict)
    assert sorted(tmp_path.rglob("*")) == before


def test_rm_deletes_all_or_none(cli, store):
    cli.save("r", {})
    cli.fails(1, "rm", "r", "nope")
    with store.record("held"):
        assert "being recorded" in cli.fails(1, "rm", "r", "held")
        assert "being recorded" in cli.fails(1, "rm", "held", "--dry-run")
    assert len(cli.json("runs")) == 2


def test_damage_exits_with_3_and_can_be_removed(cli, backend):
    cli.save("bad", {"a": 1})
    cli.save("good", {"a": 2})
    key = run_key("bad")
    head = backend.read(key, None, 0)[0]
    backend.commit([Change(key, head, head[:-1] + bytes([head[-1] ^ 1]))], {})
    cli.fails(3, "restore", "bad")
    code, out, _ = cli("verify")
    assert code == 3 and "bad" in out and "good" not in out
    assert cli("verify", "--json").code == 3
    assert "damaged" in cli.ok("runs")
    cli.fails(3, "copy", "rescued")
    assert cli.json("restore", "good", "--store", "rescued") == {"a": 2}
    cli.ok("rm", "bad")
    cli.ok("verify")
