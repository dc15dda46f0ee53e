"""Processes read a directory at the same time, and a writer still gets its turn."""

import fcntl
import itertools
import os
import select
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from tests.support.locks import is_free
from tests.support.signals import may_handle_signal

PATIENCE_SECONDS = 30

# Answers each command with a line. A slow read lingers inside its LMDB transactions.
WORKER = """
import os, select, sys, time
exec(sys.argv[2])
import casstore

store = casstore.open(sys.argv[1])
run = store.run("r")

def restore():
    return run.restore()["n"]

def save():
    return run.save({"n": restore() + 1}).step

def write():
    return store.run("other").save({}).step

def slow_restore(linger):
    def profile(frame, event, function):
        if event == "c_call" and function.__qualname__ == "Transaction.abort":
            linger()

    sys.setprofile(profile)
    try:
        return restore()
    finally:
        sys.setprofile(None)

def pause():
    sys.setprofile(None)
    print("inside", flush=True)
    input()

def paused_restore():
    return slow_restore(pause)

def restore_for_ever():
    print("reading", flush=True)
    parent = os.getppid()
    while os.getppid() == parent:
        slow_restore(lambda: time.sleep(0.01))

def fork():  # the child lives until the test closes its input
    if not os.fork():
        hangup = select.poll()
        hangup.register(0, select.POLLHUP)
        hangup.poll(60_000)
        os._exit(0)

restore()
print("ready", flush=True)
for command in sys.stdin:
    print(globals()[command.strip()](), flush=True)
"""


class Worker:
    def __init__(self, process):
        self.process = process

    def send(self, command):
        self.process.stdin.write(f"{command}\n".encode())

    def answer(self, seconds=PATIENCE_SECONDS):
        """None if there is none in time."""
        if select.select([self.process.stdout], [], [], seconds)[0]:
            return self.process.stdout.readline().decode().strip()
        return None

    def ask(self, command):
        self.send(command)
        return self.answer()


@pytest.fixture
def start(store, path):
    store.run("r").save({"n": 0})
    with ExitStack() as stack:

        def start(setup=""):
            command = [sys.executable, "-c", WORKER, path, setup]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            worker = Worker(stack.enter_context(subprocess.Popen(command, **pipes)))
            stack.callback(worker.process.kill)
            assert worker.answer() == "ready"
            return worker

        yield start


def wait_for_a_queue(path):
    """Until some process holds the turnstile for longer than it takes to pass."""
    deadline, taken = time.monotonic() + PATIENCE_SECONDS, 0
    while taken < 5:
        assert time.monotonic() < deadline
        taken = 0 if is_free(path / "data.mdb") else taken + 1
        time.sleep(0.01)


@pytest.mark.parametrize("setup", ["", "sys.modules['ctypes'] = None"], ids=["", "no ctypes"])
def test_readers_overlap_and_a_waiting_writer_goes_before_later_ones(start, path, setup):
    first, second, writer = start(setup), start(setup), start(setup)
    assert first.ask("paused_restore") == "inside"
    assert second.ask("restore") == "0"
    writer.send("save")
    wait_for_a_queue(path)
    second.send("restore")
    assert second.answer(0.2) is None and writer.answer(0) is None
    assert first.ask("go on") == "0"
    assert writer.answer() == second.answer() == "1"


@pytest.mark.parametrize("after_gc", [False, True])
def test_a_writer_gets_through_beside_busy_readers(start, store, after_gc):
    writer, readers = start(), [start() for _ in range(4)]
    assert writer.ask("write") == "0"
    if after_gc:  # the idle writer still has the old data file open
        store.gc()
    for reader in readers:
        assert reader.ask("restore") == "0"
    for reader in readers:
        assert reader.ask("restore_for_ever") == "reading"
    for step in range(1, 21):
        assert writer.ask("write") == str(step)
    assert [reader.process.poll() for reader in readers] == [None] * 4


def test_a_writer_that_was_idle_during_gc_waits_at_the_new_file(start, store, path):
    reader, writer = start(), start()
    assert writer.ask("write") == "0"
    store.gc()
    assert reader.ask("restore") == "0"
    assert reader.ask("paused_restore") == "inside"
    writer.send("write")
    wait_for_a_queue(path)
    assert reader.ask("go on") == "0"
    assert writer.answer() == "1"


def test_gc_replaces_the_file_under_busy_readers(start, store):
    readers = [start() for _ in range(3)]
    for reader in readers:
        assert reader.ask("restore_for_ever") == "reading"
    for n in range(1, 4):
        store.run("r").save({"n": n})
        store.gc()
    time.sleep(0.2)
    assert [reader.process.poll() for reader in readers] == [None] * 3
    assert start().ask("restore") == "3"


def test_a_writer_killed_while_it_waits_blocks_nobody_though_its_child_lives(start, path):
    first, second, writer = start(), start(), start()
    assert writer.ask("write") == "0"
    writer.ask("fork")
    assert first.ask("paused_restore") == "inside"
    writer.send("write")
    wait_for_a_queue(path)
    writer.process.kill()
    assert second.ask("restore") == "0"
    first.process.kill()
    assert second.ask("save") == "1"


def test_a_process_that_knows_no_turnstile_still_excludes_readers(start, path):
    """Earlier releases lock only the directory."""
    reader = start()
    assert reader.ask("paused_restore") == "inside"
    assert not is_free(path)
    assert reader.ask("go on") == "0"
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        reader.send("restore")
        assert reader.answer(0.2) is None
    finally:
        os.close(fd)
    assert reader.answer() == "0"


@pytest.mark.parametrize("use", ["restore", "save"])
def test_an_interrupt_anywhere_in_the_backend_leaves_nothing_locked(store, path, use):
    run = store.run("r")
    run.save({})

    def profile(frame, event, function):
        is_backend = frame.f_globals["__name__"].startswith("casstore.backends")
        if is_backend and may_handle_signal(event, function) and next(points) == point:
            raise KeyboardInterrupt

    for point in itertools.count():
        run.save({})
        points = itertools.count()
        sys.setprofile(profile)
        try:
            run.restore() if use == "restore" else run.save({})
            break
        except KeyboardInterrupt:
            assert is_free(path) and is_free(path / "data.mdb"), point
        finally:
            sys.setprofile(None)
    assert point > 20
