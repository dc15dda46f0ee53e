"""What is left out, with git as the judge of .gitignore files."""

import os
import random
import shutil
import socket
import subprocess

import pytest

import casstore

from .trees import Link, make, opened_files, read, settle

DIRECTORIES = ["src", "build", "a b", "x.log", "new\nline"]
FILES = ["a.py", "b.log", "keep", "build", "#c", "!d", "e ", "é", "7", "[", "f\n", "g\t", "\udcff"]
PATTERNS = rb"""
* */ ** **/ /* /*/ *.log *.py build build/ /build /build/ src/ /src src/* src/** src/**/ src/*/
**/build **/build/** src/**/keep src/build */keep */*/keep keep ? ?? [a-c].* [!a]* [[:digit:]] [[]
\#c #c \!d e\_ e_ e\__ keep__ _keep a_b a\_b/ f g *** a**y [z-a] [ keep\ / // ! src//keep ./keep
""".split()
PATTERNS = [*(p.replace(b"_", b" ") for p in PATTERNS), "é".encode(), b"\xff", b"g\t", b""]


def seeded_tree(source):
    tree = {}
    for _ in range(40):
        directory = "".join(f"{d}/" for d in source.choices(DIRECTORIES, k=source.randrange(4)))
        tree[directory + source.choice(FILES)] = source.choice([b"x", b"x", Link("src")])
        if source.random() < 0.25:
            lines = [source.choice([b"", b"", b"!"]) + p for p in source.sample(PATTERNS, 4)]
            start, end = source.choice([b"", b"\xef\xbb\xbf"]), source.choice([b"\n", b"\r\n"])
            tree[f"{directory}.gitignore"] = start + end.join(lines) + source.choice([b"", end])
    return {n: item for n, item in tree.items() if not any(o.startswith(f"{n}/") for o in tree)}


def kept_by_git(root):
    alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "init", "-q", "--template="], cwd=root, env=alone, check=True)
    command = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=root, env=alone, check=True, capture_output=True).stdout
    return set(os.fsdecode(listed).split("\0")[:-1])


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # earlier tests leave loops
def test_git_keeps_the_same_files(store, work, files_of):
    for seed in range(60):
        make(work.path / f"seed-{seed}", seeded_tree(random.Random(seed)))
    idioms = {
        "only-python/.gitignore": b"*\n!*/\n!*.py\n",
        "all-but-one/.gitignore": b"src/**\n!src/keep\n",
        "directory-only/.gitignore": b"*.log\n!src/\n",
    }
    for name, patterns in idioms.items():
        inside = dict.fromkeys(["src/a.py", "src/keep", "src/b.log", "keep"], b"x")
        make(work.path / os.path.dirname(name), inside | {".gitignore": patterns})
    expected = kept_by_git(work)
    store.run("r").save({"work": work})
    kept = {name for name, item in files_of(store.run("r")).items() if item is not None}
    assert sorted(kept ^ expected) == []


def test_no_gitignore_brings_back_what_ignore_leaves_out(store, tmp_path, files_of):
    tree = {".gitignore": b"!*.log\n", "a.log": b"1", "b/node_modules/c": b"2", "\udcff": b"3"}
    work = casstore.Folder(make(tmp_path / "w", tree), ignore=["*.log", "node_modules/", "\udcff"])
    store.run("r").save({"work": work})
    assert files_of(store.run("r")) == {".gitignore": b"!*.log\n", "b": None}
    assert store.run("r").restore() == {"work": work}


def test_an_edited_gitignore_counts_at_the_next_save(store, work, files_of):
    run = store.run("r")
    make(work, {"d/e/a": b"1", "d/e/b": b"2"})
    for patterns, kept in [(None, "ab"), (b"a", "b"), (b"b", "a"), (None, "ab")]:
        if patterns:
            make(work, {".gitignore": patterns})
        else:
            (work.path / ".gitignore").unlink(missing_ok=True)
        settle()
        run.save({"work": work})
        assert set(files_of(run)) - {".gitignore"} == {f"d/e/{name}" for name in kept}


def test_git_the_store_its_key_and_special_files_are_left_alone(work, files_of, monkeypatch):
    private = {".git/HEAD": b"ref", "module/.git": b"gitdir: elsewhere"}
    make(work, private | {"a": b"1"})
    os.mkfifo(work.path / "pipe")
    monkeypatch.chdir(work)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    with casstore.open("deep/store", key=casstore.Keyring.create("keys")) as store:
        run = store.run("r")
        with opened_files(monkeypatch, work) as opened:
            run.save({"work": work})
        assert [name for name in opened if not name.startswith("deep/store")] == ["a"]
        assert files_of(run) == {"a": b"1", "deep": None, "module": None}

        run.save({"work": casstore.Folder(make(work.path.parent / "empty", {}))})
        assert run.restore()["work"].checkout(work).removed == ["a"]
        assert set(os.listdir()) == {".git", "deep", "keys", "module", "pipe", "socket"}
        assert private.items() <= read(work).items() and store.verify().ok
        for place in ("deep/store", ".git"):
            with pytest.raises(casstore.InvalidInput, match=place):
                run.restore()["work"].checkout(place)
            with pytest.raises(casstore.InvalidInput, match=place):
                run.save({"work": casstore.Folder(place)})
