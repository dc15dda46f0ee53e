"""The first release reads a store until it holds something new, and then refuses it unharmed."""

import io
import subprocess
import tarfile
from contextlib import suppress

import pytest

import casstore
from tests.support.fresh import ROOT, python

RELEASE = "9e7b018"
TEXT = "".join(f"{n} " for n in range(2000))


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder in which `import casstore` gives the first release."""
    archive = subprocess.run(["git", "archive", RELEASE, "casstore"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the history of the first release")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    assert python("import casstore; print(hasattr(casstore, 'Outdated'))", folder) == "False\n"
    return folder


def outcome(release, location, expression):
    code = f"""
        import casstore
        try:
            with casstore.open({str(location)!r}) as store:
                print(repr({expression}))
        except casstore.Error as error:
            print(repr(error))
    """
    return python(code, release).strip()


@casstore.tool
def words():
    yield from ["one", "two"]


def save_an_exception(store):
    store.run("new").save({"error": KeyError("k"), "text": TEXT * 20})


def append_an_exception(store):
    store.run("new").save({"errors": [TEXT * 20]})
    store.run("new").update(append={"errors": [KeyError("k")]})


def record_a_stream(store):
    with store.record("new") as run:
        assert list(words()) == ["one", "two"]
        run.save({"text": TEXT * 20})


def ask_a_question(store):
    with pytest.raises(casstore.Waiting), store.record("new") as run:
        run.ask("approve")


def forget_a_call(store):
    with store.record("new") as run:
        run.call("size", len, "text")
    run.forget(*run.calls())


def leave_many_effects_in_doubt(store):
    @casstore.effect(id=lambda n: n, name="send")
    def send(n):
        raise TimeoutError

    with store.record("new") as run:
        for n in range(257):
            with suppress(TimeoutError):
                send(n)
        run.save({"text": TEXT * 20})


def test_the_release_reads_and_continues_updates_and_growing_sealed_text(release, location):
    contract, key = casstore.Contract(encrypt=["text", "secrets"]), bytes(range(32))
    with casstore.open(location, contract=contract, key=key) as store:
        run = store.run("r")
        run.save({"draft": 1})
        for n in range(1, 4):
            run.update({"text": TEXT * n}, append={"items": [n], "secrets": [n]}, remove=["draft"])
    code = f"""
        import casstore
        contract, key = casstore.Contract(encrypt=["text", "secrets"]), {key!r}
        with casstore.open({location!r}, contract=contract, key=key) as store:
            store.run("r").update({{"by": "release"}})
            store.gc(keep_last=2)
            print(store.run("r").restore())
    """
    state = {"text": TEXT * 3, "items": [1, 2, 3], "secrets": [1, 2, 3], "by": "release"}
    assert python(code, release) == f"{state}\n"


def test_the_release_replays_plain_calls(release, path):
    program = f"""
        import casstore

        @casstore.tool
        def double(n):
            print("called")
            return 2 * n

        with casstore.open({str(path)!r}) as store, store.record("r"):
            print(double(4))
    """
    assert python(program, path.parent) == "called\n8\n"
    assert python(program, release) == "8\n"


def test_the_releases_calls_replay_under_a_version_that_is_an_enum(release, path):
    program = f"""
        import casstore, enum

        Version = enum.IntEnum("Version", "ONE TWO")
        with casstore.open({str(path)!r}) as store, store.record("r"):
            casstore.tool(name="f", version=Version.CHOSEN)(lambda: print("called"))()
    """
    first, second = (program.replace("CHOSEN", member) for member in ("ONE", "TWO"))
    assert python(first, release) == "called\n"
    assert python(first, path.parent) == ""
    assert python(second, path.parent) == "called\n"


def test_the_release_resumes_a_run_that_failed_in_a_pass_from_its_start(release, path):
    for docs, from_start in [("ab", False), ("b", True)]:
        with (
            casstore.open(path) as store,
            suppress(KeyError),
            store.record("r", from_start=from_start) as run,
        ):
            run.resume({})
            run.save({doc: run.call("upper", lambda doc: doc.upper(), doc) for doc in docs})
            raise KeyError("it failed")
    program = f"""
        import casstore
        from casstore.__main__ import main
        assert main(["log", "r", "--store", {str(path)!r}]) == 0
        with casstore.open({str(path)!r}) as store, store.record("r") as run:
            print(run.resume(), run.call("upper", lambda doc: "paid again", "a"), store.verify().ok)
    """
    assert python(program, release).endswith("{'b': 'B'} A True\n")


@pytest.mark.parametrize(
    "write",
    [save_an_exception, append_an_exception, record_a_stream, ask_a_question, forget_a_call],
)
def test_the_release_refuses_a_store_from_its_first_new_data(release, location, write):
    with casstore.open(location) as store:
        store.run("old").save({"n": 1})
        assert outcome(release, location, "store.run('old').restore()") == "{'n': 1}"
        write(store)
    assert "upgrade casstore" in outcome(release, location, "store.gc()")


@pytest.mark.parametrize("write", [save_an_exception, record_a_stream, leave_many_effects_in_doubt])
def test_a_release_that_is_already_open_neither_misreads_nor_sweeps(release, location, write):
    new_process = f"""
import casstore
from tests.compatibility.test_features import {write.__name__} as write
with casstore.open({location!r}) as store:
    write(store)
"""
    code = f"""
        import casstore, subprocess, sys
        with casstore.open({location!r}) as store:
            store.run("old").save({{"n": 1}})
            subprocess.run([sys.executable, "-c", {new_process!r}], cwd={str(ROOT)!r}, check=True)
            run = store.run("new")
            for attempt in (run.restore, lambda: run.save({{}}), lambda: store.gc(keep_last=1)):
                try:
                    print(attempt())
                except casstore.Error:
                    print("refused")
    """
    assert python(code, release).split() == ["refused"] * 3
    with casstore.open(location) as store:
        assert store.verify().ok
        assert store.run("new").restore()["text"] == TEXT * 20


def test_features_travel_with_the_runs_that_use_them(release, store, tmp_path):
    store.run("old").save({"n": 1})
    save_an_exception(store)
    store.run("new").fork("fork")
    for name in ("old", "new", "fork"):
        copied, imported, file = (tmp_path / f"{name}-{to}" for to in ("copy", "import", "file"))
        store.export_file(file, [name])
        with casstore.open(copied) as target, casstore.open(imported) as importer:
            store.copy(target, [name])
            importer.import_file(file)
        outcomes = [
            outcome(release, copied, "store.stats().runs"),
            outcome(release, imported, "store.stats().runs"),
            outcome(release, tmp_path / f"{name}-empty", f"store.import_file({str(file)!r}).runs"),
        ]
        assert ["upgrade casstore" in text for text in outcomes] == [name != "old"] * 3, outcomes


def test_the_release_refuses_many_open_effects_also_when_resealed(release, path, store, tmp_path):
    leave_many_effects_in_doubt(store)
    with casstore.open(tmp_path / "copy") as target:
        store.copy(target, reseal=True)
    for location in (path, tmp_path / "copy"):
        assert "upgrade casstore" in outcome(release, location, "store.gc(idle=0)")
