"""Round trips, and connections that fail at the worst moment."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from random import Random

import pytest

import casstore
from casstore.backends import Change, Conflict
from casstore.backends._postgres import PostgresBackend, session
from tests.support import postgres
from tests.support.postgres_proxy import Proxy


@pytest.fixture
def url(postgres_server):
    return postgres_server.new_url()


@pytest.fixture
def proxy(postgres_server):
    with Proxy(postgres_server) as started:
        yield started


@pytest.fixture
def far(proxy, url):
    with closing(PostgresBackend(proxy.url(url))) as backend:
        yield backend


@pytest.fixture
def near(url):
    with closing(PostgresBackend(url)) as backend:
        yield backend


def states(run):
    return [run.restore(snapshot.step) for snapshot in run.history()]


def head(backend, key=b"a"):
    return backend.read(key, None, 0)[0]


@pytest.mark.parametrize("isolation", ["read\\ committed", "serializable"])
def test_a_save_is_one_round_trip_and_a_restore_at_most_three(postgres_server, proxy, isolation):
    url = proxy.url(
        postgres_server.new_url(options=f"-c default_transaction_isolation={isolation}")
    )
    random, messages, trips = Random(0), [], []
    with casstore.open(url) as store:
        run = store.run("r")
        run.save({})
        for step in range(1, 260):  # several segments, and some messages that become chunks
            messages.append(random.randbytes(60_000 if step % 50 == 0 else 300).hex())
            before = proxy.round_trips
            run.save({"messages": messages, "step": step})
            trips.append(proxy.round_trips - before)
    # A save that starts a new segment also reads back the chunks that it builds on.
    assert trips.count(1) >= len(trips) - 3 and max(trips) <= 2
    with casstore.open(url) as store:
        for step in [None, *range(1, 260, 9)]:
            before = proxy.round_trips
            restored = store.run("r").restore(step)
            assert 1 <= proxy.round_trips - before <= 3
            assert restored["messages"] == messages[:step]


@pytest.mark.parametrize("fault", [Proxy.lose_reply, Proxy.lose_request])
def test_a_save_is_applied_once_though_another_writer_got_in(proxy, url, fault):
    with casstore.open(proxy.url(url)) as mine, casstore.open(url) as theirs:
        run = mine.run("r")
        run.save({"by": "first"})
        lost = fault(proxy, b"cas_commit", then=lambda: theirs.run("r").save({"by": "them"}))
        snapshot = run.save({"by": "me"})
        assert lost.is_set()
        order = ["me", "them"] if fault is Proxy.lose_reply else ["them", "me"]
        assert [state["by"] for state in states(run)] == ["first", *order]
        assert list(run.history())[1 + order.index("me")].id == snapshot.id


def test_a_lost_reply_does_not_bring_back_a_deleted_run(proxy, far, near):
    lost = proxy.lose_reply(b"cas_commit", lambda: near.commit([Change(b"a", b"1", None)], {}))
    far.commit([Change(b"a", None, b"1")], {})
    assert lost.is_set()
    assert head(near) is None


def test_a_lost_refusal_is_still_a_refusal(proxy, far, near):
    lost = proxy.lose_reply(b"cas_commit", lambda: near.commit([Change(b"a", None, b"1")], {}))
    with pytest.raises(Conflict):
        far.commit([Change(b"a", b"1", b"2")], {})
    assert lost.is_set()
    assert head(near) == b"1"


def test_a_refused_commit_cannot_succeed_by_arriving_late(proxy, far, near):
    may_arrive = threading.Event()
    arrived = proxy.delay_request(b"cas_commit", until=may_arrive)
    with pytest.raises(Conflict):
        far.commit([Change(b"a", b"1", b"2")], {})
    near.commit([Change(b"a", None, b"1")], {})
    may_arrive.set()
    assert arrived.wait(60)
    assert head(near) == b"1"


@pytest.mark.parametrize("fault", [Proxy.lose_reply, Proxy.lose_request])
@pytest.mark.parametrize("marker", [b"BEGIN", b"cas_exclude", b"second head", b"COMMIT\0"])
def test_an_exclusive_block_outlives_its_connection(proxy, far, near, fault, marker):
    lost = fault(proxy, marker)
    with far.exclusive(b"a"):
        far.commit([Change(b"a", None, b"1")], {b"c" * 32: b"chunk"})
        far.commit([Change(b"a", b"1", b"second head")], {})
    assert lost.is_set()
    assert head(near) == b"second head"
    assert near.chunks([b"c" * 32])


def test_an_exclusive_block_that_was_overtaken_conflicts_whole(proxy, far, near):
    proxy.lose_request(b"COMMIT\0", lambda: near.commit([Change(b"a", None, b"theirs")], {}))
    with pytest.raises(Conflict), far.exclusive(b"a"):
        far.commit([Change(b"b", None, b"1")], {})
        far.commit([Change(b"a", None, b"mine")], {})
    assert far.heads(b"", b"", 9) == [(b"a", b"theirs")]


def test_a_streamed_commit_is_applied_once(proxy, far, near):
    changes = [Change(b"%d" % number, None, b"1") for number in range(4500)]
    proxy.lose_request(b"cas_apply")
    lost = proxy.lose_reply(b"COMMIT\0", lambda: near.commit([Change(b"0", b"1", None)], {}))
    far.commit(changes, {})
    assert lost.is_set()
    assert len(near.heads(b"", b"", 9999)) == len(changes) - 1


def test_a_lease_whose_grant_was_lost_is_still_granted(proxy, far, near):
    lost = proxy.lose_reply(b"cas_leases")
    release = far.hold(b"a")
    assert lost.is_set() and release
    release()
    assert not near.held(b"a")


def test_clones_of_one_process_lose_no_commit(url, near):
    """As when a machine's memory is saved, and started twice."""
    near.commit([Change(b"first", None, b"1")], {})
    with closing(PostgresBackend(url)) as clone:
        clone._session._spare_receipts[:] = near._session._spare_receipts
        near.commit([Change(b"a", None, b"1")], {})
        clone.commit([Change(b"b", None, b"1")], {})
    assert head(near, b"a") == head(near, b"b") == b"1"


