"""How `stored/` was made, with commit 9e7b018 installed. It refuses to run again."""

import gzip
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.compatibility.format1 import opened
from tests.support.crashing import die, killed

from . import STORED, jobs


def record(location, job, then):
    contract = jobs.CONTRACT if job is jobs.hidden else None
    with opened(location, contract) as store, store.record(job.__name__) as run:
        job(run)
        then()


def main():
    STORED.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        for job in (jobs.identities, jobs.hidden, jobs.settled, jobs.caught):
            killed(record, scratch, job, die)
        with suppress(RuntimeError):
            record(scratch, jobs.outage, die)
        (STORED / "data.mdb.gz").write_bytes(gzip.compress(Path(scratch, "data.mdb").read_bytes()))


if __name__ == "__main__":
    main()
