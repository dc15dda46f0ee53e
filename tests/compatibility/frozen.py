"""Makes the three forms of a frozen store, and checks one of them."""

import gzip
import subprocess
import tempfile
import time
from pathlib import Path

import casstore
from tests.support import postgres

from .format1 import opened


def freeze(fill, stored, schema):
    with tempfile.TemporaryDirectory() as scratch:
        fill(scratch)
        (stored / "data.mdb.gz").write_bytes(gzip.compress(Path(scratch, "data.mdb").read_bytes()))
        with opened(scratch) as store:
            store.export_file(stored / "runs.export")
    with postgres.Server(durable=False) as server:
        fill(server.url(schema, lease=postgres.LEASE_SECONDS))
        time.sleep(postgres.LEASE_SECONDS)  # until the killed holders' leases have run out
        (stored / "postgres.sql.gz").write_bytes(gzip.compress(_dump(server, schema)))


def _dump(server, schema):
    """Plain SQL, without the comments and commands that only psql understands."""
    command = [
        postgres.find_program("postgres").with_name("pg_dump"),
        "--no-owner",
        "--inserts",
        f"--schema={schema}",
    ]
    place = ["-h", server.directory, "-U", postgres.ADMIN, postgres.DATABASE]
    lines = subprocess.check_output([*command, *place]).splitlines(keepends=True)
    return b"".join(line for line in lines if not line.startswith((b"--", b"\\")))


def assert_opens_whole_and_goes_on(location, parts, collected):
    with casstore.open(location, create=False) as store:
        assert store.verify().ok
        if collected:
            assert store.gc().skipped == []
    for part in parts:
        part.check(location)
    with casstore.open(location) as store:
        store.gc(keep_last=2)
        assert store.verify().ok
