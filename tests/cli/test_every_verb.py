import os
import re

import pytest

import casstore
from casstore._cli.app import command

from .conftest import MANUAL


@casstore.effect(id=lambda invoice: invoice)
def pay(invoice):
    raise TimeoutError


def test_every_verb(cli, write, location, new_location, monkeypatch):
    monkeypatch.setenv("CASSTORE_STORE", location)
    monkeypatch.setenv("CASSTORE_KEY_FILE", "keys")
    cli.ok("key", "create")
    cli.ok("key", "rotate")
    assert len(cli.json("key", "list")["keys"]) == 2

    saved = cli.save("a", *({"n": n, "same": "x"} for n in range(5)), options=["--label", "hi"])
    assert (saved["saved"], saved["step"]) == (5, 4)
    assert cli.json("restore", "a", "--step", -2) == {"n": 3, "same": "x"}
    assert cli.json("restore", "a", "--field", "n") == {"n": 4}
    shown = cli.json("show", "a")
    assert (shown["id"], shown["label"], shown["state"]["n"]) == (saved["id"], "hi", 4)
    assert cli.json("diff", "a", -2, -1) == [{"path": "n", "old": 3, "new": 4}]
    assert [entry["step"] for entry in cli.json("log", "a")["entries"]] == [0, 1, 2, 3, 4]
    assert cli.json("fork", "a", "b", "--step", -4) == {"run": "b", "source": "a", "step": 1}
    assert [(run["name"], run["steps"]) for run in cli.json("runs")] == [("a", 5), ("b", 2)]
    assert cli.json("stats")["steps"] == 7
    assert cli.json("verify") == {"ok": True, "runs": 2, "steps": 7, "damage": []}
    assert cli.json("audit")["clear_paths"] == ["__label__", "n", "same"]

    copied, imported = new_location(), new_location()
    assert cli.json("copy", copied, "--run", "b")["runs"] == ["b"]
    assert cli.json("copy", location, copied)["unchanged"] == ["b"]
    assert cli.json("export", "a.export", "--run", "a")["runs"] == ["a"]
    assert cli.json("import", "a.export", "--store", imported)["runs"] == ["a"]
    assert cli.json("show", "a", "--store", copied) == shown
    assert cli.json("show", "a", "--store", imported) == shown

    cli.ok("rm", "b", "--dry-run")
    plan = cli.json("gc", "--keep-last", 1, "--keep-every", 3, "--run", "a*", "--dry-run")
    assert cli.json("stats")["steps"] == 7
    cli.ok("rm", "b")
    done = cli.json("gc", "--keep-last", 1, "--keep-every", 3)
    assert plan["dropped_steps"] == done["dropped_steps"] == {"a": [1, 2]}
    assert cli.json("gc", "--keep-within", "7d", "--idle", "0s")["dropped_runs"] == ["a"]

    with casstore.open(location) as store, pytest.raises(TimeoutError), store.record("job"):
        pay("inv-1")
    assert cli.json("log", "job")["in_doubt"] == ["pay:inv-1"]
    cli.ok("resolve", "job", "pay:inv-1", "--applied", write("result.json", '"receipt"'))
    with casstore.open(location) as store, store.record("job"):
        assert pay("inv-1") == "receipt"

    os.mkdir("tree")
    write("tree/file.txt", "text")
    assert cli.json("save", "tree", "tree")["saved"] == 1
    assert cli.json("checkout", "tree", "elsewhere")["written"] == ["file.txt"]

    assert cli.json("demo", "--store", location)["calls_saved"] == 263


def test_reports_for_people(cli):
    cli.save("a", *({"n": n} for n in range(12)))
    assert "steps 12-13" in cli.ok("save", "a", "-", stdin=b'{"n": 12}\n{"n": 13}')
    assert re.search(r"^a +14 +14 B", cli.ok("runs"), re.MULTILINE)
    assert re.search(r"Steps +14", cli.ok("stats"))
    assert cli.ok("diff", "a", 0, 1) == "- n: 0\n+ n: 1\n1 change.\n"
    assert "at step 3" in cli.ok("fork", "a", "b", "--step", 3)
    assert "18 steps in 2 runs" in cli.ok("verify")
    assert "Copied 2 runs." in cli.ok("copy", "other")
    assert "Copied 0 runs; 2 already up to date." in cli.ok("copy", "other")
    assert "Exported 2 runs" in cli.ok("export", "file")
    assert "The store went from" in cli.ok("import", "file", "--store", "third")
    assert "a: 10 steps (1-4, 6-9, 11-12)" in cli.ok("gc", "--keep-every", 5, "--dry-run")
    assert "Dropped 0 runs, 16 steps" in cli.ok("gc", "--keep-last", 1)
    assert "Deleted b." in cli.ok("rm", "a", "b", "a")
    assert (cli.ok("runs"), cli.json("runs")) == ("The store has no runs.\n", [])


def verbs(group, prefix=()):
    for name, verb in group.commands.items():
        if hasattr(verb, "commands"):
            yield from verbs(verb, (*prefix, name))
        else:
            flags = {flag for p in verb.params for flag in p.opts if flag.startswith("--")}
            yield " ".join((*prefix, name)), flags


def test_the_manual_gives_each_verb_with_its_flags(cli):
    manual, shared = MANUAL, {"--store", "--key-file", "--json"}
    synopses = dict(re.findall(r"^\| `casstore ((?:key )?[a-z]+)([^`]*)`", manual, re.MULTILINE))
    actual = dict(verbs(command()))
    assert synopses.keys() == actual.keys()
    for name, flags in actual.items():
        assert flags == shared | set(re.findall(r"--[a-z-]+", synopses[name])), name
        assert "Usage" in cli.ok(*name.split(), "--help")
    assert all(flag in manual for flag in (*shared, "--version"))


def test_help_shows_no_python_type(cli):
    for name in ["", "key", *dict(verbs(command()))]:
        text = cli.ok(*name.split(), "--help")
        assert not re.search(r"<\w|\b(bool|str|int|None)\b|[{}]", text), text
    assert "  --keep-last N  " in cli.ok("gc", "--help")
    assert "Usage: casstore redact --text-file FILE [OPTIONS]" in cli.ok("redact", "--help")
