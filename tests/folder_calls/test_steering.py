"""Folders when calls run again, and when a run is replayed for a test."""

from pathlib import Path

import pytest

import casstore
from casstore import Folder

from .support import append, files, lose

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")


def job(run, work, tally, versions=(1, 1, 1)):
    def write(n, work):
        tally.add(n)
        append(work, f"v{versions[n]} saw {sorted(files(work))} #{tally[n]}", str(n))

    state = run.resume({"n": 0, "work": work})
    if state["n"] == 0:
        run.save(state)
    for n in range(state["n"], len(versions)):
        casstore.tool(write, version=versions[n])(n, state["work"])
        run.save(state | {"n": n + 1})


@pytest.fixture
def recorded(store, work, tally):
    append(work, "x", "given")
    with store.record("job") as run:
        job(run, work, tally)
    return files(work)


@pytest.mark.parametrize("is_lost", [False, True])
@pytest.mark.parametrize("changed", range(3))
@pytest.mark.parametrize("how", ["version", "forget"])
def test_a_call_that_runs_again_finds_what_it_first_did_and_later_calls_keep_its_edits(
    how, changed, is_lost, recorded, store, work, tally
):
    versions = [1 + (how == "version" and n == changed) for n in range(3)]
    if how == "forget":
        store.run("job").forget([*store.run("job").calls()][changed].id)
    again = recorded[str(changed)].replace("#1", "#2").replace("v1", f"v{versions[changed]}")
    for _ in range(2):
        lose(*[work] * is_lost)
        with store.record("job", from_start=True) as run:
            job(run, work, tally, versions)
        assert files(work) == recorded | {str(changed): again}
    assert len(tally.lines()) == 4


@pytest.mark.parametrize("place", ["work", "lost", "elsewhere"])
def test_a_strict_replay_writes_the_files_and_stores_nothing(place, recorded, store, work, tally):
    lose(*[work] * (place == "lost"))
    target = Folder(work.path.with_name(place)) if place == "elsewhere" else work
    with store.replay("job") as run:
        job(run, target, tally)
    assert files(target) == files(work) == recorded
    assert [run.name for run in store.runs()] == ["job"]
    assert len(tally.lines()) == 3


def test_a_replay_refuses_to_destroy_unsaved_work(recorded, store, work, tally):
    append(work, "mine", "notes")
    for recording in (store.replay("job"), store.record("job", replay_only=True)):
        with pytest.raises(casstore.InvalidInput, match="notes"), recording as run:
            job(run, work, tally)
    assert files(work) == recorded | {"notes": "mine"}


def test_replay_only_resumes_on_an_empty_disk(recorded, store, work, tally):
    lose(work)
    with store.record("job", replay_only=True) as run:
        job(run, work, tally)
    assert files(work) == recorded


def test_a_replay_takes_back_a_link_that_a_call_made(store, work):
    append(work, "x")
    for recording in (store.record("job"), store.replay("job")):
        with recording as run:
            run.call("look", files, work)
            run.call("link", lambda work: Path(work, "link").symlink_to("log"), work)
    assert files(work) == {"log": "x", "link": Path("log")}


def test_a_fork_warns_that_an_effect_s_edits_stay_with_the_run_that_applied_it(store, work):
    publish = casstore.effect(id=lambda: 1, name="publish")(lambda work: append(work, "sent"))
    append(work, "")
    with store.record("job") as run:
        run.save(run.resume({"work": work}))
        publish(work)
    store.run("job").fork("fork", at=0)
    with pytest.warns(casstore.ReplayWarning, match="another fork"), store.record("fork") as run:
        publish(run.resume({"work": work})["work"])


def test_a_fork_after_gc_has_a_folder_that_is_beside_its_state(store, work):
    with store.record("job") as run:
        run.resume({})
        run.call("append", append, work, 0)
        run.save({"n": 0})
        run.save({"n": 1})
        run.call("append", append, work, 1)
        run.save({"n": 2})
    store.gc(keep_last=2)
    store.run("job").fork("fork", at=1)
    with store.record("fork") as run:
        run.resume({})
        assert run.call("look", files, work) == {"log": "0"}
