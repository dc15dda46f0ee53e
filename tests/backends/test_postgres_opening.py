"""URLs, schemas, roles and passwords."""

import logging
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import casstore
from tests.support.postgres import ADMIN, DATABASE, PASSWORD, ROLE
from tests.support.postgres_proxy import Proxy


def assert_private(error, *secrets):
    assert error.__context__ is None and error.__cause__ is None
    text = repr(error) + "".join(traceback.format_exception_only(error))
    assert "\n" not in str(error)
    assert not [secret for secret in secrets if secret in text]


def test_schemas_are_separate_stores(postgres_server):
    first, second = postgres_server.url("Tenant-A"), postgres_server.url("tenant-a")
    with casstore.open(first) as one, casstore.open(second) as other:
        one.run("r").save({"n": 1})
        assert list(other.runs()) == []
    with casstore.open(first.replace("postgresql://", "postgres://"), create=False) as again:
        assert again.run("r").restore() == {"n": 1}


def test_the_default_schema(postgres_server):
    with casstore.open(postgres_server.url("").partition("?")[0]) as store:
        store.run("r").save({})
    with casstore.open(postgres_server.url("casstore"), create=False) as store:
        assert [run.name for run in store.runs()] == ["r"]


def test_without_create_nothing_is_made(postgres_server):
    schema = postgres_server.new_schema()
    with pytest.raises(casstore.NotFound, match=schema):
        casstore.open(postgres_server.url(schema), create=False)
    with postgres_server.connect() as connection:
        assert connection.execute("SELECT to_regnamespace(%s)", [schema]).fetchone() == (None,)


@pytest.mark.parametrize("isolation", ["read\\ committed", "serializable"])
def test_workers_create_one_store_together(postgres_server, isolation):
    url = postgres_server.new_url(options=f"-c default_transaction_isolation={isolation}")
    together = threading.Barrier(12)

    def work(number):
        together.wait()
        with casstore.open(url) as store:
            return store.run("shared").save({"by": number}).step

    with ThreadPoolExecutor(12) as executor:
        assert sorted(executor.map(work, range(12))) == list(range(12))


@pytest.fixture
def guest(postgres_server):
    """A role with no rights, a schema's name, and that role's URL for the schema."""
    schema = postgres_server.new_schema()
    role = f"guest_{schema}"
    with postgres_server.connect(ADMIN) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    return role, schema, postgres_server.url(schema).replace(f"//{ROLE}:", f"//{role}:")


def test_a_role_needs_only_a_schema_which_may_hold_other_tables(postgres_server, guest):
    role, schema, url = guest
    with pytest.raises(casstore.StorageError, match=f"permission denied for database {DATABASE}"):
        casstore.open(url)
    with postgres_server.connect(ADMIN) as admin:
        admin.execute(f"CREATE SCHEMA {schema} AUTHORIZATION {role} CREATE TABLE chunks ()")
    with casstore.open(url) as store:
        store.run("r").save({"n": 1})
        store.gc()
        assert store.run("r").restore() == {"n": 1}


