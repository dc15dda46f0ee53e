"""Every wait for the server ends: at Ctrl-C, or at a deadline with an error that says why."""

import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest

import casstore
from casstore._format.heads import run_key
from casstore.backends import Change
from casstore.backends._postgres import PostgresBackend, address, patience, session, stalls
from tests.support import crashing
from tests.support.postgres import ADMIN


@pytest.fixture
def schema(postgres_server):
    """With its tables, which a busy machine may not make within a test's short `timeout`."""
    name = postgres_server.new_schema()
    casstore.open(postgres_server.url(name)).close()
    return name


@pytest.fixture
def sql(postgres_server):
    with postgres_server.connect(ADMIN) as connection:
        yield lambda *query: connection.execute(*query).fetchall()


def sessions(sql, name, condition="true"):
    query = f"SELECT pid FROM pg_stat_activity WHERE application_name = %s AND {condition}"
    return [pid for (pid,) in sql(query, [name])]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def ctrl_c_when(condition):
    def press():
        until(condition)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as executor, pytest.raises(KeyboardInterrupt):
            executor.submit(press)
            yield
    finally:
        signal.signal(signal.SIGINT, before)


def main_thread_is_in(function):
    frame = sys._current_frames()[threading.main_thread().ident]
    while frame and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame is not None


@contextmanager
def stopped_in_a_transaction(url):
    """A process that is stopped with the lock of run "r", as in the middle of deleting it."""

    def stop():
        backend = PostgresBackend(url)
        with backend.exclusive(run_key("r")):
            os.kill(os.getpid(), signal.SIGSTOP)

    child = crashing.start(stop)
    try:
        assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
        yield
    finally:
        child.kill()
        child.join()


@contextmanager
def only_connection_taken(backend):
    taken, may_leave = threading.Event(), threading.Event()

    def occupy():
        with backend.exclusive(b"other"):
            taken.set()
            may_leave.wait(120)

    with ThreadPoolExecutor(1) as executor:
        occupier = executor.submit(occupy)
        try:
            assert taken.wait(60)
            yield
        finally:
            may_leave.set()
        occupier.result()


def test_ctrl_c_in_the_wait_for_a_connection_leaks_none(postgres_server, schema, sql, monkeypatch):
    monkeypatch.setattr(session, "_MAX_CONNECTIONS", 1)
    backend = PostgresBackend(postgres_server.url(schema, application_name=schema))
    with casstore.open(backend) as store:
        with only_connection_taken(backend):
            with ctrl_c_when(lambda: main_thread_is_in("_wait_for_turn")), store.record("r"):
                pytest.fail("there was no connection to record with")
            assert sql(f"SELECT FROM {schema}.cas_leases") == []
        with store.record("r") as run:
            assert run.save({"n": 0}).step == 0
    until(lambda: not sessions(sql, schema))


def test_ctrl_c_in_the_wait_for_a_lease_leaves_none(postgres_server, schema, sql):
    """A statement that was merely abandoned would take the lease once the table is free."""
    url = postgres_server.url(schema, application_name=schema, lease=600)
    with casstore.open(url) as store, postgres_server.connect() as blocker:
        blocker.execute(
            f"CREATE FUNCTION {schema}.wait() RETURNS trigger LANGUAGE plpgsql AS"
            " 'BEGIN PERFORM pg_advisory_xact_lock(17); RETURN NEW; END';"
            f"CREATE TRIGGER wait BEFORE INSERT ON {schema}.cas_leases"
            f" FOR EACH ROW EXECUTE FUNCTION {schema}.wait(); SELECT pg_advisory_lock(17)"
        )
        waiting = partial(sessions, sql, schema, "wait_event = 'advisory'")
        with ctrl_c_when(waiting), store.record("r"):
            pytest.fail("there was no lease to record with")
        assert not waiting()
        blocker.execute("SELECT pg_advisory_unlock(17)")
        with store.record("r") as run:
            assert run.save({"n": 0}).step == 0


