"""Whatever version 0.2.0 stored opens whole, and its half-done runs resume."""

import hashlib

import pytest

from casstore._format import header
from tests.support.internals import backend_of, format_features

from . import release2
from .format1 import opened
from .frozen import assert_opens_whole_and_goes_on
from .release2.make import PARTS

CHECKSUMS = {
    "data.mdb.gz": "f1d5d6a7c0d80dc1ba963b799a402c66769789fb78d90f967ef7b40f87db601a",
    "postgres.sql.gz": "bbe14d8a06e276072b36a56b91a61306da2a245cbd52c83f0b2b217a619bed39",
    "runs.export": "e03695d58d62e7d3e82cd0a8fe4eb8eb1b0def5f270ed162ecf522d1605fdb5f",
}
FEATURES = [
    *("values-2", "calls-2", "questions", "folders", "forgotten-calls", "task-calls", "memories"),
    *("redactions", "doubt-pages", "lost-latest", "lost-effects", "lost-salt"),
]


@pytest.fixture
def frozen():
    return release2


def test_the_frozen_files_are_the_ones_that_were_released():
    files = release2.STORED.iterdir()
    assert {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files} == CHECKSUMS


@pytest.mark.parametrize("collected", [False, True], ids=["as it is", "after gc"])
@pytest.mark.parametrize("form", ["directory", "imported", "restored"])
def test_every_run_opens_whole_and_goes_on(request, form, collected):
    assert_opens_whole_and_goes_on(request.getfixturevalue(form), PARTS, collected)


def test_the_frozen_store_has_every_new_feature_value_and_note(directory):
    with opened(directory) as store:
        found = format_features(store)
        stored, _ = backend_of(store).read(header.HEADER_KEY, None, 1)
    assert [name for name in FEATURES if not header.has_feature(stored, name)] == []
    assert found["tags"] >= {*range(65, 71), *range(98, 103)}
    assert found["notes"] >= {
        *("rescued", "start", "restart", "handling", "tentative", "built_on", "lossy", "receiver"),
        *("awaited", "stream", "cut", "returns", "folders", "absent", "redacted", "lost"),
        *("forgets", "failure", "cause", "unused", "superstep", "checkpoint", "root", "used"),
        *("exact", "memory"),
    }
