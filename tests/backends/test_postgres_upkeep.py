"""gc beside many writers, copying to and from LMDB, damage, and the tables' growth."""

import multiprocessing
import re
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from random import Random

import pytest

import casstore
from casstore.backends import Change, Conflict, Row
from casstore.backends._postgres import PostgresBackend, sweep
from casstore.backends._postgres.statements import Statements
from tests.support import postgres

WRITERS, STEPS = 16, 12
DOCUMENTS = [Random(seed).randbytes(40_000) for seed in range(12)]


@pytest.fixture
def schema(postgres_server):
    return postgres_server.new_schema()


@pytest.fixture
def url(postgres_server, schema):
    return postgres_server.url(schema)


@pytest.fixture
def sql(postgres_server, schema):
    with postgres_server.connect(options=f"-c search_path={schema}") as connection:
        yield connection.execute


def state_of(writer, step):
    """Writers share chunks, in differing orders, and keep returning to ones that gc dropped."""
    chosen = Random(writer * STEPS + step).sample(range(len(DOCUMENTS)), 3)
    return {"by": [writer, step], **{f"doc-{n}": DOCUMENTS[n] for n in chosen}}


def write(store, writer):
    run = store.run(f"own-{writer}")
    for step in range(STEPS):
        run.save(state_of(writer, step))
        assert run.restore() == state_of(writer, step)
        store.run("shared").save({"by": [writer, step]})
        if step % 4 == 3:
            assert run.fork(f"fork-{writer}").restore() == state_of(writer, step)
            store.delete(f"fork-{writer}")


def test_sixteen_processes_and_a_gc_never_deadlock(postgres_server, url):
    logged = postgres_server.log.stat().st_size
    with casstore.open(url) as store:
        store.run("shared").save({"by": None})
        forking = multiprocessing.get_context("fork")
        writers = [forking.Process(target=write, args=(store, n)) for n in range(WRITERS)]
        for writer in writers:
            writer.start()
        try:
            while any(writer.is_alive() for writer in writers):
                store.gc(keep_last=2, run="own-*")
        finally:
            for writer in writers:
                writer.kill()
        assert [writer.exitcode for writer in writers] == [0] * WRITERS
        assert store.verify().ok
        shared = store.run("shared")
        saved = [shared.restore(snapshot.step)["by"] for snapshot in shared.history()][1:]
        assert sorted(saved) == [[n, step] for n in range(WRITERS) for step in range(STEPS)]
    # The backend would retry a deadlock, so only the server can tell that there was none.
    assert b"deadlock" not in postgres_server.log.read_bytes()[logged:]


@pytest.fixture(params=["read\\ committed", "repeatable\\ read"])
def backend(request, postgres_server, schema):
    url = postgres_server.url(schema, options=f"-c default_transaction_isolation={request.param}")
    with closing(PostgresBackend(url)) as opened:
        yield opened


