import random

import pytest

import casstore
from casstore import Contract, Folder
from tests.cli.conftest import cli, write  # noqa: F401
from tests.secrets.stored import KEY

from .support import ANN, BOB, erase, stored_bytes

NOISE = random.Random(0).randbytes(700_000)


def files_with(who):
    data = who.encode()
    return {
        "notes.txt": b"call " + data,
        f"{who}/{who}.eml": b"hello",
        "other.txt": BOB.encode(),
        "windows.txt": who.encode("utf-16"),
        "dense.bin": b"".join(NOISE[at : at + 3] + data for at in range(0, 90_000, 3)),
        "across a sealed block.bin": NOISE[: (256 << 10) - 10] + data + NOISE,
    }


def make(root, who):
    for name, content in files_with(who).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    (root / "link").symlink_to(who)
    return Folder(root)


def check_redacted(folder, target):
    folder.checkout(target)
    marker = str((target / "link").readlink())
    files = (file for file in target.rglob("*") if file.is_file())
    assert marker.startswith("redacted-")
    assert {str(f.relative_to(target)): f.read_bytes() for f in files} == files_with(marker)


def test_files_their_names_and_links_are_redacted(any_store, location, tmp_path):
    work = make(tmp_path / "work", ANN)
    with any_store.record("r") as run:
        run.call("list", lambda work: None, work)
        for step in range(3):
            run.save({"work": work, "step": step})
    report = erase(any_store, location)
    assert (report.steps, report.calls, report.files) == (3, 1, 7)
    check_redacted(any_store.run("r").restore(1)["work"], tmp_path / "out")
    assert (tmp_path / "work" / "notes.txt").read_text() == f"call {ANN}"


@pytest.mark.parametrize("rule", ["work.*", "all"])
def test_encrypted_files_need_the_key_and_stay_encrypted(path, tmp_path, rule):
    work = make(tmp_path / "work", ANN)
    with casstore.open(path, contract=Contract(encrypt=[rule]), key=KEY) as store:
        store.run("r").save({"work": work} if rule != "all" else {"all": {"work": work}})
    with casstore.open(path) as store:
        assert [found.where for found in store.redact(ANN).unreached] == ["step 0"]
    with casstore.open(path, key=KEY) as store:
        assert store.redact(ANN).unreached == []
        assert store.verify().ok
        state = store.run("r").restore()
        check_redacted(state.get("all", state)["work"], tmp_path / "out")
    assert b"redacted-" not in stored_bytes(path)[0]


@pytest.mark.parametrize("content", [f"{ANN}\n", f"\ufeff{ANN} \r\n\r\n", ANN.encode("utf-16")])
def test_the_command_takes_a_file_as_people_save_it(cli, write, content):  # noqa: F811
    cli.save("a", {"to": ANN}, {"to": BOB})
    file = write("text", content)
    assert "Would replace the text in 1 step, 0 calls" in cli.ok(
        "redact", "--text-file", file, "--dry-run"
    )
    assert cli.json("restore", "a", "--step", 0) == {"to": ANN}
    assert cli.json("redact", "--text-file", file)["steps"] == 1
    assert cli.json("restore", "a", "--step", 0)["to"].startswith("redacted-")


def test_the_command_says_what_it_could_not_reach(cli):  # noqa: F811
    cli.save(ANN, {"to": ANN})
    code, out, _ = cli("redact", "--text-file", "-", stdin=ANN.encode())
    assert (code, f"{ANN}, the run: the text is in its name" in out) == (3, True)
    assert "one at a time" in cli.fails(1, "redact", "--text-file", "-", stdin=b"one text\nanother")
    assert "at least 6" in cli.fails(1, "redact", "--text-file", "-", stdin=b"Ann")
