"""The known ways in which LMDB loses data or crashes, each shown not to happen."""

import os
import random
import shutil
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import lmdb
import pytest

import casstore
from casstore import _disk
from casstore._format import rows
from casstore._format.heads import run_key
from casstore.backends._lmdb import LmdbBackend, directory, mapping, tables
from tests.log.fuzzing import limit_address_space
from tests.log.processes import forked, in_child, python


def blob(seed, size=1 << 20):
    return {"data": random.Random(seed).randbytes(size)}


def mapped_file(backend):
    return backend._directory.file


@pytest.fixture
def small_map(monkeypatch):
    monkeypatch.setattr(mapping, "_MAP_HEADROOM", 1 << 20)


def test_a_write_whose_environment_was_closed_under_it_raises(backend):
    file = mapped_file(backend)

    def write(txn):
        txn.put(b"zzz", b"lost")
        file.close()

    with pytest.raises(lmdb.Error):
        file.transact(write, write=True)
    assert file.transact(lambda txn: txn.get(b"zzz")) is None


def test_closing_beside_a_writer_loses_no_acknowledged_step(path):
    store, started, acknowledged = casstore.open(path), threading.Event(), []

    def write():
        with pytest.raises(casstore.StorageError, match="closed"):
            while True:
                acknowledged.append(store.run("r").save({}))
                started.set()

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        started.wait()
        store.close()
        writing.result()
    with casstore.open(path) as store:
        assert list(store.run("r").history()) == acknowledged


def test_the_file_format_does_not_depend_on_the_environment(path, monkeypatch):
    monkeypatch.setenv("LMDB_DEFAULT_LIB_VERSION", "1")
    with python(
        "import casstore, sys; casstore.open(sys.argv[1]).run('r').save({})", path
    ) as child:
        assert child.wait() == 0
    assert (path / "data.mdb").read_bytes()[16:24] == bytes.fromhex("dec0efbe 01000000")


def test_a_store_opens_many_times_in_one_process_under_any_spelling(path, tmp_path):
    (tmp_path / "link").symlink_to(path)

    def visit(number):
        with casstore.open([path, tmp_path / "link", f"{path}/../store"][number % 3]) as store:
            return store.run("r").save({}).step

    casstore.open(path).close()
    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(visit, range(90))) == list(range(90))


def test_a_child_that_closes_and_reopens_leaves_its_parent_unharmed(store, path):
    store.run("r").save(blob(0, 50_000))

    def child():
        store.close()
        with casstore.open(path) as own:
            own.run("r").save(blob(1, 50_000))

    in_child(child)
    assert [store.run("r").restore(n) for n in (0, 1)] == [blob(0, 50_000), blob(1, 50_000)]


def test_copying_the_directory_does_not_void_the_write_lock(store, backend, path, tmp_path):
    run = store.run("r")
    run.save({"by": "parent"})
    with backend.exclusive(run_key("r")):
        shutil.copytree(path, tmp_path / "copy")
        probe = """
            import fcntl, os, sys
            try:
                fcntl.flock(os.open(sys.argv[1], os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                print("locked")
        """
        assert python(probe, path).communicate()[0] == "locked\n"
    with casstore.open(tmp_path / "copy") as copy:
        assert copy.run("r").restore() == {"by": "parent"}


def test_there_is_no_lock_file_and_every_file_is_private(path):
    mask = os.umask(0)
    try:
        with casstore.open(backend := LmdbBackend(path)) as store:
            store.run("r").save(blob(0, 50_000))
            backend.sweep(lambda _, data: data)
            assert os.listdir(path) == ["data.mdb"]
            release = backend.hold(b"key")
            modes = [stat.S_IMODE(each.stat().st_mode) for each in (path, *path.iterdir())]
            release()
    finally:
        os.umask(mask)
    assert modes == [0o700, 0o600, 0o600]


def test_the_map_grows_under_reading_threads(small_map, store):
    run, done = store.run("r"), threading.Event()
    run.save(blob(0, 50_000))

    def read():
        while not done.is_set():
            assert run.restore(0) == blob(0, 50_000)

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for seed in range(1, 4):
                run.save(blob(seed, 3 << 20))
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [None, None]
    assert run.restore() == blob(3, 3 << 20)


def test_the_map_follows_growth_by_another_process(small_map, store, path):
    store.run("r").save({})
    grow = """
        import casstore, random, sys
        casstore.open(sys.argv[1]).run("r").save({"data": random.Random(1).randbytes(6 << 20)})
    """
    with python(grow, path) as child:
        assert child.wait() == 0
    assert store.run("r").restore() == blob(1, 6 << 20)
    assert store.run("r").save({}).step == 2


def test_stores_open_under_a_limit_on_address_space(tmp_path):
    def child():
        limit_address_space(500 << 20)
        stores = [casstore.open(tmp_path / str(number)) for number in range(5)]
        assert [store.run("r").save(blob(0)).step for store in stores] == [0] * 5
        limit_address_space(16 << 20)
        with pytest.raises(casstore.StorageError, match="memory"):
            casstore.open(tmp_path / "one too many")

    in_child(child)


def test_more_than_126_stores_and_readers(tmp_path):
    stores = [casstore.open(tmp_path / str(number)) for number in range(130)]
    run, barrier = stores[0].run("r"), threading.Barrier(130, timeout=60)
    run.save({})

    def read(_):
        history = run.history()
        first = next(history)
        barrier.wait()
        return first.step

    with ThreadPoolExecutor(130) as pool:
        assert list(pool.map(read, range(130))) == [0] * 130
    for store in stores:
        store.close()