def until_blocked(future, sql):
    while not (future.done() or sql("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall()):
        wait([future], 0.001)


def test_a_commit_in_flight_sees_what_a_batch_erased_ahead_of_it(backend, sql):
    chunk = b"c" * 32
    backend.commit((), {chunk: b"1"})
    sql("BEGIN; SELECT pg_advisory_xact_lock(cas_lock_space(), -1); DELETE FROM cas_chunks")
    with ThreadPoolExecutor(1) as executor:
        change = Change(b"a", None, b"1", [Row(1, b"", (chunk,), b"")])
        committing = executor.submit(backend.commit, [change], {})
        until_blocked(committing, sql)
        sql("COMMIT")
    assert isinstance(committing.exception(), Conflict)


def test_a_batch_spares_a_chunk_that_is_named_while_it_waits(backend, sql, monkeypatch):
    revived, dead = b"r" * 32, b"d" * 32
    erase = sweep.Sweep._erase

    def erase_behind_a_commit(self, ids, *keys):
        if not ids:
            return erase(self, ids, *keys)
        with ThreadPoolExecutor(1) as executor, backend.exclusive(b"a"):
            erasing = executor.submit(erase, self, ids)
            until_blocked(erasing, sql)
            backend.commit([Change(b"a", None, b"1", [Row(1, b"", (revived,), b"")])], {})
        return erasing.result()

    monkeypatch.setattr(sweep.Sweep, "_erase", erase_behind_a_commit)
    backend.commit((), {revived: b"1", dead: b"2"})
    assert backend.sweep(lambda _, data: data) == 1
    assert backend.chunks([revived, dead]) == {revived: b"1"}


def test_a_copy_in_both_directions_keeps_ids(tmp_path, url):
    def contents(store):
        runs = [store.run(info.name) for info in store.runs()]
        return [(run.name, step, run.restore(step.step)) for run in runs for step in run.history()]

    with (
        casstore.open(tmp_path / "first") as first,
        casstore.open(url) as server,
        casstore.open(tmp_path / "last") as last,
    ):
        for step in range(110):
            first.run("a").save({"step": step, "docs": DOCUMENTS[: step // 20]}, label=str(step))
        first.run("a").fork("b", at=50).save({"forked": True})
        first.copy(server)
        assert contents(server) == contents(first)
        server.run("a").update({"step": "on the server"})
        server.copy(last)
        assert contents(last) == contents(server)
        assert server.verify().ok and last.verify().ok


def test_gc_and_vacuum_full_erase_a_run_from_the_data_files():
    postgres.require("postgres")
    random = Random("erasure")
    name, small, large = random.randbytes(8).hex(), random.randbytes(500), random.randbytes(50_000)
    canaries = [name.encode(), small[200:232], large[200:232]]
    tables = "cas_heads, cas_rows, cas_slots, cas_chunks"

    def readable():
        admin.execute("CHECKPOINT")
        files = (path.read_bytes() for path in server.data.glob("base/*/*"))
        return {canary for data in files for canary in canaries if canary in data}

    with (
        postgres.Server(durable=False) as server,  # its own, so that there are few files to search
        server.connect(postgres.ADMIN, options="-c search_path=s") as admin,
        casstore.open(server.url("s")) as store,
    ):
        store.run(name).save({"large": large})
        store.run(name).save({"small": small})
        admin.execute(f"ANALYZE {tables}")
        assert readable() == set(canaries)
        store.delete(name)
        assert store.gc().swept_chunks > 0
        admin.execute(f"VACUUM FULL {tables}")
        assert readable() == set()


def test_slots_are_reused_and_a_sweep_erases_the_spare_ones(backend, sql):
    def plain(*positions):
        return [Row(position, None, (), b"%d" % position) for position in positions]

    def slots():
        return [data for (data,) in sql("SELECT data FROM cas_slots ORDER BY slot")]

    first, second = Row(1, b"", (), b""), Row(5, b"", (), b"")
    backend.commit([Change(b"a", None, b"1", [first, *plain(2, 3, 4)])], {})
    backend.commit([Change(b"a", b"1", b"2", [first, second], cut=1)], {})
    backend.commit([Change(b"a", b"2", b"3", plain(6))], {})
    assert slots() == [b"6", b"3", b"4"]
    backend.sweep(lambda _, data: data)
    assert slots() == [b"6"]
    backend.commit([Change(b"a", b"3", b"4", [second], cut=5)], {})
    assert slots() == []


def test_verify_finds_damage_and_other_runs_stay_readable(url, sql):
    with casstore.open(url) as store:
        store.run("hurt").save({"doc": DOCUMENTS[0]})
        sql("UPDATE cas_chunks SET data = set_bit(data, 800, 1 - get_bit(data, 800))")
        store.run("headless").save({"n": 1})
        sql("DELETE FROM cas_heads WHERE key = 'rheadless'")
        store.run("sound").save({"doc": DOCUMENTS[1]})
        assert {damage.run for damage in store.verify().damage} == {"hurt", None}
        with pytest.raises(casstore.Corrupt):
            store.run("hurt").restore()
        assert store.run("sound").restore() == {"doc": DOCUMENTS[1]}


def test_a_writer_has_one_receipt_until_gc_finds_it_old(url, sql):
    with casstore.open(url) as store:
        for step in range(20):
            store.run("r").save({"step": step})
        store.gc()
        assert sql("SELECT count(*) FROM cas_receipts").fetchone() == (1,)
        sql("UPDATE cas_receipts SET written = written - interval '8 days'")
        store.gc()
        assert sql("SELECT count(*) FROM cas_receipts").fetchone() == (0,)
        assert store.run("r").save({}).step == 20


@pytest.mark.parametrize("is_analyzed", [False, True])
def test_a_page_of_heads_reads_no_more_than_a_page(url, schema, sql, is_analyzed):
    PostgresBackend(url).close()
    sql(
        "INSERT INTO cas_heads (bookmark, slots, key, head)"
        " SELECT 0, 0, ('r' || md5(n::text))::bytea, '' FROM generate_series(1, 20000) AS n"
    )
    if is_analyzed:
        sql("ANALYZE cas_heads")
    sql(b"PREPARE page AS " + Statements(schema)._texts["heads"])
    plan = sql("EXPLAIN ANALYZE EXECUTE page('r', 's', '', 500)").fetchall()
    assert max(map(int, re.findall(r"actual \S+ rows=(\d+)", str(plan)))) == 500
