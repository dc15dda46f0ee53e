"""What the first release recorded still replays, although identity has changed since."""

import dataclasses
import gzip
import hashlib

import pytest

import casstore

from .format1 import opened
from .recordings1 import STORED, jobs

CHECKSUM = "2dd6e03cfca3d068a4a81ea60897b0ccedaa223fe4fa408b3a235c0119af1bdb"
IDENTITIES = {
    "empty cache": "search 1",
    "full cache": "search 2",
    "eu": "search 3",
    "us": "search 4",
    "chat": "chat 1",
    "receivers": ("get 1", "version 1", "count 1"),
    "pay": "pay 1",
}

# An event loop that an earlier test left may be freed at any moment.
pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")


@pytest.fixture
def resume(path):
    path.mkdir()
    (path / "data.mdb").write_bytes(gzip.decompress((STORED / "data.mdb.gz").read_bytes()))
    jobs.called.clear()

    def resume(job, contract=None, **options):
        with opened(path, contract) as store, store.record(job.__name__) as run:
            return job(run, **options)

    return resume


def test_the_frozen_file_is_the_one_that_the_release_wrote():
    assert hashlib.sha256((STORED / "data.mdb.gz").read_bytes()).hexdigest() == CHECKSUM


@pytest.mark.parametrize(
    ("job", "options", "wanted"),
    [
        (jobs.identities, {}, IDENTITIES),
        (jobs.identities, {"api_key": "key-2", "order": ["us", "eu"]}, IDENTITIES),
        (jobs.hidden, {"contract": jobs.CONTRACT}, ["log in 1", "log in 2"]),
        (jobs.settled, {}, "pay 1"),
        (jobs.caught, {}, [503, "fallback 1"]),
    ],
)
def test_no_call_is_repeated(resume, job, options, wanted):
    for _ in range(2):
        assert resume(job, **options) == wanted
    assert jobs.called == []


def test_an_outage_that_the_job_gave_up_on_heals(resume):
    for _ in range(2):
        assert resume(jobs.outage, is_down=False) == ["down 1", "up 1"]
    assert jobs.called == ["down"]


def test_no_call_is_repeated_after_the_code_gains_defaults_and_keys(resume, monkeypatch):
    def chat(messages, temperature=1.0):
        return jobs.live("chat")

    def pay(invoice, money, note=""):
        return jobs.live("pay")

    invoice = dataclasses.make_dataclass("Invoice", ["number", ("year", int, 2026)], frozen=True)
    invoice.__module__ = jobs.__name__
    monkeypatch.setattr(jobs, "Invoice", invoice)
    monkeypatch.setattr(jobs, "chat", casstore.tool(key=lambda messages: len(messages))(chat))
    monkeypatch.setattr(jobs, "pay", casstore.effect(id=lambda invoice: invoice)(pay))
    assert resume(jobs.identities) == IDENTITIES
    assert resume(jobs.settled) == "pay 1"
    assert jobs.called == []
