"""Whatever the first release stored opens whole, and can be written to and collected."""

import hashlib

import pytest

import casstore
from tests.support.internals import format_features

from . import format1
from .format1 import KEY, OLD_KEY, STORED, opened
from .format1.make import PARTS
from .frozen import assert_opens_whole_and_goes_on

CHECKSUMS = {
    "data.mdb.gz": "adee30141d4c07b1c3b9b1fcc799fb9b6e943eb712cd913a76afe145e1732900",
    "keys.json": "3cd8e9bcd1c0b3288966bfd34e29e13e0e1f0e56ea53050a0bdca213cf18c0fb",
    "postgres.sql.gz": "2a4b52d0b345e1eb5e958436534df81bdbcfaddd4839a1c49f34baf25b608c7b",
    "runs.export": "529400fc64d72793ffe533a2fac51c7939d68f7549230e5df89a1f58884ea8d6",
}


@pytest.fixture
def frozen():
    return format1


def test_the_frozen_files_are_the_ones_that_were_released():
    found = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in STORED.iterdir()}
    assert found == CHECKSUMS


@pytest.mark.parametrize("collected", [False, True], ids=["as it is", "after gc"])
@pytest.mark.parametrize("form", ["directory", "imported", "restored"])
def test_every_run_opens_whole_and_goes_on(request, form, collected):
    assert_opens_whole_and_goes_on(request.getfixturevalue(form), PARTS, collected)


def test_a_key_file_opens(directory, tmp_path):
    file = tmp_path / "keys.json"
    file.write_bytes((STORED / "keys.json").read_bytes())
    file.chmod(0o600)
    keyring = casstore.Keyring(file)
    assert list(keyring.data_keys()) == [KEY, OLD_KEY]
    with casstore.open(directory, key=keyring) as store:
        assert store.run("sealed").restore(0)["profile"]["email"] == "n@example.com"


def test_the_frozen_store_has_every_kind_of_key_row_chunk_edit_note_and_value(directory):
    with opened(directory) as store:
        found = format_features(store)
    assert found["spaces"] == {b"!", b"a", b"e", b"m", b"r"}
    assert (found["modes"], found["chunks"], found["edits"]) == (
        {0, 1, 2, 5, 6},
        {0, 1, 2},
        {1, 2, 4},
    )
    assert found["tags"] >= {*range(32, 37), *range(48, 61), *range(62, 65), *range(80, 98)}
    assert found["notes"] == {
        *("label", "dropped", "lane", "key", "rank", "parent", "needs", "unsafe", "since", "open"),
        *("call", "type", "version", "ticket", "within", "status", "placeholder", "took", "early"),
        *("volatile", "partial", "raised", "effect", "run", "scope", "reconciles"),
        *("task", "path", "nodes"),
    }
