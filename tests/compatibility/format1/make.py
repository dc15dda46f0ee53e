"""How `stored/` was made. It refuses to run again, and is the model for a later format's folder."""

import gzip
import json
import subprocess
import tempfile
import time
from base64 import b64encode
from pathlib import Path

from tests.support import postgres

from . import KEY, OLD_KEY, SCHEMA, STORED, calls, graphs, opened, snapshots, values, workflows

CREATED = "2026-01-31T12:00:00+00:00"
PARTS = [values, snapshots, calls, graphs, workflows]


def fill(location):
    snapshots.write_before_gc(location)
    for part in PARTS:
        part.write(location)


def dump(server, schema):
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


def main():
    STORED.mkdir()
    keys = [{"key": b64encode(key).decode(), "created": CREATED} for key in (KEY, OLD_KEY)]
    (STORED / "keys.json").write_text(json.dumps({"keys": keys}) + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        fill(scratch)
        (STORED / "data.mdb.gz").write_bytes(gzip.compress(Path(scratch, "data.mdb").read_bytes()))
        with opened(scratch) as store:
            store.export_file(STORED / "runs.export")
    with postgres.Server(durable=False) as server:
        fill(server.url(SCHEMA, lease=postgres.LEASE_SECONDS))
        time.sleep(postgres.LEASE_SECONDS)  # until the killed holders' leases have run out
        (STORED / "postgres.sql.gz").write_bytes(gzip.compress(dump(server, SCHEMA)))


if __name__ == "__main__":
    main()
