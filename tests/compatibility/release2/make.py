"""How `stored/` was made. It refuses to run again."""

import gzip
import tempfile
import time
from pathlib import Path

from tests.compatibility.format1 import opened
from tests.compatibility.format1.make import dump
from tests.support import postgres

from . import SCHEMA, STORED, agents, calls, folders, salvaged, values

PARTS = [salvaged, values, calls, folders, agents]  # a salvage needs an empty target


def fill(location):
    for part in PARTS:
        part.write(location)


def main():
    STORED.mkdir()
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
