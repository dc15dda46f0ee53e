"""After a kill, the next live call finds the files as they were, whatever became of the disk."""

import asyncio
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import casstore
from casstore import Folder
from tests.support.crashing import die, killed

from .support import Editor, after, append, files, lose

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")

TURNS = range(4)


def by_calls(run, work, turn):
    for n in TURNS:
        turn(n, work)


def in_state(run, work, turn):
    state = run.resume({"n": 0, "deep": [{"work": work}]})
    for n in TURNS[state["n"] :]:
        turn(n, state["deep"][0]["work"])
        if n % 2:
            run.save(state | {"n": n + 1})


def beside_state(run, work, turn):
    for n in TURNS[run.resume({"n": 0})["n"] :]:
        turn(n, work)
        if n % 2:
            run.save({"n": n + 1})


def kept(work, store):
    return work


def emptied(work, store):
    lose(work)
    return work


def stale(work, store):
    lose(work)
    append(work, 0)
    append(work, 0, "dir0/file")
    for name in files(work):
        os.utime(Path(work, name), (1, 1))
    return work


def moved(work, store):
    lose(work)
    return Folder(work.path.parent / "elsewhere/work")


def collected(work, store):
    with casstore.open(store) as opened:
        opened.gc(keep_last=1)
    return stale(work, store)


@pytest.fixture
def editor(tally):
    return Editor(tally)


def job_of(shape, record, editor, edit=None):
    edit = edit or casstore.tool(editor.edit)

    def turn(n, work):
        editor.reach(f"before {n}")
        assert edit(n, work) == after(*range(n))
        editor.reach(f"after {n}")

    def job(work):
        with record() as run:
            shape(run, work, turn)

    return job


@pytest.mark.parametrize("point", ["inside 0", "before 2", "after 2", "inside 3"])
@pytest.mark.parametrize("disk", [kept, emptied, stale, moved, collected])
@pytest.mark.parametrize("shape", [by_calls, in_state, beside_state])
def test_a_killed_job_ends_with_the_same_files(shape, disk, point, record, editor, work, path):
    job = job_of(shape, record, editor)
    killed(editor.dying, point, job, work)
    work = disk(work, path)
    if (shape, disk, point) == (beside_state, moved, "before 2"):  # nothing ties it to the log
        with pytest.raises(casstore.ReplayWarning, match="keep it in the state"):
            job(work)
        return
    job(work)
    assert files(work) == after(*TURNS)
    assert len(editor.tally.lines()) == len(TURNS) + point.startswith("inside")


@pytest.mark.parametrize("shape", [by_calls, in_state, beside_state])
def test_killed_in_every_call_on_each_backend(shape, record_anywhere, editor, work):
    job = job_of(shape, record_anywhere, editor)
    for n in (1, 2):
        killed(editor.dying, f"inside {n}", job, work)
        lose(work)
    job(work)
    assert files(work) == after(*TURNS)


@dataclass
class Box:
    work: Folder


def spellings(edit, work):
    """Each is called as `edit` is."""
    tool = casstore.tool
    inner, pure = tool(edit), tool(edit, pure=True, name="pure")

    @tool
    def stream(n, work):
        yield edit(n, work)

    @tool
    async def coroutine(n, work):
        return edit(n, work)

    @tool
    def raising(n, work):
        raise ValueError(edit(n, work))

    def caught(n, work):
        try:
            raising(n, work)
        except ValueError as error:
            return error.args[0]

    def not_applied():
        raise casstore.NotApplied

    def without_folder(function):
        return lambda n, _: function(n)

    deep = tool(lambda n, options: edit(n, options["boxes"][0].work))
    keywords = tool(lambda n, **rest: edit(n, rest["cwd"]))
    return {
        "stream": lambda n, work: [*stream(n, work)].pop(),
        "async": lambda n, work: asyncio.run(coroutine(n, work)),
        "raising": caught,
        "effect": casstore.effect(id=lambda n: n, reconcile=not_applied)(edit),
        "key": tool(edit, key=lambda n: n),
        "default": without_folder(tool(lambda n, work=work: edit(n, work))),
        "deep": lambda n, work: deep(n, {"boxes": (Box(work),)}),
        "keyword": lambda n, work: keywords(n, cwd=work),
        "nested": tool(lambda n, work: inner(n, work)),
        "restartable": casstore.restartable(lambda n, work: inner(n, work)),
        "inner only": without_folder(tool(lambda n: inner(n, work))),
        "volatile only": without_folder(casstore.restartable(lambda n: inner(n, work))),
        "pure only": without_folder(casstore.restartable(lambda n: pure(n, work))),
    }


@pytest.fixture
def spelled(editor, work):
    def edit(n, work):
        return editor.edit(n, work)

    return spellings(edit, work)


@pytest.mark.parametrize("spelling", spellings(print, None))
@pytest.mark.parametrize("shape", [by_calls, in_state, beside_state])
def test_every_kind_of_call_and_argument(shape, spelling, spelled, record, editor, work):
    job = job_of(shape, record, editor, spelled[spelling])
    killed(editor.dying, "inside 2", job, work)
    killed(editor.dying, "before 3", job, work)
    lose(work)
    job(work)
    assert files(work) == after(*TURNS)
    assert editor.tally["1"] == 1 or spelling == "raising"  # no result built on its error


