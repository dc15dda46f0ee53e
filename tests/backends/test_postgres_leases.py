"""Run locks as leases, and holders that are paused or cut off."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import casstore
from casstore.backends import Change, Conflict
from casstore.backends._postgres import PostgresBackend, address
from tests.support.postgres_proxy import Proxy


def eventually(probe):
    deadline = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


@pytest.fixture
def schema(postgres_server):
    return postgres_server.new_schema()


@pytest.fixture
def rival(postgres_server, schema):
    with closing(PostgresBackend(postgres_server.url(schema, lease=600))) as backend:
        yield backend


@pytest.fixture
def holder(postgres_server, schema):
    with closing(PostgresBackend(postgres_server.url(schema, lease=0.4))) as backend:
        yield backend


@pytest.fixture
def sql(postgres_server, schema):
    with postgres_server.connect(options=f"-c search_path={schema}") as connection:
        yield connection.execute


def test_a_lapsed_lease_that_nobody_took_is_renewed(holder, rival, sql):
    assert holder.hold(b"a")
    for _ in range(2):
        sql("UPDATE cas_leases SET expires = '2000-01-01'")
        eventually(lambda: rival.held(b"a"))


def test_renewal_goes_on_while_every_other_connection_waits(holder, rival, sql):
    assert holder.hold(b"a")
    with ThreadPoolExecutor(10) as executor, rival.exclusive(b"b"):
        for _ in range(10):
            executor.submit(holder.commit, [Change(b"b", None, None)], {})
        eventually(
            lambda: sql("SELECT count(*) >= 8 FROM pg_locks WHERE NOT granted").fetchone()[0]
        )
        sql("UPDATE cas_leases SET expires = '2000-01-01'")
        eventually(lambda: rival.held(b"a"))


def test_a_holder_that_was_cut_off_cannot_touch_its_successors_lease(
    postgres_server, schema, rival, sql
):
    with Proxy(postgres_server) as proxy:
        url = proxy.url(postgres_server.url(schema, lease=0.4))
        with closing(PostgresBackend(url)) as holder:
            release = holder.hold(b"a")
            assert holder.hold(b"witness")
            proxy.is_cut = True
            eventually(lambda: rival.hold(b"a") if not rival.held(b"witness") else None)
            taken = sql("SELECT * FROM cas_leases ORDER BY expires DESC").fetchone()
            proxy.is_cut = False
            eventually(lambda: rival.held(b"witness"))  # so the holder has renewed what it could
            release()
    assert sql("SELECT * FROM cas_leases").fetchall() == [taken]


def test_closing_releases_leases(postgres_server, schema, rival):
    holder = PostgresBackend(postgres_server.url(schema, lease=600))
    release = holder.hold(b"a")
    holder.close()
    assert not rival.held(b"a")
    release()


def test_a_forked_child_neither_releases_nor_commits_for_its_parent(holder, rival, sql):
    release = rival.hold(b"a")
    with rival.exclusive(b"a"):
        rival.commit([Change(b"a", None, b"1")], {})
        if (pid := os.fork()) != 0:
            assert os.waitpid(pid, 0)[1] == 0
            assert holder.held(b"a") and holder.heads(b"", b"", 1) == []
    if pid == 0:
        try:
            release()
            rival.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert holder.heads(b"", b"", 1) == [(b"a", b"1")]


def test_a_writer_that_stalls_under_exclusive_is_thrown_out(
    postgres_server, schema, rival, monkeypatch
):
    monkeypatch.setattr(address, "_LEAST_IDLE_SECONDS", 0)
    holder = PostgresBackend(postgres_server.url(schema, lease=0.4))
    with closing(holder), holder.exclusive(b"a"):
        rival.commit([Change(b"a", None, b"rival")], {})  # waits for the server to step in
        with pytest.raises(Conflict):
            holder.commit([Change(b"a", None, b"stalled")], {})
    assert rival.heads(b"", b"", 1) == [(b"a", b"rival")]


PAUSED_RECORDER = """
import os, signal, sys, casstore

@casstore.effect(id=lambda invoice: invoice)
def pay(invoice):
    print("paid", invoice)

try:
    with casstore.open(sys.argv[1]) as store, store.record("r") as run:
        run.save({"by": "paused"})
        os.kill(os.getpid(), signal.SIGSTOP)
        for act in (lambda: pay("inv-1"), lambda: run.save({"by": "zombie"})):
            try:
                act()
            except casstore.RunLocked:
                print("fenced")
except casstore.RunLocked:
    pass
"""


def test_a_paused_recorder_is_taken_over_and_fenced(postgres_server, schema, rival):
    command = [sys.executable, "-c", PAUSED_RECORDER, postgres_server.url(schema, lease=0.4)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as paused:
        try:
            assert os.WIFSTOPPED(os.waitpid(paused.pid, os.WUNTRACED)[1])
            store = casstore.open(rival)
            eventually(lambda: [info.status for info in store.runs()] != ["running"])
            with store.record("r") as run:
                assert run.resume() == {"by": "paused"}
                paused.send_signal(signal.SIGCONT)
                assert paused.communicate(timeout=60)[0] == "fenced\nfenced\n"
                assert [info.status for info in store.runs()] == ["running"]
                run.save({"by": "successor"})
        finally:
            paused.kill()
    assert paused.returncode == 0
    assert [run.restore(step.step)["by"] for step in run.history()] == ["paused", "successor"]