@pytest.mark.parametrize("use", ["read", "write"])
def test_a_process_killed_in_a_transaction_blocks_nobody_and_pins_nothing(store, path, use):
    store.run("r").save({})
    stuck = f"""
        import pathlib, sys, time
        from casstore.backends._lmdb import LmdbBackend
        directory = LmdbBackend(pathlib.Path(sys.argv[1]))._directory
        wait = lambda txn: (print("inside", flush=True), time.sleep(60))
        directory.locked(directory.{use}_under_lock, wait, shared={use == "read"})
    """
    with python(stuck, path) as child:
        assert child.stdout.readline() == "inside\n"
        child.kill()
    for n in range(100):
        store.run("r").save({"n": n})
    assert (path / "data.mdb").stat().st_size < 200_000


def test_a_lock_is_not_kept_alive_by_a_forked_child(backend):
    release = backend.hold(b"key")
    reading, writing = os.pipe()
    wait = forked(lambda: os.read(reading, 1))
    release()
    assert not backend.held(b"key")
    os.write(writing, b"x")
    wait()
    os.close(reading)
    os.close(writing)


def test_a_program_that_is_started_inherits_no_file_of_the_store(store, path):
    store.run("r").save({})
    listing = subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False, text=True)
    assert str(path) not in listing


def test_commits_and_new_directories_are_flushed(tmp_path, monkeypatch):
    flushed, flush = [], directory.flush
    for module in (directory, _disk):
        monkeypatch.setattr(module, "flush", lambda path: (flushed.append(path), flush(path)))
    path = tmp_path / "a" / "b"
    with casstore.open(backend := LmdbBackend(path)):
        flags = mapped_file(backend)._env.flags()
    assert flags["sync"] and flags["metasync"] and not flags["writemap"]
    assert {tmp_path, tmp_path / "a", path, path / "data.new"} <= set(flushed)


def test_a_rename_that_a_killed_sweep_did_not_flush_is_flushed_before_a_commit(
    store, path, monkeypatch
):
    store.run("r").save({})
    shutil.copy(path / "data.mdb", path / "data.new")
    (path / "data.new").replace(path / "data.mdb")
    flushed = []
    monkeypatch.setattr(directory, "flush", flushed.append)
    store.run("r").save({})
    store.run("r").save({})
    assert flushed == [path]


@pytest.mark.parametrize("page_bytes", [16 << 10, 32 << 10])
def test_a_store_from_a_machine_with_larger_pages(path, page_bytes):
    path.mkdir()
    file = path / "data.mdb"
    lmdb.open(str(file), subdir=False, lock=False, lib_version=0).close()
    empty = file.read_bytes()
    metas = [empty[: len(empty) // 2], empty[len(empty) // 2 :]]
    size = page_bytes.to_bytes(4, sys.byteorder)
    file.write_bytes(b"".join((m[:40] + size + m[44:152]).ljust(page_bytes, b"\0") for m in metas))
    with lmdb.open(str(file), subdir=False, lock=False) as env, env.begin(write=True) as txn:
        assert env.stat()["psize"] == page_bytes
        tables.write_stamp(txn, 0, 0)
    states = [blob(seed, 700 * seed) for seed in range(40)]
    for state in states:
        with casstore.open(path) as store:
            store.run("r").save(state)
    with casstore.open(backend := LmdbBackend(path)) as store:
        assert backend.check() == []
        for _ in range(2):
            assert [store.run("r").restore(step) for step in range(40)] == states
            store.gc()


def test_a_sweep_erases_and_shrinks_and_an_idle_process_follows_it(store, path):
    store.run("gone-name").save(blob(0))
    store.run("kept").save({"n": 0})
    store.delete("gone-name")
    sweep = """
        import pathlib, sys
        from casstore.backends._lmdb import LmdbBackend
        LmdbBackend(pathlib.Path(sys.argv[1])).sweep(lambda _, data: data)
    """
    with python(sweep, path) as child:
        assert child.wait() == 0
    content = (path / "data.mdb").read_bytes()
    assert len(content) < 100_000
    assert b"gone-name" not in content and blob(0)["data"][:32] not in content
    store.run("kept").save({"n": 1})
    store.close()
    with casstore.open(path) as reopened:
        assert reopened.run("kept").restore() == {"n": 1}


def test_a_restore_makes_few_transactions_however_many_chunks_it_reads(store, backend, monkeypatch):
    store.run("r").save(blob(0, 8 << 20))
    file, calls = mapped_file(backend), []
    transact = file.transact
    monkeypatch.setattr(file, "transact", lambda work: (calls.append(1), transact(work))[1])
    store.run("r").restore()
    assert len(calls) == 2


def test_a_row_that_ends_just_past_one_read_of_the_decompressor(store):
    """zstandard stops at the end of its input, though it still holds output."""
    generate = random.Random(0)
    state = {str(n): generate.randbytes(508) for n in range(2048)}
    store.run("r").save(state)
    assert store.run("r").restore() == state
    for data in (generate.randbytes(rows._READ_BYTES + 1), bytes(2 * rows._READ_BYTES + 1)):
        for payload in (rows.Stream(b"").compress(data), rows.compress_whole(data, b"", 1)):
            assert rows.decompress(payload, len(data), b"") == data