def test_the_wait_for_a_connection_has_a_deadline(postgres_server, schema, monkeypatch):
    monkeypatch.setattr(session, "_MAX_CONNECTIONS", 1)
    with closing(PostgresBackend(postgres_server.url(schema, timeout=2))) as backend:
        message = "connections .* timeout= in the URL"
        with only_connection_taken(backend), pytest.raises(casstore.StorageError, match=message):
            backend.commit([Change(b"a", None, b"1")], {})
        backend.commit([Change(b"a", None, b"1")], {})


def test_the_server_frees_the_lock_of_a_stopped_process(postgres_server, schema, monkeypatch):
    monkeypatch.setattr(address, "_LEAST_IDLE_SECONDS", 0)
    with casstore.open(postgres_server.url(schema)) as store:
        store.run("r").save({"n": 0})
        with stopped_in_a_transaction(postgres_server.url(schema, lease=1)):
            assert store.run("r").save({"n": 1}).step == 1


def test_a_lock_that_stays_with_a_stopped_process_is_reported(
    postgres_server, schema, sql, monkeypatch, caplog
):
    monkeypatch.setattr(patience, "_WARNING_SECONDS", 0.5)
    monkeypatch.setattr(stalls, "_PROBE_SECONDS", 60)
    holder = postgres_server.url(schema, lease=600, application_name=schema)
    with casstore.open(postgres_server.url(schema, timeout=2)) as store:
        store.run("r").save({"n": 0})
        with stopped_in_a_transaction(holder), ThreadPoolExecutor(3) as executor:
            [pid] = sessions(sql, schema, "state = 'idle in transaction'")
            assert store.run("r").restore() == {"n": 0}
            store.run("other").save({})
            saves = [executor.submit(store.run("r").save, {"n": -1}) for _ in range(3)]
            for wait in (*(save.result for save in saves), store.gc):
                with pytest.raises(casstore.StorageError, match=f"process {pid} holds") as caught:
                    wait()
            assert "for a lock" in caplog.text
            sql(re.search(r"SELECT \S+\)", str(caught.value))[0])
            assert store.run("r").save({"n": 1}).step == 1


def test_a_holder_that_is_at_work_is_waited_for(postgres_server, schema, monkeypatch):
    verdicts = []

    def diagnose(*arguments):
        verdicts.append(stalls.diagnose(*arguments))
        return verdicts[-1]

    monkeypatch.setattr("casstore.backends._postgres.pool.diagnose", diagnose)
    monkeypatch.setattr(stalls, "_PROBE_SECONDS", 60)
    with (
        closing(PostgresBackend(postgres_server.url(schema))) as holder,
        closing(PostgresBackend(postgres_server.url(schema, timeout=3))) as waiter,
        ThreadPoolExecutor(1) as executor,
    ):
        with holder.exclusive(b"a"):
            commit = executor.submit(waiter.commit, [Change(b"a", None, b"1")], {})
            until(lambda: holder.heads(b"a", b"", 1) or verdicts)
        commit.result()
    assert verdicts == [None]


def test_a_server_process_that_is_stopped_is_given_up(postgres_server, schema, sql, monkeypatch):
    monkeypatch.setattr("casstore.backends._postgres.connection._CANCEL_SECONDS", 0.2)
    with casstore.open(postgres_server.url(schema, timeout=2, application_name=schema)) as store:
        store.run("r").save({"n": 0})
        until(lambda: len(sessions(sql, schema)) == 1)  # `open` used another for a moment
        [pid] = sessions(sql, schema)
        os.kill(pid, signal.SIGSTOP)
        try:
            with pytest.raises(casstore.StorageError, match="timeout= in the URL"):
                store.run("r").restore()
            assert store.run("r").save({"n": 1}).step == 1
        finally:
            os.kill(pid, signal.SIGCONT)
