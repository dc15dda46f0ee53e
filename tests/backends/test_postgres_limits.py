"""Many recordings at once, and limits that the error names."""

import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import casstore
from tests.support.crashing import in_child

RECORDINGS = 300


def limit_open_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


def record_all_at_once(url):
    limit_open_files()
    all_begun = threading.Barrier(RECORDINGS, timeout=50)

    def job(n):
        try:
            with store.record(f"job-{n}") as run:
                all_begun.wait()
                run.save({"n": run.call("double", lambda n: 2 * n, n)})
        except BaseException:
            all_begun.abort()
            raise

    with casstore.open(url) as store, ThreadPoolExecutor(RECORDINGS) as executor:
        list(executor.map(job, range(RECORDINGS)))


def test_300_recordings_at_once_need_few_open_files(postgres_server):
    url = postgres_server.new_url(lease=600)
    in_child(record_all_at_once, url)
    with casstore.open(url) as store:
        assert [run.status for run in store.runs()] == ["finished"] * RECORDINGS
        assert store.run("job-299").restore() == {"n": 598}


def record_without_descriptors(url):
    limit_open_files()
    with casstore.open(url) as store:
        taken = []
        with suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for refused in (lambda: casstore.open(url), store.record("r").__enter__):
            with pytest.raises(casstore.StorageError, match=r"256 open files \(ulimit -n\)"):
                refused()
        for fd in taken:
            os.close(fd)
        with store.record("r") as run:
            return run.save({}).step


def test_the_limit_on_open_files_is_named(postgres_server):
    assert in_child(record_without_descriptors, postgres_server.new_url(retry=0)) == 0
