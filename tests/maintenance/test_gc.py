import os
import random
import resource
import signal
import time
from datetime import timedelta

import pytest

import casstore
from tests.support.crashing import start
from tests.support.internals import everything_in, steps_dropped


def fill(run, count=10):
    return [run.save({"n": number, "log": list(range(number * 50))}) for number in range(count)]


def steps(run):
    return [snapshot.step for snapshot in run.history()]


@pytest.mark.parametrize(
    ("policy", "kept"),
    [
        ({}, list(range(10))),
        ({"keep_last": 3}, [7, 8, 9]),
        ({"keep_every": 4}, [0, 4, 8, 9]),
        ({"keep_last": 2, "keep_every": 5}, [0, 5, 8, 9]),
        ({"keep_within": "1h", "keep_last": 1}, list(range(10))),
        ({"keep_within": timedelta(0)}, [9]),
        ({"keep_last": 1, "run": "other*"}, list(range(10))),
        ({"keep_last": 1, "run": ["x", "j?b"]}, [9]),
        ({"idle": "30d"}, list(range(10))),
    ],
)
def test_policies_keep_numbers_ids_and_states(policy, kept, any_store):
    run = any_store.run("job")
    snapshots = fill(run)
    dropped = [step for step in range(10) if step not in kept]
    assert any_store.gc(**policy).dropped_steps == ({"job": dropped} if dropped else {})
    assert list(run.history()) == [snapshots[step] for step in kept]
    assert [run.restore(step)["n"] for step in kept] == kept
    assert [run.restore(-1 - back)["n"] for back in range(len(kept))] == kept[::-1]
    for step in dropped:
        with pytest.raises(casstore.NotFound, match="dropped"):
            run.restore(step)
    following = run.save({})
    assert (following.step, following.parent) == (10, snapshots[9].id)
    assert any_store.verify().ok


def test_keep_within_and_idle_go_by_the_clock(store, monkeypatch):
    now = time.time_ns()
    for name, days_ago in [("old", 40), ("mixed", 40), ("mixed", 8), ("mixed", 6), ("mixed", 1)]:
        monkeypatch.setattr(time, "time_ns", lambda then=now - days_ago * 86_400 * 10**9: then)
        store.run(name).save({})
    monkeypatch.undo()
    report = store.gc(keep_within="7d", idle="4w2d")
    assert (report.dropped_runs, report.dropped_steps) == (["old"], {"mixed": [0, 1]})
    assert [run.name for run in store.runs()] == ["mixed"]


@pytest.mark.parametrize(
    "policy",
    [
        {"keep_last": 0},
        {"keep_last": True},
        {"keep_every": -1},
        {"keep_within": "7"},
        {"keep_within": "7 days"},
        {"idle": -1},
        {"idle": float("nan")},
        {"run": 3},
    ],
)
def test_a_bad_policy_is_refused(policy, store):
    fill(store.run("job"))
    with pytest.raises(casstore.InvalidInput):
        store.gc(**policy)
    assert len(steps(store.run("job"))) == 10


def test_a_dry_run_shows_the_same_plan_and_changes_nothing(store, path):
    fill(store.run("thinned"))
    fill(store.run("idle"))
    for policy in ({"keep_last": 2}, {"idle": 0, "run": "idle"}):
        before = (path / "data.mdb").read_bytes()
        plan = store.gc(**policy, dry_run=True)
        assert (path / "data.mdb").read_bytes() == before
        done = store.gc(**policy)
        assert plan.dropped_steps or plan.dropped_runs
        assert (plan.dropped_steps, plan.dropped_runs) == (done.dropped_steps, done.dropped_runs)


def test_the_file_shrinks_and_stays_private(store, path):
    store.run("big").save({"blob": random.Random(0).randbytes(3_000_000)})
    fill(store.run("small"))
    store.delete("big")
    report = store.gc()
    assert report.swept_chunks > 10
    assert report.disk_bytes_before > 3_000_000 > 100_000 > report.disk_bytes_after
    assert report.freed_bytes == report.disk_bytes_before - store.stats().disk_bytes
    assert {file.name: file.stat().st_mode & 0o777 for file in path.iterdir()} == {
        "data.mdb": 0o600
    }


@pytest.mark.parametrize("size", [40, 700, 5000, 100_000])
@pytest.mark.parametrize("how", ["step dropped", "run deleted", "origin of a fork deleted"])
def test_erased_bytes_are_in_no_file_chunk_or_dictionary(how, size, store, path):
    source = random.Random(size)
    secret = source.randbytes(size).hex()
    samples = [secret[at : at + 32].encode() for at in range(0, 2 * size - 32, size // 8)]
    run, messages = store.run("run that leaks"), []
    for step in range(330):
        messages.append(source.randbytes(300).hex())
        if step == 140:
            messages.append(secret)
        if step == 300:
            messages.remove(secret)
        run.save({"messages": messages}, label=secret[:32] if step == 150 else None)
    assert all(sample in everything_in(path) for sample in samples)

    if how == "origin of a fork deleted":
        run.fork("fork", at=139)
    if how == "step dropped":
        store.gc(keep_last=25, keep_every=130 * 3)
        assert run.restore() == {"messages": messages}
    else:
        store.delete(run.name)
        store.gc()
        samples.append(run.name.encode())
    remains = everything_in(path)
    assert not [sample for sample in samples if sample in remains]
    assert store.verify().ok


def test_a_second_gc_finds_nothing_to_do(store):
    fill(store.run("job"), 300)
    first, second = store.gc(keep_every=7), store.gc(keep_every=7)
    assert first.dropped_steps
    assert (second.dropped_steps, second.swept_chunks, second.freed_bytes) == ({}, 0, 0)


def test_without_room_for_its_copy_gc_says_how_much_it_needs(store, path):
    state = {"blob": random.Random(0).randbytes(3_000_000)}
    store.run("job").save(state)

    def squeezed():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        with pytest.raises(casstore.StorageError, match="needs up to 4 MB of free disk"):
            store.gc()

    child = start(squeezed)
    child.join()
    assert child.exitcode == 0
    assert os.listdir(path) == ["data.mdb"]
    assert store.run("job").restore() == state


@pytest.mark.parametrize("ranks", ["9510", "5550"])
def test_an_overwritten_step_does_not_displace_the_latest_of_its_lane(ranks):
    notes = [{"key": "a"}, {"key": "b", "parent": "a"}, {"key": "a"}, {"key": "z", "lane": "other"}]
    ranked = [{**note, "rank": rank} for note, rank in zip(notes, ranks, strict=True)]
    assert steps_dropped(ranked, keep_last=1) == {0, 2}