def test_a_clone_that_was_overtaken_says_so_and_goes_on(postgres_server):
    schema = postgres_server.new_schema()
    with casstore.open(postgres_server.url(schema)) as store, postgres_server.connect() as sql:
        store.run("r").save({"n": 0})
        sql.execute(f"UPDATE {schema}.cas_receipts SET number = number + 1e18")
        with pytest.raises(casstore.StorageError, match="clone"):
            store.run("r").save({"n": 1})
        store.run("r").save({"n": 2})
        assert states(store.run("r")) == [{"n": 0}, {"n": 2}]


def test_waiting_for_a_free_connection_is_no_failure(postgres_server, monkeypatch):
    monkeypatch.setattr(session, "_MAX_CONNECTIONS", 1)
    url = postgres_server.new_url(retry=0)
    with closing(PostgresBackend(url)) as backend, ThreadPoolExecutor(1) as executor:
        with backend.exclusive(b"a"):
            waiting = executor.submit(backend.commit, [Change(b"b", None, b"1")], {})
            assert not wait([waiting], 0.2).done
        waiting.result()


def test_a_commit_outwaits_the_servers_lock_timeout(postgres_server, url, near):
    logged = postgres_server.log.stat().st_size
    impatient = PostgresBackend(f"{url}&options=-c%20lock_timeout%3D5")
    with closing(impatient), ThreadPoolExecutor(1) as executor:
        with near.exclusive(b"a"):
            waiting = executor.submit(impatient.commit, [Change(b"a", None, b"1")], {})
            while b"lock timeout" not in postgres_server.log.read_bytes()[logged:]:
                wait([waiting], 0.005)
        waiting.result()
    assert head(near) == b"1"


def test_closing_releases_all_leases_at_once(proxy, far, near):
    """One by one, an outage would hold up `close` for `retry` seconds each."""
    keys = [b"%d" % number for number in range(20)]
    assert all(map(far.hold, keys))
    before = proxy.round_trips
    far.close()
    assert proxy.round_trips - before < 10  # also renewals and goodbyes
    assert not any(map(near.held, keys))


def test_retries_end_and_the_store_recovers(postgres_server, proxy):
    with casstore.open(proxy.url(postgres_server.new_url(retry=0.5))) as store:
        run = store.run("r")
        run.save({"n": 0})
        proxy.is_cut = True
        with pytest.raises(casstore.StorageError, match="cannot use the PostgreSQL store"):
            run.save({"n": 1})
        proxy.is_cut = False
        for _ in range(60):  # on a busy machine, reconnecting can outlast so short a retry
            try:
                run.restore()
                break
            except casstore.StorageError:
                continue
        run.save({"n": 2})
        assert states(run) == [{"n": 0}, {"n": 2}]


def test_crashes_of_the_server_lose_and_repeat_nothing():
    postgres.require("postgres")
    progress, stop = threading.Semaphore(0), threading.Event()

    def write(name):
        ids = []
        while not stop.is_set():
            ids.append(store.run(name).save({"n": len(ids)}).id)
            progress.release()
        return ids

    with (
        postgres.Server() as server,
        casstore.open(server.new_url()) as store,
        ThreadPoolExecutor(3) as executor,
    ):
        with server.connect(postgres.ADMIN) as admin:  # casstore must overrule this
            admin.execute("ALTER SYSTEM SET synchronous_commit = off")
            admin.execute("SELECT pg_reload_conf()")
        writers = {name: executor.submit(write, name) for name in "abc"}
        try:
            for restart in (server.crash_and_restart, server.crash_and_restart, lambda: None):
                assert all(progress.acquire(timeout=60) for _ in range(60))
                restart()
        finally:
            stop.set()
        for name, writer in writers.items():
            ids = writer.result()
            assert [snapshot.id for snapshot in store.run(name).history()] == ids
            assert store.run(name).restore() == {"n": len(ids) - 1}
        assert store.verify().ok