@pytest.mark.parametrize("shape", [in_state, beside_state])
def test_a_fork_goes_on_from_the_files_of_its_step(shape, record, editor, work, store):
    job_of(shape, record, editor)(work)
    store.run("job").fork("fork", at=0)
    job_of(shape, lambda: record("fork"), editor)(work)
    assert files(work) == after(*TURNS)
    assert editor.tally.lines() == list("012323")


def test_an_outer_call_that_restarts_replays_its_inner_edits_among_its_own(record, editor, work):
    edit = casstore.tool(editor.edit)

    @casstore.tool
    def outer(work):
        for n in range(3):
            append(work, n, "own")
            edit(n, work)

    def job(work):
        with record():
            outer(work)

    killed(editor.dying, "inside 2", job, work)
    job(work)
    assert files(work) == after(0, 1, 2) | {"own": "012"}
    assert editor.tally.lines() == list("0122")


@pytest.mark.parametrize("disk", [kept, emptied])
def test_what_the_job_writes_for_its_next_call_stays(disk, record, editor, work):
    edit = casstore.tool(editor.edit)

    def job(work):
        with record() as run:
            for n in range(run.resume({"n": 0})["n"], 2):
                editor.reach(f"before {n}")
                work.path.mkdir(exist_ok=True)
                Path(work, "input").write_text(f"input {n}")
                assert edit(n, work) == after(*range(n)) | {"input": f"input {n}"}
                run.save({"n": n + 1})

    killed(editor.dying, "before 1", job, work)
    job(disk(work, None))


def test_a_call_before_resume_does_not_leave_the_folder_at_the_start(record, editor, work):
    edit = casstore.tool(editor.edit)
    for last in (2, 2, 3):
        with record() as run:
            edit(0, work)
            for n in range(run.resume({"n": 1})["n"], last + 1):
                edit(n, work)
                run.save({"n": n + 1})
        assert files(work) == after(*range(last + 1))


def test_the_default_s_folder_is_put_back_before_the_job_reads_it(record, editor, work):
    def job(work):
        with record() as run:
            run.resume({"work": work})
            assert files(work) == {"given": "x"}
            run.call("edit", editor.edit, 0, work)

    append(work, "x", "given")
    killed(editor.dying, "inside 0", job, work)
    job(work)


def test_a_finished_run_leaves_later_edits_to_a_folder_beside_its_state(record, editor, work):
    with record() as run:
        run.call("first", editor.edit, 0, work)
    lose(work.path / "dir0")
    with record() as run:
        assert run.call("second", editor.edit, 1, work) == {"log": "0"}
    lose(work)
    with record() as run:
        assert run.call("third", editor.edit, 2, work) == {"log": "01", "dir1/file": "1"}


def test_half_made_edits_are_rescued(record, editor, work, store, tmp_path):
    job = job_of(by_calls, record, editor)
    killed(editor.dying, "inside 1", job, work)
    job(work)
    store.run("job.rescued").restore()["files"].checkout(tmp_path / "back")
    assert files(tmp_path / "back") == after(0) | {"log": "01"}


def test_a_call_may_make_and_remove_its_folder(record, work):
    def make(work, is_fatal):
        work.path.mkdir()
        append(work, "made")
        if is_fatal:
            die()

    def job(is_fatal):
        with record():
            casstore.tool(make, ignore=["is_fatal"])(work, is_fatal)
            assert files(work) == {"log": "made"}
            casstore.tool(lambda work: shutil.rmtree(work))(work)
            assert not work.path.exists()

    killed(job, True)
    job(False)
    job(True)


@pytest.mark.parametrize("kind", [casstore.tool, casstore.effect(id=lambda: "once")])
def test_a_returned_folder_comes_back(kind, record, editor, work):
    @kind
    def clone():
        editor.edit(0, work)
        return {"repository": work}

    def job():
        with record() as run:
            folder = clone()["repository"]
            editor.reach("cloned")
            assert run.call("edit", editor.edit, 1, folder) == after(0)

    for point in ("cloned", "inside 1"):
        killed(editor.dying, point, job)
        lose(work)
    job()
    assert files(work) == after(0, 1)
    assert editor.tally["0"] == 1


def test_an_ignored_argument_is_not_logged(record, editor, work):
    edit = casstore.tool(editor.edit, ignore=["work"])
    for _ in range(2):
        lose(work)
        with record():
            edit(0, work)
    assert not work.path.exists()


def test_an_effect_that_a_person_settles_leaves_the_files_that_it_found(record, editor, work):
    edit = casstore.effect(id=lambda n: n, name="edit")(editor.edit)

    def job():
        with record():
            edit(0, work)

    append(work, "x", "given")
    killed(editor.dying, "inside 0", job)
    lose(work)
    with record() as run:
        with pytest.raises(casstore.InDoubt):
            edit(0, work)
        run.resolve("edit:0", result="done")
    job()
    assert files(work) == {"given": "x"}
