"""A holder that stands still is named and given up on. One that is only slow is waited for."""

import _thread
import asyncio
import fcntl
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext

import pytest

import casstore
from casstore import _lock_holders, _stalls
from casstore.backends._lmdb import LmdbBackend, turnstile
from tests.log.processes import in_child
from tests.support.crashing import start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a lock's holder")

LIMIT = 0.5


@pytest.fixture(autouse=True)
def short_limit(monkeypatch):
    monkeypatch.setenv("CASSTORE_STALL_SECONDS", str(LIMIT))


@pytest.fixture
def run(store):
    run = store.run("r")
    run.save({"n": 0})
    return run


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)


@pytest.fixture
def stopped():
    """Starts a function that stops its process, and returns the process once it has."""
    with ExitStack() as stack:

        def stopped(function, *arguments):
            child = start(function, *arguments)
            stack.callback(child.join)
            stack.callback(child.kill)
            os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            return child

        yield stopped


def resume(child):
    os.kill(child.pid, signal.SIGCONT)
    child.join(60)
    assert child.exitcode == 0


def holding(path, mode=fcntl.LOCK_EX, then=stop):
    fcntl.flock(os.open(path, os.O_RDONLY), mode)
    then()


def gives_up_on(child):
    return pytest.raises(casstore.StorageError, match=f"process {child.pid}, which is stopped")


@contextmanager
def counting_waits():
    """Gives the number of times that a caller has waited a full round for the directory."""
    rounds, check = [], _stalls.Stall.check

    def counted(stall):
        if not stall.has_just_failed:
            rounds.append(1)
        return check(stall)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_stalls.Stall, "check", counted)
        yield rounds


def test_a_writer_stopped_in_its_commit_is_named_and_nothing_is_lost(run, path, stopped, caplog):
    def save():
        def profile(frame, event, function):
            if event == "c_call" and function.__qualname__ == "Transaction.commit":
                sys.setprofile(None)
                stop()

        sys.setprofile(profile)
        run.save({"n": 1})

    child = stopped(save)
    for use in (lambda: run.save({"n": -1}), run.restore, lambda: casstore.open(path)):
        with gives_up_on(child):
            use()
    assert f"held by process {child.pid}, which is stopped" in caplog.text
    resume(child)
    run.save({"n": 2})
    assert [run.restore(each.step)["n"] for each in run.history()] == [0, 1, 2]


def test_a_wait_ends_well_when_the_holder_goes_on(path, stopped, monkeypatch):
    monkeypatch.setenv("CASSTORE_STALL_SECONDS", "inf")
    with casstore.open(path) as store:
        child = stopped(holding, path)
        monkeypatch.setattr(_stalls, "holders_of", lambda _: resume(child) or [])
        assert store.run("r").save({}).step == 0


def test_reads_go_on_beside_a_stopped_reader_and_a_writer_that_waits(run, path, stopped):
    reader = stopped(holding, path, fcntl.LOCK_SH)
    with gives_up_on(reader):
        run.save({})
    assert run.restore() == {"n": 0}
    stopped(holding, path / "data.mdb")
    assert run.restore() == {"n": 0}


def test_a_process_stopped_in_the_turnstile_is_passed(run, store, path, stopped, monkeypatch):
    stopped(holding, path / "data.mdb")
    run.save({"n": 1})
    monkeypatch.setattr(turnstile, "wait_for_lock", None)  # only the first use waits
    assert run.save({"n": 2}).step == run.restore()["n"]
    assert store.verify().ok


def test_a_stopped_gc_stops_only_another_gc(run, store, path, stopped):
    def sweep():
        with closing(LmdbBackend(path)) as backend:
            backend.sweep(lambda _, data: stop() or data)

    run.save({"data": os.urandom(50_000)})
    store.gc()
    child = stopped(sweep)
    run.save({"n": 2})
    with gives_up_on(child):
        store.gc()
    child.kill()
    child.join()
    store.gc()
    assert run.restore() == {"n": 2} and store.verify().ok


def test_a_salvage_names_a_stopped_writer(run, store, path, stopped, tmp_path):
    with casstore.open(tmp_path / "new") as new:
        child = stopped(holding, path)
        with gives_up_on(child):
            store.copy(new, salvage=True)
        resume(child)
        store.copy(new, salvage=True)
        assert new.run("r").restore() == {"n": 0}


def test_a_stopped_key_rotation_is_named_and_no_key_is_lost(stopped, tmp_path):
    def rotate():
        os.urandom = lambda size: stop() or bytes(size)  # a key is drawn under the lock
        ring.rotate()

    ring = casstore.Keyring.create(tmp_path / "ring")
    child = stopped(rotate)
    with gives_up_on(child):
        ring.rotate()
    resume(child)
    ring.rotate()
    assert len(ring.data_keys()) == 3


