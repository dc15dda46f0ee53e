"""A failed copy or import takes away the store that it made, and no other."""

import os
from contextlib import ExitStack

import pytest

import casstore
from casstore._cli.receiving import receiving_store


def interrupt(location, **options):
    with pytest.raises(KeyboardInterrupt), receiving_store(str(location), None, None, **options):
        raise KeyboardInterrupt


def test_a_store_that_another_program_made_during_the_check_stays(path):
    with ExitStack() as stack:
        theirs = []
        interrupt(
            path, before_creating=lambda: theirs.append(stack.enter_context(casstore.open(path)))
        )
        theirs[0].run("r").save({"a": 1})
        assert theirs[0].run("r").restore() == {"a": 1}


def test_a_directory_that_another_program_made_during_the_check_stays(path):
    interrupt(path, before_creating=path.mkdir)
    assert os.listdir(path) == []


@pytest.mark.parametrize("spelling", ["~/store", "link", "missing/../store"])
@pytest.mark.parametrize("had_directory", [False, True])
def test_a_new_store_goes_however_its_path_is_spelled(path, monkeypatch, spelling, had_directory):
    monkeypatch.setenv("HOME", str(path.parent))
    monkeypatch.chdir(path.parent)
    os.symlink(path, "link")
    if had_directory:
        path.mkdir()
    interrupt(spelling)
    assert os.listdir(path) == [] if had_directory else not path.exists()
    assert os.path.islink("link")
