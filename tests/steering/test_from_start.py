import pytest

import casstore
from tests.support.crashing import in_child, killed

from .jobs import batch, tools_for


def test_a_new_version_reruns_its_tool_and_only_what_follows_from_that(path, tally):
    in_child(batch, path, tally, 300)
    in_child(batch, path, tally, 300, version=2)
    assert tally.counts() == {"read": 300, "classify": 300, "summarize": 300, "pay": 1}

    state = in_child(batch, path, tally, 300, version=2, from_start=True)

    assert tally.counts() == {"read": 300, "classify": 600, "summarize": 330, "pay": 1}
    assert sum("URGENT" in summary for summary in state["done"].values()) == 30
    assert in_child(batch, path, tally, 300, version=2) == state
    assert in_child(batch, path, tally, 300, version=2, from_start=True) == state
    assert len(tally.lines()) == 1231


@pytest.mark.parametrize("from_start", [False, True])
def test_a_pass_from_the_start_survives_a_kill(path, tally, from_start):
    in_child(batch, path, tally, 25)
    killed(batch, path, tally, 25, version=2, from_start=True, dies_at="10")
    with casstore.open(path) as store:
        store.gc(keep_last=None if from_start else 1)
    state = in_child(batch, path, tally, 25, version=2, from_start=from_start)
    assert tally.counts() == {"read": 25, "classify": 50, "summarize": 28, "pay": 1}
    assert sum("URGENT" in summary for summary in state["done"].values()) == 3


@pytest.mark.parametrize("policy", [{"keep_last": 2}, {"keep_every": 2}])
def test_calls_that_gc_dropped_are_reported_before_any_is_paid_for(location, tally, policy):
    batch(location, tally, 6)
    paid = tally.lines()
    with casstore.open(location) as store:
        store.gc(**policy)
        with pytest.raises(casstore.ReplayMiss, match="gc has dropped"):
            batch(location, tally, 6, version=2, from_start=True)
        assert [run.status for run in store.runs()] == ["finished"]
    assert tally.lines() == paid


def test_calls_before_resume_do_not_hide_that_the_others_were_dropped(store, tally):
    read, classify, *_ = tools_for(tally)

    def job(**options):
        with store.record("job", **options) as run:
            read("settings")
            run.resume({})
            for doc in "ab":
                run.save({doc: classify(doc)})

    job()
    store.gc(keep_last=1)
    with pytest.raises(casstore.ReplayMiss, match="gc has dropped"):
        job(from_start=True)
    assert tally.counts() == {"read": 1, "classify": 2}


def test_gc_takes_nothing_from_a_job_that_never_resumes(store, tally):
    read = tools_for(tally)[0]
    for from_start in (False, True):
        with store.record("job", from_start=from_start) as run:
            for doc in "abc":
                run.save({"text": read(doc)})
        store.gc(keep_last=1)
    assert tally["read"] == 3


@pytest.mark.parametrize("contract", [None, casstore.Contract(encrypt=["texts"])])
def test_updates_do_not_build_on_the_earlier_pass(path, tally, contract):
    read = tools_for(tally)[0]
    with casstore.open(path, contract=contract, key=bytes(32)) as store:
        for from_start, name in [(False, "old"), (True, "new")]:
            with store.record("job", from_start=from_start) as run:
                run.resume({})
                for doc in "ab":
                    run.update({name: doc}, append={"texts": [read(doc)]})
        assert run.restore() == {"new": "b", "texts": ["text of a", "text of b"]}
        assert store.verify().ok


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # earlier tests leave loops
def test_calls_whose_input_changed_are_no_cause_for_a_warning(path, tally):
    batch(path, tally, 2)
    batch(path, tally, 2, version=2, from_start=True)
    assert tally["summarize"] == 3


def test_a_new_run_may_start_from_the_start(path, tally):
    assert len(batch(path, tally, 2, from_start=True)["done"]) == 2


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failure_that_a_last_save_hid_gives_way_to_its_retry(store, tally, error):
    read = tools_for(tally)[0]

    def job(recording, fails_at=None):
        @casstore.tool
        def study(doc):
            tally.add("study")
            text = read(doc)
            if doc == fails_at:
                raise error
            return text

        with recording as run:
            state = run.resume({"texts": []})
            try:
                for doc in "abc"[len(state["texts"]) :]:
                    state["texts"].append(study(doc))
            finally:
                run.save(state)

    with pytest.raises(error):
        job(store.record("job"), fails_at="b")
    job(store.record("job"))
    paid = tally.lines()
    job(store.replay("job", states=False))
    job(store.record("job", from_start=True))
    assert tally.lines() == paid
