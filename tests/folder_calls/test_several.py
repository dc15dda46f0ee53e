"""Calls that differ only in their folders never get one another's files."""

import asyncio
import time

import pytest

import casstore
from casstore import Folder
from tests.support.crashing import die, killed

from .support import append, files, lose

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")


@pytest.fixture
def build(tally):
    @casstore.tool(transient=[TimeoutError])
    def build(work):
        tally.add("build")
        append(work, "+built")
        return files(work)["log"]

    return build


def folders_in(top, layout="{}"):
    return {name: Folder(top / layout.format(name)) for name in "abc"}


def fill(folders):
    for name, folder in folders.items():
        append(folder, name)


def by_map(run, build, folders):
    return run.map(build, folders, workers=2)


def by_gather(run, build, folders):
    async def gathered():
        return await asyncio.gather(*(asyncio.to_thread(build, folder) for folder in folders))

    return asyncio.run(gathered())


def in_turn(run, build, folders):
    return list(map(build, folders))


@pytest.mark.parametrize("layout", ["{}", "{}/repository"])
@pytest.mark.parametrize("top", ["first", "second"])
@pytest.mark.parametrize("each", [by_map, by_gather, in_turn])
def test_they_may_come_in_another_order(each, top, layout, build, record, tally, tmp_path):
    def job(folders, order):
        with record() as run:
            built = each(run, build, [folders[name] for name in order])
            if order == "abc":
                die()
        return built

    fill(folders := folders_in(tmp_path / "first", layout))
    killed(job, folders, "abc")
    lose(tmp_path / "first")
    folders = folders_in(tmp_path / top, layout)
    assert job(folders, "cab") == ["c+built", "a+built", "b+built"]
    assert [files(folders[name])["log"] for name in "abc"] == ["a+built", "b+built", "c+built"]
    assert tally["build"] == 3


@pytest.mark.parametrize(("each", "in_state"), [(by_map, False), (in_turn, True)])
def test_one_that_was_never_called_takes_no_other_s_call(each, in_state, build, record, tmp_path):
    fill(folders := folders_in(tmp_path))

    def job(order):
        with record() as run:
            run.resume(folders if in_state else {})
            built = [each(run, build, [folders[name]]) for name in order]
            if order == "a":
                die()
        return built

    killed(job, "a")
    assert job("ba") == [["b+built"], ["a+built"]]


def test_a_dict_of_folders_in_another_order_is_the_same_call(record, tally, tmp_path):
    @casstore.tool
    def mark(folders):
        tally.add("mark")
        fill(folders)

    folders = folders_in(tmp_path)
    for given in (folders, dict(reversed(folders.items()))):
        lose(*folders.values())
        with record():
            mark(given)
        assert [files(folders[name])["log"] for name in "abc"] == list("abc")
    assert tally["mark"] == 1


def test_a_transient_error_hands_its_place_to_no_other_folder(record, tmp_path):
    fill(folders := folders_in(tmp_path))

    @casstore.tool(transient=[TimeoutError])
    def look(work):
        if work == folders["a"]:
            raise TimeoutError
        return files(work)

    for _ in range(2):
        with record() as run:
            run.resume(folders)
            with pytest.raises(TimeoutError):
                look(folders["a"])
            assert look(folders["b"]) == {"log": "b"}
            assert files(folders["a"]) == {"log": "a"}


def test_calls_that_shared_a_folder_leave_it_as_the_last_one_did(record, work):
    @casstore.tool
    def write(name, work):
        time.sleep(0.05 * (name == "a"))
        append(work, name, name)

    with record() as run:
        run.map(lambda name: write(name, work), "abc")
    for order in ("abc", "cba", "bac"):
        lose(work)
        with record():
            for name in order:
                write(name, work)
        assert files(work) == {name: name for name in "abc"}


def test_a_folder_inside_another_is_not_taken_back(record, work):
    inner = Folder(work.path / "inner")

    def job(last):
        with record() as run:
            run.resume({})
            if last == 1:
                run.call("inner", append, inner, 1, "file")
                run.save({})
                die()
            run.call("outer", lambda work: (work.path / "inner/file").unlink(), work)
            assert run.call("look", files, inner) == {}

    killed(job, 1)
    job(2)
