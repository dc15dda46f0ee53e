"""Folders on the command line."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

import casstore

from .trees import Link, make, read, rescued

ODD = "\x1b[31m[bold]\udcff\nname"


def test_save_diff_show_and_checkout(cli, location, work, tmp_path, monkeypatch):
    monkeypatch.setenv("CASSTORE_STORE", location)
    first = {"a.txt": b"one\ntwo\nthree\n", ODD: b"\x1b[2J", "link": Link(ODD), "empty": None}
    make(work, first)
    assert cli.ok("save", "r", "work", "--label", "start") == "Saved step 0 of r.\n"
    make(work, {"a.txt": b"one\n2\nthree\n", ODD: b"\x1b[1J\n", "new": b"added"})
    assert cli.json("save", "r", "work")["step"] == 1

    assert cli.json("diff", "r", 0, 1)[1:] == [
        {"path": "files.a.txt", "old": "one\ntwo\nthree\n", "new": "one\n2\nthree\n"},
        {"path": "files.new", "new": "added"},
    ]
    assert "~ files.a.txt:\n  @ line 1\n    one\n  - two\n  + 2\n" in cli.ok("diff", "r", 0, 1)
    sizes = {ODD: 4, "a.txt": 14, "link": 0}
    state = {"files": {"$type": "Folder", "path": str(work), "files": sizes}}
    assert cli.json("restore", "r", "--step", 0) == state
    assert cli.json("show", "r", "--step", 0)["state"] == state
    for words in (["diff", "r", 0, 1], ["show", "r"], ["checkout", "r", "out", "--dry-run"]):
        text = cli.ok(*words)
        assert "[bold]" in text and text.replace("\n", "").isprintable()
    assert not (tmp_path / "out").exists()

    assert cli.ok("checkout", "r", "out", "--step", 0) == "Wrote 4 paths, and removed 0.\n"
    assert read("out") == first
    before = read(make("out", {"mine": b"unsaved"}))
    assert re.search(r"remove +mine +\(unsaved\)", cli.ok("checkout", "r", "out", "--dry-run"))
    assert cli.json("checkout", "r", "out", "--dry-run")["unsaved"] == ["mine"]
    [command] = re.findall("`(.*)`", cli.ok("checkout", "r", "out"))
    assert (read("out"), rescued(location, command, tmp_path)) == (read(work), before)


def test_choosing_a_folder(cli, store, tmp_path):
    one, two = (casstore.Folder(make(tmp_path / name, {name: b"1"})) for name in ("one", "two"))
    store.run("r").save({"a": one, "b": {"c": [two]}, "n": 1})
    assert "--field: a, b.c.0" in cli.fails(1, "checkout", "r", "out")
    assert "no folder at 'n'" in cli.fails(1, "checkout", "r", "out", "--field", "n")
    assert "no run" in cli.fails(1, "checkout", "missing", "out")
    assert "Not a directory" in cli.fails(1, "checkout", "r", "one/one", "--field", "a")
    for field, name in [("a", "one"), ("b", "two"), ("b.c.0", "two")]:
        cli.ok("checkout", "r", "out", "--field", field)
        assert read("out") == {name: b"1"}


@pytest.mark.parametrize("rule", ["files", "**.pem"])
def test_sealed_files(cli, work, tmp_path, rule):
    make(tmp_path, {"contract.toml": f'encrypt = ["{rule}"]'.encode()})
    cli.ok("key", "create", "keys")
    for content in (b"SECRET 1", b"SECRET 2"):
        make(work, {"SECRET.pem": content})
        cli.ok("save", "r", "work", "--contract", "contract.toml", "--key-file", "keys")
    for words in (["show", "r"], ["diff", "r", 0, 1]):
        assert "SECRET" not in cli.ok(*words, "--key-file", "keys")
    assert "SECRET 2" in cli.ok("diff", "r", 0, 1, "--key-file", "keys", "--reveal")
    assert "key" in cli.fails(1, "checkout", "r", "out")
    cli.ok("checkout", "r", "out", "--key-file", "keys")
    assert read("out") == read(work)


def test_the_default_store_inside_the_folder(cli, work, monkeypatch):
    monkeypatch.delenv("CASSTORE_STORE")
    monkeypatch.chdir(make(work, {"a": b"1"}))
    for _ in range(2):
        cli.ok("save", "r", ".")
    assert cli.json("restore", "r")["files"]["files"] == {"a": 1}
    assert cli.ok("checkout", "r", ".", "--step", 0) == "Wrote 0 paths, and removed 0.\n"


def test_progress_on_a_terminal(cli, work):
    make(work, {"large": bytes(3 << 20)})
    for words, title in [(["save", "r", "work"], "Saving"), (["checkout", "r", "out"], "Writing")]:
        ours, theirs = pty.openpty()
        command, shown = [sys.executable, "-m", "casstore", *words], b""
        environment = os.environ | {"TERM": "xterm"}
        with subprocess.Popen(command, stderr=theirs, env=environment) as process:
            os.close(theirs)
            with suppress(OSError):  # how a terminal says that it has closed
                while data := os.read(ours, 4096):
                    shown += data
            os.close(ours)
        assert process.returncode == 0 and re.search(f"{title}.*3 of 3", shown.decode())
