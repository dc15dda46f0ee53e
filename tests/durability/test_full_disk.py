"""Each verb is given more and more room. Until it has enough, it says why and loses nothing."""

import json
import os
import random
import re
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import casstore
from bench.power_loss import workload
from tests.support import postgres
from tests.support.commands import CommandFailed, report
from tests.support.crashing import in_child

from .disks import FileSizeLimit, small_file_system

ROOMS = [0, 12 << 10, 48 << 10, 160 << 10, 4 << 20]
NAMES_THE_CAUSE = "(is|too) full|of free disk|No space left|File too large"
VERBS = {
    "save": "save notes state.json",
    "save a folder": "save files work",
    "gc": "gc",
    "gc that thins": "gc --keep-last 1 --run notes",
    "copy to a new store": "copy new",
    "copy to a backup": "copy backup",
    "copy --reseal": "copy new --reseal --key-file agent.keys",
    "copy --salvage": "copy --salvage new",
    "export": "export runs.export",
    "import": "import other.export",
    "fork": "fork notes branch",
    "rm": "rm notes",
    "checkout": "checkout files work",
    "key create": "key create more/agent.keys",
    "key rotate": "key rotate agent.keys",
    "redact": "redact --text-file text.txt --key-file agent.keys",
    "forget": "forget called {call}",
    "resolve": "resolve doubtful pay:1 --applied state.json",
    "answer": "answer waiting approve state.json",
}


def noise(seed, size=30_000):
    return random.Random(seed).randbytes(size)


@casstore.effect(id=lambda invoice: invoice)
def pay(invoice):
    raise TimeoutError


