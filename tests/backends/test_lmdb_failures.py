"""A store that cannot be used says why, and loses nothing that was acknowledged."""

import os
import random
import resource
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import lmdb
import pytest

import casstore
from casstore._format.framing import frame
from casstore._format.header import HEADER_KEY
from casstore.backends import Change
from casstore.backends._lmdb import LmdbBackend
from tests.log.processes import in_child, python

NOBODY = 65534
META_BYTES = 152


def state(step):
    return {"n": step, "data": random.Random(step).randbytes(20_000)}


def fill(path, steps=6):
    with casstore.open(path) as store:
        for step in range(steps):
            store.run("r").save(state(step))


def save_until_full(store):
    with pytest.raises(casstore.StorageError, match="full"):
        for step in range(1000):
            store.run("r").save(state(step))
    assert step and store.run("r").restore() == state(step - 1)
    return step


def assert_goes_on(store, steps):
    assert store.run("r").save(state(steps)).step == steps
    assert all(store.run("r").restore(step) == state(step) for step in range(steps + 1))


@pytest.mark.parametrize("limit", [300_000, 409_600])
def test_a_limit_on_file_size(path, limit):
    def child():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        store = casstore.open(path)
        steps = save_until_full(store)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert_goes_on(store, steps)

    in_child(child)


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not allowed here")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk(small_disk):
    ballast = small_disk / "ballast"
    ballast.write_bytes(bytes(500_000))
    with casstore.open(small_disk / "store") as store:
        steps = save_until_full(store)
        with suppress(OSError), ballast.open("ab") as file:
            file.write(bytes(500_000))
        with pytest.raises(casstore.StorageError, match="full"):
            casstore.open(small_disk / "new")
        ballast.unlink()
        assert_goes_on(store, steps)
    fill(small_disk / "new", 1)


def test_a_read_only_store_can_be_read():
    def child():
        if os.geteuid() == 0:
            os.setuid(NOBODY)
        with casstore.open(path) as store:
            assert store.run("r").restore(2) == state(2)
            assert store.stats().steps == len(store.run("r").diff(0, 1)) + 4
            for write in (
                lambda: store.run("r").save({}),
                lambda: store.run("r").fork("f"),
                lambda: store.delete("r"),
                lambda: casstore.open(path / "inner"),
            ):
                with pytest.raises(casstore.StorageError, match="read-only"):
                    write()

    with tempfile.TemporaryDirectory() as name:  # no other user can enter pytest's own
        path = Path(name)
        fill(path)
        (path / "data.mdb").chmod(0o444)
        path.chmod(0o555)
        in_child(child)


def test_a_truncated_or_empty_data_file(path):
    fill(path)
    file = path / "data.mdb"

    def child():
        for size in [*range(file.stat().st_size - 30_000, 0, -8191), 4096, 100, 0]:
            os.truncate(file, size)
            with pytest.raises(casstore.Corrupt, match="truncated" if size else "empty"):
                casstore.open(path)
            assert file.stat().st_size == size

    in_child(child)


@pytest.mark.parametrize("grown_by", ["this process", "another"])
def test_a_file_that_is_truncated_while_open(path, grown_by):
    fill(path)
    file = path / "data.mdb"
    grow = """
        import casstore, os, sys
        casstore.open(sys.argv[1]).run("r").save({"x": os.urandom(10**6)})
    """

    def child():
        run, size = casstore.open(path).run("r"), file.stat().st_size
        if grown_by == "another":
            assert python(grow, path).wait() == 0
        else:
            run.save({"x": random.Random(0).randbytes(10**6)})
        for cut in (size + 8192, size, 0):
            os.truncate(file, cut)
            with pytest.raises(casstore.Corrupt, match=r"truncated|empty"):
                run.restore()

    in_child(child)


def test_a_store_that_is_removed_while_open(store, path):
    store.run("r").save({})
    shutil.rmtree(path)
    with pytest.raises(casstore.StorageError):
        store.run("r").save({})
    fill(path, 1)
    with pytest.raises(casstore.StorageError, match="replaced"):
        store.run("r").save({})


