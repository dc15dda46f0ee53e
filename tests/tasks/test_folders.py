"""A folder that a graph's node gives to a tool."""

import shutil
from pathlib import Path

import pytest

import casstore
from casstore.testing import assert_contract
from tests.support.crashing import die, killed
from tests.tasks.graphs import one_node
from tests.tasks.support import THREAD


def writing(store, work, fatal=None):
    @casstore.tool(name="write")
    def write(name, work):
        with Path(work, "log").open("a") as file:
            file.write(name)
        return die() if name == fatal else Path(work, "log").read_text()

    return one_node(store, lambda state: {"log": [write(name, work) for name in state["log"][-1]]})


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_node_that_was_killed_finds_its_files(path, tmp_path, is_lost):
    work = casstore.Folder(tmp_path / "work")
    work.path.mkdir()

    def run(given, fatal=None):
        with casstore.open(path) as store:
            return writing(store, work, fatal).invoke(given, THREAD, durability="sync")["log"][-1]

    killed(run, {"log": ["abc"]}, "c")
    if is_lost:
        shutil.rmtree(work)
    assert run(None) == "abc"
    shutil.rmtree(work)
    assert run({"log": ["d"]}) == "abcd"


def test_a_dropped_file_stays_out_of_the_thread_and_on_the_disk(path, tmp_path):
    work = casstore.Folder(tmp_path / "work")
    (work.path / "deep").mkdir(parents=True)
    secret = work.path / "deep" / "token"
    secret.write_text("canary-7")
    with casstore.open(path, contract=casstore.Contract(drop=["user.token"])) as store:

        def node(state):
            casstore.tool(name="look")(lambda work: None)(work)
            raise ConnectionError

        for given in ({}, None):
            with pytest.raises(ConnectionError):
                one_node(store, node).invoke(given, THREAD)
        assert_contract(store, casstore.Contract(), canaries=["canary-7"])
    assert secret.read_text() == "canary-7"


def test_a_folder_in_a_graphs_state_is_refused_by_its_path(store, tmp_path):
    with pytest.raises(casstore.Unserializable, match=r"log\.0.*Folder"):
        one_node(store, lambda _: {"log": [casstore.Folder(tmp_path)]}).invoke({}, THREAD)