@casstore.tool
def fetch(page):
    return noise(page, 100)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Stores and files for every verb. After gc, a store has next to no free pages."""
    root = tmp_path_factory.mktemp("template")
    keys = casstore.Keyring.create(root / "agent.keys")
    (root / "state.json").write_text(json.dumps({"text": noise("state").hex()}))
    (root / "text.txt").write_text("ann@example.com")
    (root / "work").mkdir()
    (root / "work" / "a.bin").write_bytes(noise("saved"))
    with casstore.open(root / "store", key=keys) as store, casstore.open(root / "backup") as backup:
        store.run("notes").save({"blob": noise(0), "token": casstore.Secret("t")})
        store.copy(backup)
        store.export_file(root / "runs.export")
        for step in range(1, 4):
            store.run("notes").save({"blob": noise(step), "owner": "ann@example.com"})
        store.run("files").save({"work": casstore.Folder(root / "work")})
        with store.record("called"):
            fetch(1)
        with suppress(TimeoutError), store.record("doubtful"):
            pay(1)
        with suppress(casstore.Waiting), store.record("waiting") as run:
            run.ask("approve")
        store.gc()
    (root / "work" / "a.bin").write_bytes(noise("unsaved"))
    with casstore.open(tmp_path_factory.mktemp("other")) as other:
        other.run("other").save({"blob": noise("other")})
        other.export_file(root / "other.export")
    return root


def start_afresh(template, disk):
    """Everything, with the temporary directory, is on the one disk."""
    place = disk.path / "place"
    shutil.rmtree(place, ignore_errors=True)
    os.chdir(shutil.copytree(template, place))
    tempfile.tempdir = str(disk.path)


def held_by(location):
    with casstore.open(location, create=False) as store:
        assert store.verify().ok
        names = [run.name for run in store.runs()]
        steps = {(name, step.step, step.id) for name in names for step in store.run(name).history()}
        calls = {(name, call.id, call.status) for name in names for call in store.run(name).calls()}
    return steps | calls


def holdings():
    """Each step and call of the stores, and each other file."""
    stores = [name for name in ("store", "backup", "new") if Path(name, "data.mdb").exists()]
    files = (path for path in Path().rglob("*") if path.is_file() and path.name != "data.mdb")
    return {
        *((name, *item) for name in stores for item in held_by(name)),
        *((str(path), hash(path.read_bytes())) for path in files),
    }


def check_verb(verb, template, disk):
    start_afresh(template, disk)
    before = holdings()
    with casstore.open("store") as store:
        [call] = store.run("called").calls()
    verb = verb.format(call=call.id)
    report("store", *verb.split())
    undisturbed = holdings()
    meant_to_go = before - undisturbed
    start_afresh(template, disk)
    for room in ROOMS:
        try:
            with disk.full(room):
                report("store", *verb.split())
        except CommandFailed as failure:
            assert room != ROOMS[-1]
            assert re.match(
                f"exit 1: casstore: (?!unexpected|.Errno).*({NAMES_THE_CAUSE})", str(failure)
            )
            assert_nothing_lost(verb, before, meant_to_go)
        else:
            break
    assert room, "the disk was not full"
    after = holdings()
    assert before - after == meant_to_go
    # Ids and keys are random, and each try of a checkout may rescue the same files.
    assert len(unrescued(after)) == len(unrescued(undisturbed))


def unrescued(items):
    return {item for item in items if item[1] != "files.rescued"}


def assert_nothing_lost(verb, before, meant_to_go):
    now = holdings()
    if verb.startswith("gc"):  # it may have thinned before it found no room to sweep
        assert before - meant_to_go <= now <= before
    elif verb.startswith("redact"):  # it may have replaced the text, and not yet erased it
        assert before - now in (set(), meant_to_go)
        assert len(now) == len(before)
    elif verb.startswith("copy"):  # each run arrives whole
        assert before <= now
    elif verb.startswith("checkout"):  # it saves what it would overwrite
        assert unrescued(now) == before
    else:
        assert now == before


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_a_verb(verb, template, disk):
    in_child(check_verb, verb, template, disk)


def test_a_limit_on_file_size_counts_as_a_full_disk(template, tmp_path):
    in_child(check_verb, VERBS["save"], template, FileSizeLimit(tmp_path))


def record_while_the_disk_fills(disk, fills_at):
    notes = []

    def note(kind, invoice):
        notes.append((kind, invoice))
        if (kind, invoice) == fills_at and notes.count(fills_at) == 1:
            with suppress(casstore.StorageError):  # until the store's free pages are used up too
                stack.enter_context(disk.full())
                for step in range(1000):
                    store.run("filler").save({"step": step})

    def resume():
        return workload.job(store, note, lambda invoice: ("charged", invoice) in notes)

    with casstore.open(disk.path / "store") as store:
        with suppress(casstore.Waiting):
            resume()
        store.run("job").answer("approve", True)
        with ExitStack() as stack, pytest.raises(casstore.StorageError, match="is full"):
            resume()
        assert resume() == [[n * 7, f"receipt {n}"] for n in workload.INVOICES]
        assert store.verify().ok
    return notes


@pytest.mark.parametrize("moment", ["called", "extracted", "charged", "paid"])
def test_a_recording_resumes_and_repeats_no_effect(disk, moment):
    notes = in_child(record_while_the_disk_fills, disk, (moment, 1))
    assert sorted(n for kind, n in notes if kind == "charged") == list(workload.INVOICES)
    for at, (kind, invoice) in enumerate(notes):
        assert kind != "extracted" or ("called", invoice) not in notes[at:]


def test_a_failed_save_gives_its_room_back(small_disk):
    with casstore.open(small_disk.path / "store") as store:
        store.run("r").save({})
        with small_disk.full(1 << 20):
            free = small_disk.free_bytes()
            with pytest.raises(casstore.StorageError, match="is full"):
                store.run("r").save({"blob": noise(0, 2 << 20)})
            assert small_disk.free_bytes() == free
            assert store.run("r").save({}).step == 1


def test_a_postgres_server_whose_tables_fill_their_disk():
    postgres.require("postgres")
    with (
        postgres.Server(durable=False) as server,
        small_file_system(server.directory / "disk") as disk,
    ):
        owner = server.directory.stat()
        os.chown(disk.path, owner.st_uid, owner.st_gid)
        with server.connect(postgres.ADMIN) as admin:
            admin.execute(f"CREATE TABLESPACE small OWNER {postgres.ROLE} LOCATION '{disk.path}'")
            admin.execute(f"ALTER ROLE {postgres.ROLE} SET default_tablespace = small")
        with casstore.open(server.new_url()) as store:
            run = store.run("r")
            with disk.full(1 << 20):
                with pytest.raises(casstore.StorageError, match="disk is full"):
                    for step in range(100):
                        run.save({"blob": noise(step)})
                assert run.restore() == {"blob": noise(step - 1)}
            assert run.save({"blob": noise(step)}).step == step
            assert store.verify().steps == step + 1
            assert store.verify().ok