def test_the_documented_grants_let_another_role_read_and_then_write(postgres_server, guest):
    role, schema, url = guest
    with casstore.open(postgres_server.url(schema)) as store, postgres_server.connect() as owner:
        store.run("r").save({"n": 1})
        owner.execute(f"GRANT USAGE ON SCHEMA {schema} TO {role}")
        owner.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}")
        with casstore.open(url) as guests:
            assert guests.run("r").restore() == {"n": 1}
            assert guests.verify().ok and guests.stats().steps == 1
            with pytest.raises(casstore.StorageError, match="permission denied"):
                guests.run("r").save({"n": 2})
            owner.execute(
                f"GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}"
            )
            owner.execute(f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {role}")
            guests.run("r").save({"n": bytes(range(256)) * 4000})
            guests.gc(keep_last=1)
        assert [snapshot.step for snapshot in store.run("r").history()] == [1]


def test_a_read_only_server_is_read_and_its_connections_are_not_kept(postgres_server, guest):
    """As when a name led to a standby during a failover."""
    role, schema, url = guest
    with postgres_server.connect(ADMIN) as admin:
        admin.execute(f"CREATE SCHEMA {schema} AUTHORIZATION {role}")
        with casstore.open(url) as store:
            store.run("r").save({"n": 1})
        admin.execute(f"ALTER ROLE {role} SET default_transaction_read_only = on")
        with casstore.open(url.replace("?", "?retry=600&")) as store:
            assert store.run("r").restore() == {"n": 1}
            assert store.verify().ok and store.stats().steps == 1
            with pytest.raises(casstore.StorageError, match="read-only"):
                store.run("r").save({"n": 2})
            assert store.run("r").restore() == {"n": 1}
            admin.execute(f"ALTER ROLE {role} RESET default_transaction_read_only")
            assert store.run("r").save({"n": 2}).step == 1


def test_newer_tables_are_refused(postgres_server):
    schema = postgres_server.new_schema()
    casstore.open(postgres_server.url(schema)).close()
    with postgres_server.connect() as connection:
        connection.execute(f"UPDATE {schema}.cas_version SET version = 2")
    with pytest.raises(casstore.StorageError, match=r"version 2.*upgrade casstore"):
        casstore.open(postgres_server.url(schema))


@pytest.mark.parametrize(
    "query",
    [
        "schema=",
        "schema=a%22b",
        "schema=a$$b",
        "schema=pg_a",
        "schema=" + "a" * 64,
        "lease=0",
        "lease=nan",
        "lease=soon",
        "retry=-1",
        "retry=inf",
        "timeout=0",
        "shcema=a",
    ],
)
def test_bad_parameters_are_refused(postgres_server, query):
    with pytest.raises(casstore.InvalidInput) as caught:
        casstore.open(f"{postgres_server.new_url()}&{query}")
    assert_private(caught.value, PASSWORD)


@pytest.mark.parametrize("middle", ["@", "/", "?", "%", "%zz", "%00", "%ff", "\0", "\ud800"])
def test_a_password_that_was_not_encoded_is_not_shown(postgres_server, middle):
    url = postgres_server.new_url().replace(PASSWORD, f"hunter{middle}gatherer")
    with pytest.raises(casstore.InvalidInput, match="percent-encode") as caught:
        casstore.open(url)
    assert_private(caught.value, "hunter", "gatherer")


@pytest.mark.parametrize("place", ["port=hunter2", "port=5432,hunter2", "host=localhost.."])
def test_a_malformed_host_or_port_is_refused_and_not_shown(postgres_server, place):
    with pytest.raises(casstore.InvalidInput, match="malformed") as caught:
        casstore.open(f"{postgres_server.new_url()}&{place}")
    assert_private(caught.value, "hunter2")


def test_a_url_read_from_a_file_may_end_in_a_newline(postgres_server):
    url = postgres_server.new_url()
    casstore.open(url).close()
    casstore.open(f"{url.partition('&')[0]}\r\n", create=False).close()


def test_a_url_never_becomes_a_directory(postgres_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(casstore.InvalidInput) as caught:
        casstore.open(Path(postgres_server.new_url()))
    assert_private(caught.value, PASSWORD)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("right", "wrong", "reason"),
    [
        (PASSWORD, PASSWORD + "x", "password authentication failed"),
        (f"/{DATABASE}?", "/absent?", 'database "absent" does not exist'),
        (":5432/", ":1/", "No such file"),  # a socket in the server's own directory
    ],
)
def test_a_failure_to_connect_gives_its_reason(postgres_server, caplog, right, wrong, reason):
    caplog.set_level(logging.DEBUG, "psycopg")
    with pytest.raises(casstore.StorageError, match=reason) as caught:
        casstore.open(postgres_server.new_url(retry=0.1).replace(right, wrong))
    assert_private(caught.value, PASSWORD)
    assert PASSWORD not in caplog.text


def test_an_outage_shows_no_password(postgres_server, caplog):
    caplog.set_level(logging.DEBUG, "psycopg")
    with Proxy(postgres_server) as proxy:
        with casstore.open(proxy.url(postgres_server.new_url(retry=0.2))) as store:
            proxy.is_cut = True
            with pytest.raises(casstore.StorageError) as caught:
                store.run("r").save({})
        assert_private(caught.value, PASSWORD)
    assert "connection failed" in caplog.text
    assert PASSWORD not in caplog.text


def run_python(source, *arguments):
    command = [sys.executable, "-c", source, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_without_psycopg_the_error_names_the_extra(postgres_server):
    source = "import sys, casstore; sys.modules['psycopg'] = None; casstore.open(sys.argv[1])"
    last_line = run_python(source, postgres_server.new_url()).stderr.splitlines()[-1]
    assert "StorageError" in last_line and "pip install 'psycopg[binary]" in last_line


def test_a_process_that_leaves_its_store_open_exits_quietly(postgres_server):
    source = (
        "import os, sys, warnings, casstore\n"
        "warnings.filterwarnings('ignore', '.*multi-threaded, use of fork')\n"  # from Python 3.12
        "assert 'psycopg' not in sys.modules\n"
        "run = casstore.open(sys.argv[1]).run('r')\n"
        "run.save({})\n"
        "if os.fork() == 0:\n"
        "    run.save({})\n"
        "    sys.exit()\n"
        "os.wait()\n"
        "print(run.save({}).step)"
    )
    result = run_python(source, postgres_server.new_url())
    assert (result.returncode, result.stdout, result.stderr) == (0, "2\n", "")
