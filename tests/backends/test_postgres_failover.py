"""Errors after which an open connection is of no more use, though a new one is."""

import time

import pytest

import casstore
from tests.support import postgres


def test_a_connection_that_turned_read_only_is_replaced():
    postgres.require("postgres")
    with postgres.Server(durable=False) as server, server.connect(postgres.ADMIN) as admin:
        with casstore.open(server.new_url(lease=600)) as store:
            with store.record("r") as run:
                run.save({"n": 0})
            # The role's setting reaches only new connections, which so lead to a "primary".
            admin.execute(f"ALTER ROLE {postgres.ROLE} SET default_transaction_read_only = off")
            admin.execute("ALTER SYSTEM SET default_transaction_read_only = on")
            admin.execute("SELECT pg_reload_conf()")
            while admin.execute("SHOW transaction_read_only").fetchone() != ("on",):
                time.sleep(0.005)
            with store.record("r") as run:
                run.save({"n": 1})
            assert [run.restore(step.step)["n"] for step in run.history()] == [0, 1]
        assert "in a read-only transaction" in server.log.read_text()


@pytest.mark.parametrize("operation", ["save", "delete"])
def test_a_transaction_timeout_is_retried(postgres_server, operation):
    """Before version 17 there is no such setting, so a trigger raises its error."""
    schema = postgres_server.new_schema()
    casstore.open(postgres_server.url(schema)).close()
    with postgres_server.connect() as sql:
        is_real = sql.info.server_version >= 170000
        options = "-c transaction_timeout=1000" if is_real else ""
        fault = "PERFORM pg_sleep(60)" if is_real else "RAISE SQLSTATE '25P04'"
        with casstore.open(postgres_server.url(schema, options=options)) as store:
            store.run("r").save({"n": 0})
            sql.execute(
                f"CREATE SEQUENCE {schema}.tries;"
                f"CREATE FUNCTION {schema}.fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
                f" IF nextval('{schema}.tries') = 1 THEN {fault}; END IF; RETURN NULL; END $$;"
                f"CREATE TRIGGER fail_once AFTER UPDATE OR DELETE ON {schema}.cas_heads"
                f" EXECUTE FUNCTION {schema}.fail_once()"
            )
            if operation == "save":
                assert store.run("r").save({"n": 1}).step == 1
            else:
                store.delete("r")
                assert list(store.runs()) == []
        assert sql.execute(f"SELECT last_value FROM {schema}.tries").fetchone()[0] > 1