def test_what_is_not_a_store_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for location in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(casstore.StorageError, match="not a casstore store"):
            casstore.open(location)
    with pytest.raises(casstore.NotFound):
        casstore.open(tmp_path / "missing", create=False)
    assert os.listdir(tmp_path) == ["notes.txt"]


@pytest.mark.parametrize("name", ["~no-such-user/store", "loop", "\ud800", "a\0b", "x" * 300])
def test_a_path_that_leads_nowhere(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    os.symlink("loop", "loop")
    with pytest.raises((casstore.InvalidInput, casstore.StorageError)):
        casstore.open(name)
    assert os.listdir() == ["loop"]


def test_a_path_that_is_not_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9")
    fill(path, 1)
    with casstore.open(path) as store:
        store.gc()
        assert_goes_on(store, 1)


def test_another_programs_database_is_left_alone(path):
    with lmdb.open(str(path), lib_version=0) as env, env.begin(write=True) as txn:
        txn.put(b"theirs", b"value")
    before = (path / "data.mdb").read_bytes()
    with pytest.raises(casstore.StorageError, match="not a casstore store"):
        casstore.open(path)
    assert (path / "data.mdb").read_bytes() == before


def set_header(path, **changes):
    header = frame({"format": 1, "read": [], "write": [], "gc": [], **changes}, HEADER_KEY)
    with closing(LmdbBackend(path)) as backend:
        backend.commit([Change(HEADER_KEY, backend.read(HEADER_KEY, None, 0)[0], header)], {})


@pytest.mark.parametrize("change", [{"format": 2}, {"read": ["novelty"]}])
def test_a_newer_store_is_not_opened(path, change):
    fill(path, 1)
    set_header(path, **change)
    with pytest.raises(casstore.StorageError, match="upgrade casstore"):
        casstore.open(path)


@pytest.mark.parametrize("level", ["write", "gc"])
def test_an_unknown_feature_stops_only_what_needs_it(path, level):
    fill(path, 1)
    set_header(path, **{level: ["novelty"]})
    with casstore.open(path) as store:
        assert store.run("r").restore() == state(0)
        with pytest.raises(casstore.StorageError, match="novelty"):
            store.gc()
        if level == "write":
            with pytest.raises(casstore.StorageError, match="novelty"):
                store.run("r").save({})
        else:
            store.run("r").save({})


def test_a_long_list_of_free_pages_is_not_taken_for_damage(path):
    fill(path, 1)
    backend = LmdbBackend(path)
    with casstore.open(backend) as store:
        keys = [b"x%d" % n for n in range(3000)]
        backend.commit([Change(key, None, bytes(5000)) for key in keys], {})
        for count in (1500, *[10] * 20):
            backend.commit([Change(keys.pop(), bytes(5000), None) for _ in range(count)], {})
            casstore.open(path).close()
        assert store.run("r").restore() == state(0)


def meta_flips(every):
    bits = [
        (page * resource.getpagesize() + at, 1 << bit)
        for page in (0, 1)
        for at in range(META_BYTES)
        for bit in range(8)
    ]
    in_numbers = [(at, mask) for at, mask in bits if at % 4096 in (44, 80, 128, 136, 144)]
    return sorted({*bits[::every], *in_numbers})


def assert_right_or_refused(path, steps):
    """What could be read before a save must also be readable after it."""
    with suppress(casstore.Corrupt, casstore.StorageError), casstore.open(path) as store:
        run = store.run("r")
        assert run.restore() == state(steps - 1)
        readable = [run.restore(step) for step in range(steps)]
        assert run.save(state(steps)).step == steps
        try:
            assert [run.restore(step) for step in range(steps + 1)] == [*readable, state(steps)]
        except casstore.Error as error:
            raise AssertionError("a save destroyed data") from error


@pytest.mark.parametrize("steps", [2, 7])
def test_a_flipped_bit_in_a_meta_page_gives_the_latest_state_or_an_error(path, steps):
    fill(path, steps)
    file = path / "data.mdb"
    sound = file.read_bytes()

    def child():
        for at, mask in meta_flips(every=17):
            file.write_bytes(sound[:at] + bytes([sound[at] ^ mask]) + sound[at + 1 :])
            assert_right_or_refused(path, steps)

    in_child(child)