def test_a_stopped_recording_refuses_another_at_once(store, stopped):
    def record():
        with store.record("job"):
            stop()

    child = stopped(record)
    with pytest.raises(casstore.RunLocked), store.record("job"):
        pass
    resume(child)


def test_a_recording_that_fails_in_a_stall_frees_its_run(store, path, stopped):
    with pytest.raises(casstore.StorageError, match="stopped"), store.record("job") as job:
        job.save({"n": 1})
        child = stopped(holding, path)
        job.save({"n": 2})
    resume(child)
    with store.record("job") as job:
        assert job.resume() == {"n": 1}


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_slow_holder_is_waited_for(run, path, stopped, monkeypatch, caplog, is_seen):
    def work():
        stop()
        end = time.monotonic() + 4 * LIMIT
        while time.monotonic() < end:
            if not is_seen:  # all that shows of a process in another container
                os.utime(path / "data.mdb")

    if not is_seen:
        monkeypatch.setattr(_lock_holders, "_pids", lambda _: [])
    child = stopped(holding, path, fcntl.LOCK_SH, work)
    os.kill(child.pid, signal.SIGCONT)
    assert run.save({}).step == 1
    assert (f"process {child.pid}" if is_seen else "another process") in caplog.text


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_holder_that_sleeps_for_ever_is_given_up_on(run, path, stopped, monkeypatch, is_seen):
    if not is_seen:
        monkeypatch.setattr(_lock_holders, "_pids", lambda _: [])
    child = stopped(holding, path, fcntl.LOCK_EX, lambda: (stop(), signal.pause()))
    os.kill(child.pid, signal.SIGCONT)
    who = f"process {child.pid}" if is_seen else "another process"
    with pytest.raises(casstore.StorageError, match=f"held by {who}: it has made no progress"):
        run.save({})


def from_threads(runs):
    with ThreadPoolExecutor(len(runs)) as pool:
        uses = [pool.submit(run.save, {}) for run in runs[1:]] + [pool.submit(runs[0].latest)]
        return [use.exception() for use in uses]


def from_tasks(runs):
    async def together():
        return await asyncio.gather(*(run.asave({}) for run in runs), return_exceptions=True)

    return asyncio.run(together())


@pytest.mark.parametrize("callers", [from_threads, from_tasks])
def test_queued_callers_share_one_wait_and_leave_one_descriptor(run, store, path, stopped, callers):
    child = stopped(holding, path)
    before = len(os.listdir("/proc/self/fd"))
    with counting_waits() as rounds:
        errors = callers([store.run(f"run {n % 10}") for n in range(30)])
    assert all(f"process {child.pid}" in str(error) for error in errors)
    assert len(rounds) < 15
    assert len(os.listdir("/proc/self/fd")) <= before + 2  # the child's fork closed the map's two
    resume(child)
    assert [each.name for each in store.runs()] == ["r"]


@pytest.mark.parametrize("is_recording", [False, True])
def test_ctrl_c_ends_the_wait_and_the_cleanup_after_it(path, stopped, monkeypatch, is_recording):
    monkeypatch.setenv("CASSTORE_STALL_SECONDS", "inf")
    monkeypatch.setattr(_stalls, "_INTERRUPTED_SECONDS", LIMIT)

    def look(lock):
        if not sent:
            sent.append(signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
        return _lock_holders.holders_of(lock)

    sent = []
    monkeypatch.setattr(_stalls, "holders_of", look)
    with casstore.open(path) as store:
        block = store.record("r") if is_recording else nullcontext(store.run("r"))
        with pytest.raises(KeyboardInterrupt), block as run:
            child = stopped(holding, path)
            run.save({"n": -1})
        resume(child)
        in_child(lambda: store.run("other").save({}))
        with store.record("r") as run:
            assert run.save({}).step == 0


def test_without_threads_the_wait_polls(run, path, stopped, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    child = stopped(holding, path)

    def wait():
        monkeypatch.setattr(_thread, "start_new_thread", refuse)
        with gives_up_on(child):
            run.save({})

    in_child(wait)


@pytest.mark.parametrize("text", ["soon", "0", "-1", "nan"])
def test_a_bad_limit_is_refused(path, monkeypatch, text):
    monkeypatch.setenv("CASSTORE_STALL_SECONDS", text)
    with pytest.raises(casstore.InvalidInput, match="CASSTORE_STALL_SECONDS"):
        casstore.open(path)
