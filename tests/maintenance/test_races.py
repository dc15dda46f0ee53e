"""Another handle commits between each two backend calls of gc, a restore, a fork or a copy."""

import contextlib
import itertools
import random
from unittest import mock

import pytest

import casstore
from casstore.backends import Conflict
from tests.support.internals import backend_of, set_limits
from tests.support.spying import Interrupted

BLOBS = [random.Random(seed).randbytes(20_000) for seed in range(4)]


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    set_limits(monkeypatch, segment_records=1)


def state(step):
    return {"blob": BLOBS[step // 3 % 3], "log": [f"{n} " * 200 for n in range(step + 1)]}


def prepare(store):
    for step in range(6):
        store.run("job").save(state(step))
    store.run("doomed").save({"blob": BLOBS[3]})
    store.delete("doomed")


def at_every_point(new_location, interrupted, action):
    """Yields the other handle and the outcome, once for each point of interruption."""
    for at in itertools.count(1):
        location = new_location()
        with casstore.open(location) as other:
            prepare(other)
            backend = Interrupted(location, lambda other=other: action(other), at=-1)
            with casstore.open(backend) as store:
                backend.interrupt_at(at)
                outcome = interrupted(store)
                calls = backend.calls
            if calls < at:
                assert at > 2
                return
            yield other, outcome
            assert other.verify().ok


def check_job(store, latest):
    run = store.run("job")
    assert run.restore() == state(latest)
    for snapshot in run.history():
        assert run.restore(snapshot.step) == state(snapshot.step)


def thin(store):
    return store.gc(keep_last=2)


def test_gc_beside_a_save(new_location):
    for other, _ in at_every_point(new_location, thin, lambda o: o.run("job").save(state(6))):
        check_job(other, 6)
        assert other.run("job").restore(5) == state(5)


def test_gc_beside_a_save_of_content_that_it_is_sweeping(new_location):
    revived = {"deleted": BLOBS[3], "dropped": BLOBS[0]}
    for other, _ in at_every_point(new_location, thin, lambda o: o.run("new").save(revived)):
        assert other.run("new").restore() == revived


def test_gc_beside_a_fork_whose_origin_is_then_deleted(new_location):
    def action(other):
        other.run("job").fork("fork")
        other.delete("job")

    for other, _ in at_every_point(new_location, thin, action):
        assert [run.name for run in other.runs()] == ["fork"]
        assert other.run("fork").restore() == state(5)


def test_gc_beside_a_run_that_is_deleted_and_made_anew(new_location):
    def action(other):
        other.delete("job")
        other.run("job").save({"anew": True})

    for other, _ in at_every_point(new_location, thin, action):
        assert other.run("job").restore(0) == other.run("job").restore() == {"anew": True}


def test_an_idle_run_that_wakes_up_is_not_removed_with_its_new_step(new_location):
    for other, _ in at_every_point(
        new_location, lambda store: store.gc(idle=0), lambda o: o.run("job").save({"awake": 1})
    ):
        assert other.run("job").restore() == {"awake": 1}


def test_gc_finishes_beside_a_writer_that_always_gets_in_first(location):
    with casstore.open(location) as other:
        prepare(other)
        numbers = itertools.count(6)
        backend = Interrupted(location, lambda: other.run("job").save(state(next(numbers))))
        with casstore.open(backend) as store:
            assert 0 in store.gc(keep_last=2).dropped_steps["job"]
        check_job(other, next(numbers) - 1)


def thin_to_one(other):
    other.gc(keep_last=1)


def test_a_restore_beside_gc(new_location):
    for _, restored in at_every_point(new_location, lambda s: s.run("job").restore(), thin_to_one):
        assert restored == state(5)


def test_a_restore_of_a_step_that_gc_drops_finds_it_or_finds_it_gone(new_location):
    def restore(store):
        try:
            return store.run("job").restore(1)
        except casstore.NotFound:
            return None

    outcomes = [outcome for _, outcome in at_every_point(new_location, restore, thin_to_one)]
    assert all(outcome in (None, state(1)) for outcome in outcomes)


def test_a_save_beside_gc(new_location):
    for other, _ in at_every_point(
        new_location, lambda s: s.run("job").save(state(6)), thin_to_one
    ):
        check_job(other, 6)


def test_a_fork_beside_gc(new_location):
    for other, _ in at_every_point(new_location, lambda s: s.run("job").fork("fork"), thin_to_one):
        assert other.run("fork").restore() == state(5)


def test_verify_beside_gc(new_location):
    for _, report in at_every_point(new_location, lambda store: store.verify(), thin_to_one):
        assert report.damage == []


@pytest.mark.parametrize("reseal", [False, True])
def test_a_copy_beside_a_save_and_gc(reseal, new_location, tmp_path):
    targets = (tmp_path / f"target-{number}" for number in itertools.count())

    def copy(store):
        with casstore.open(path := next(targets)) as target:
            store.copy(target, reseal=reseal)
        return path

    def action(other):
        other.run("job").save(state(6))
        thin_to_one(other)

    for _, path in at_every_point(new_location, copy, action):
        with casstore.open(path) as target:
            assert target.verify().ok
            check_job(target, list(target.run("job").history())[-1].step)
            assert target.run("job").restore() in (state(5), state(6))


@pytest.mark.parametrize("policy", [{"keep_last": 1}, {"keep_every": 4}])
def test_gc_beside_another_gc(policy, new_location, monkeypatch):
    def thin_the_middle(store):
        return store.gc(keep_last=2, keep_every=3)

    def other_gc(other):
        # A sweep inside a sweep would wait for itself.
        without_sweep = mock.patch.object(backend_of(other), "sweep", return_value=0)
        with without_sweep if sweeping else contextlib.nullcontext():
            other.gc(**policy)

    sweeping = []
    sweep = Interrupted.sweep

    def noted_sweep(self, tighten):
        sweeping.append(True)
        try:
            return sweep(self, tighten)
        finally:
            sweeping.clear()

    monkeypatch.setattr(Interrupted, "sweep", noted_sweep)
    for other, _ in at_every_point(new_location, thin_the_middle, other_gc):
        check_job(other, 5)


@pytest.mark.parametrize("source_is_ahead", [False, True])
def test_a_copy_beside_a_save_in_the_target(source_is_ahead, new_location, tmp_path):
    """The save is never lost, and the two histories are never spliced."""
    for at in itertools.count(1):
        location = new_location()
        with casstore.open(tmp_path / f"source-{at}") as source, casstore.open(location) as other:
            prepare(source)
            source.copy(other)
            for step in (6, 7) if source_is_ahead else ():
                source.run("job").save(state(step))
            backend = Interrupted(location, lambda o=other: o.run("job").save({"own": 1}), at=-1)
            with casstore.open(backend) as target:
                backend.interrupt_at(at)
                with contextlib.suppress(casstore.AlreadyExists):
                    source.copy(target)
                if backend.calls < at:
                    return
            assert other.verify().damage == []
            assert other.run("job").restore() == {"own": 1}


def payments():
    paid = []

    @casstore.effect(id=lambda invoice: invoice)
    def pay(invoice):
        paid.append(invoice)

    return pay, paid


def erase(other):
    other.delete("job")
    other.gc()


def test_a_fork_whose_origin_is_deleted_and_swept_never_lacks_its_effects(new_location):
    pay, paid = payments()
    for at in itertools.count(1):
        location = new_location()
        with casstore.open(location) as other:
            with other.record("job") as run:
                run.save({})
                pay(at)
            backend = Interrupted(location, lambda other=other: erase(other), at=-1)
            with casstore.open(backend) as store:
                backend.interrupt_at(at)
                with contextlib.suppress(casstore.NotFound):
                    store.run("job").fork("fork", at=0)
                    with other.record("fork"):
                        pay(at)
                assert paid.count(at) == 1
                if backend.calls < at:
                    return


def test_delete_tries_again_after_a_conflict(spied, backend, monkeypatch):
    spied.run("job").save({})

    def refuse_once(changes, chunks):
        monkeypatch.undo()
        raise Conflict("a head was not as expected")

    monkeypatch.setattr(backend, "commit", refuse_once)
    spied.delete("job")
    assert list(spied.runs()) == []


@pytest.mark.parametrize("how", ["copy", "export"])
def test_a_run_that_is_deleted_and_swept_never_travels_without_its_effects(
    how, new_location, tmp_path
):
    pay, paid = payments()
    for at in itertools.count(1):
        location = new_location()
        with casstore.open(location) as other, casstore.open(tmp_path / f"to-{at}") as target:
            with other.record("job") as run:
                run.save({})
                pay(at)
            backend = Interrupted(location, lambda other=other: erase(other), at=-1)
            with casstore.open(backend) as store:
                backend.interrupt_at(at)
                if how == "copy":
                    store.copy(target)
                else:
                    store.export_file(tmp_path / "export")
                    target.import_file(tmp_path / "export")
            if list(target.runs()):
                target.run("job").fork("fork", at=0)
                with target.record("fork"):
                    pay(at)
            assert paid.count(at) == 1
            if backend.calls < at:
                return


def test_a_copy_beside_gc_in_the_target(new_location, store):
    prepare(store)

    for at in itertools.count(1):
        location = new_location()
        with casstore.open(location) as other:
            store.copy(other)
            store.run("job").save(state(5 + at))
            backend = Interrupted(location, lambda other=other: thin_to_one(other), at=-1)
            with casstore.open(backend) as target:
                backend.interrupt_at(at)
                assert store.copy(target).runs == ["job"]
            check_job(other, 5 + at)
            assert other.verify().ok
            if backend.calls < at:
                return


def test_a_copy_skips_no_run_that_is_deleted_in_the_target_meanwhile(store, tmp_path):
    prepare(store)
    for at in itertools.count(1):
        with casstore.open(location := tmp_path / f"to-{at}") as other:
            store.copy(other)
            store.run("job").save(state(5 + at))
            backend = Interrupted(location, lambda other=other: other.delete("job"), at=-1)
            with casstore.open(backend) as target:
                backend.interrupt_at(at)
                assert store.copy(target).runs == ["job"]
            check_job(other, 5 + at)
            if backend.calls < at:
                return


def test_thinning_loses_no_save_even_if_its_lock_does_not_hold(path):
    with casstore.open(path) as other:
        prepare(other)
        numbers = itertools.count(6)
        backend = Interrupted(path, lambda: other.run("job").save(state(next(numbers))))
        backend.exclusive = lambda key: contextlib.nullcontext()
        backend.commit = backend.real.commit  # no save comes just before this
        with casstore.open(backend) as store, contextlib.suppress(casstore.StorageError):
            store.gc(keep_last=5)
        assert list(other.run("job").history())[-1].step == next(numbers) - 1
