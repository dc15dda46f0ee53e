"""Recordings need few descriptors, a lack of them is named, and Ctrl-C leaks none."""

import asyncio
import fcntl
import itertools
import os
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

import casstore
from casstore.backends._lmdb import LmdbBackend, descriptors, waiting
from casstore.backends._lmdb.raw_store import read_directory
from tests.compatibility.test_features import release  # noqa: F401
from tests.log.processes import in_child
from tests.support.crashing import die, killed
from tests.support.fresh import python
from tests.support.locks import is_free
from tests.support.signals import may_handle_signal

NAMES = [f"job {n}" for n in range(300)]


def limit_files(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def open_files(path):
    links = []
    for fd in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            links.append(os.readlink(f"/proc/self/fd/{fd}"))
    return sorted(link for link in links if link.startswith(str(path)))


def in_threads(store):
    everyone = threading.Barrier(len(NAMES), timeout=50)

    def job(name):
        with store.record(name) as run:
            everyone.wait()
            run.save({"paid": name})

    with ThreadPoolExecutor(len(NAMES)) as pool:
        list(pool.map(job, NAMES))


def in_tasks(store):
    async def job(name, everyone):
        async with store.record(name) as run:
            await everyone.wait()
            await run.asave({"paid": name})

    async def together():
        everyone = asyncio.Barrier(len(NAMES))
        await asyncio.gather(*(job(name, everyone) for name in NAMES))

    asyncio.run(together())


@pytest.mark.parametrize("record_all", [in_threads, in_tasks])
def test_300_recordings_at_once_under_a_limit_of_256_files(path, record_all):
    def child():
        limit_files(256)
        with casstore.open(path) as store:
            record_all(store)
            assert all(store.run(name).restore() == {"paid": name} for name in NAMES)
        assert os.listdir(path) == ["data.mdb"] and not open_files(path)

    in_child(child)


def test_the_first_release_is_excluded_from_exactly_the_runs_that_are_held(release, path):  # noqa: F811
    names = NAMES[:40]
    code = f"""
        import casstore
        store = casstore.open({str(path)!r})
        store.gc()
        for n, name in enumerate({names}):
            try:
                with store.record(name):
                    pass
            except casstore.RunLocked:
                print(n)
    """

    def child():
        limit_files(64)
        with casstore.open(path) as store, ExitStack() as stack:
            blocks = [stack.enter_context(ExitStack()) for _ in names]
            for block, name in zip(blocks, names, strict=True):
                block.enter_context(store.record(name))
            assert len(open_files(path)) < 15
            for block in blocks[1::2]:
                block.close()
            assert python(code, release).split() == [str(n) for n in range(0, 40, 2)]

    in_child(child)


def test_runs_whose_locks_shared_a_file_resume_one_by_one_after_a_crash(store, path):
    def crash():
        limit_files(64)
        with ExitStack() as stack:
            for name in NAMES[:20]:
                stack.enter_context(store.record(name))
            die()

    killed(crash)
    assert max(lock.stat().st_nlink for lock in path.glob("*.lock")) > 1
    with ExitStack() as stack:
        for name in NAMES[:20]:
            stack.enter_context(store.record(name))
    assert os.listdir(path) == ["data.mdb"]


def test_a_file_system_without_hard_links_names_the_limit(store, path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    def child():
        limit_files(64)
        monkeypatch.setattr(os, "link", refuse)
        with pytest.raises(casstore.StorageError, match=r"64.*ulimit -n"), ExitStack() as stack:
            for name in NAMES:
                stack.enter_context(store.record(name))
        assert os.listdir(path) == ["data.mdb"]

    in_child(child)


def record(store, path):
    with store.record("job") as run:
        run.save({})


USES = {
    "open": lambda store, path: casstore.open(path).close(),
    "create": lambda store, path: casstore.open(path.with_name("new")).close(),
    "record": record,
    "gc": lambda store, path: store.gc(),
    "verify": lambda store, path: store.verify().ok or sys.exit("false damage"),
}


def test_each_use_works_or_names_the_limit_however_few_descriptors_are_left(store, path):
    store.run("r").save({"data": os.urandom(20_000)})
    for name, use in USES.items():  # Python itself needs descriptors to load modules
        if name != "create":
            use(store, path)

    def child(use):
        limit_files(100)
        ballast = []
        with suppress(OSError):
            while True:
                ballast.append(os.dup(0))
        for refusals in itertools.count():  # noqa: B007
            try:
                use(store, path)
                break
            except casstore.StorageError as error:
                assert "100" in str(error) and "ulimit -n" in str(error)
            os.close(ballast.pop())
        assert refusals
        for fd in ballast:
            os.close(fd)
        assert store.verify().ok and all(map(is_free, [path, *path.iterdir()]))
        store.close()
        assert not open_files(path.parent)

    for use in USES.values():
        in_child(lambda use=use: child(use))


def interruptions(work, stride=1):
    """Interrupts `work` at one point after another, and yields while the traceback is alive."""
    ours = ("casstore.backends", "casstore._interrupts", "casstore._disk", "contextlib")

    def profile(frame, event, function):
        is_ours = frame.f_globals.get("__name__", "").startswith(ours)
        if is_ours and may_handle_signal(event, function) and next(points) == point:
            raise KeyboardInterrupt

    for point in itertools.count(step=stride):
        points = itertools.count()
        sys.setprofile(profile)
        try:
            work()
            sys.setprofile(None)
            if next(points) <= point:
                break
        except KeyboardInterrupt:
            yield point
        finally:
            sys.setprofile(None)
    assert point > 10


def in_another_thread(work):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(30)
    assert not thread.is_alive()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
class TestInterrupts:
    """An interrupt in a generator that is being freed is reported as unraisable."""

    @pytest.mark.parametrize("is_linked", [False, True])
    def test_taking_and_releasing_a_run(self, backend, path, monkeypatch, is_linked):
        def work():
            releases.append(backend.hold(b"key"))
            releases[0]()

        monkeypatch.setattr(descriptors, "are_scarce", lambda: is_linked)
        release_other, releases = backend.hold(b"other"), []
        before = open_files(path)
        for point in interruptions(work):
            while releases:
                releases.pop()()
            assert not backend.held(b"key") and backend.held(b"other"), point
            assert open_files(path) == before and is_free(path), point
        release_other()
        assert os.listdir(path) == ["data.mdb"]

    def test_an_exclusive_block(self, backend, path):
        def work():
            with backend.exclusive(b"a"), backend.exclusive(b"b"):
                pass

        for point in interruptions(work):
            assert is_free(path) and is_free(path / "data.mdb"), point
            in_another_thread(backend.disk_bytes)

    def test_a_sweep(self, store, backend, path):
        store.run("r").save({"n": 1})
        for point in interruptions(lambda: backend.sweep(lambda _, data: data), stride=7):
            assert all(map(is_free, [path, *path.iterdir()])), point
            assert not [name for name in open_files(path) if ".lock" in name or ".new" in name]
            assert store.run("r").restore() == {"n": 1}

    def test_reading_for_a_salvage(self, path):
        def work():
            with read_directory(path):
                pass

        LmdbBackend(path).close()
        for point in interruptions(work):
            deadline = time.monotonic() + 30
            while open_files(path):  # a wait that was left is closed by its own thread
                assert time.monotonic() < deadline, point

    def test_opening_and_closing(self, path):
        def work():
            opened.append(LmdbBackend(path))
            opened[0].close()

        opened = []
        LmdbBackend(path).close()
        for point in interruptions(work):
            while opened:
                opened.pop().close()
            assert not open_files(path), point

    @pytest.mark.parametrize("name", ["", "data.mdb"])
    def test_a_wait(self, path, name):
        def work():
            fcntl.flock(rival, fcntl.LOCK_EX)
            backend.disk_bytes()

        def unlock_when_asked(fd, mode):
            fcntl.flock(rival, fcntl.LOCK_UN)
            fcntl.flock(fd, mode)

        with closing(LmdbBackend(path)) as backend, pytest.MonkeyPatch.context() as patch:
            rival = os.open(path / name, os.O_RDONLY)
            patch.setattr(waiting.syscalls, "lock", unlock_when_asked)
            for point in interruptions(work):
                deadline = time.monotonic() + 30
                while waiting._given_up:
                    assert time.monotonic() < deadline
                fcntl.flock(rival, fcntl.LOCK_UN)
                assert is_free(path) and is_free(path / "data.mdb"), point
            os.close(rival)
        assert not open_files(path)
