import asyncio
import datetime
import random
import threading

import pytest

import casstore
from casstore import ABSENT, Change
from casstore._format.heads import run_key
from casstore._limits import MAX_NAME_LENGTH
from tests.support.internals import set_limits
from tests.values.samples import Message, Plain


def conversation(count):
    chance = random.Random(0)
    messages = [{"role": "tool", "text": chance.randbytes(200).hex()} for _ in range(count)]
    return [{"messages": messages[: step + 1], "step": step} for step in range(count)]


def saved(store, states, name="r"):
    run = store.run(name)
    for state in states:
        run.save(state)
    return run


def test_every_step_restores_after_reopening(location):
    states = conversation(120)
    with casstore.open(location) as store:
        saved(store, states)
    with casstore.open(location) as store:
        run = store.run("r")
        assert [run.restore(step) for step in range(120)] == states
        assert [run.restore(step) for step in (None, -1, -2, -120)] == [
            states[step] for step in (-1, -1, -2, 0)
        ]


def test_snapshots_are_numbered_timed_and_linked(any_store):
    run = any_store.run("r")
    snapshots = [run.save({}, label=label) for label in (None, "", "found \ud800")]
    assert list(run.history()) == snapshots
    assert [snapshot.step for snapshot in snapshots] == [0, 1, 2]
    assert [snapshot.label for snapshot in snapshots] == [None, "", "found \ud800"]
    assert [s.parent for s in snapshots] == [None, snapshots[0].id, snapshots[1].id]
    assert len({snapshot.id for snapshot in snapshots}) == 3
    assert snapshots[0].time.tzinfo is datetime.UTC
    assert run.restore() == {}


def test_history_is_lazy_and_spans_segments(any_store):
    run = any_store.run("r")
    history = run.history()
    snapshots = [run.save({"n": n}) for n in range(220)]
    assert next(history) == snapshots[0]
    run.save({"n": "a half-read history holds no lock"})
    assert list(history) == snapshots[1:]


def test_what_does_not_exist_is_not_found(any_store):
    run = any_store.run("r")
    assert list(run.history()) == list(any_store.runs()) == []
    for missing in (run.restore, lambda: run.fork("f"), lambda: any_store.delete("r")):
        with pytest.raises(casstore.NotFound, match="'r'"):
            missing()
    run.save({"a": 1})
    for step in (1, -2, 2**31, 2**80, -(2**80)):
        with pytest.raises(LookupError, match="step"):
            run.restore(step)
    with pytest.raises(casstore.NotFound, match="'b'"):
        run.restore(fields=["b"])


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.run(""),
        lambda store: store.run(1),
        lambda store: store.run("n" * (MAX_NAME_LENGTH + 1)),
        lambda store: store.run("r").restore("0"),
        lambda store: store.run("r").restore(True),
        lambda store: store.run("r").restore(fields="a"),
        lambda store: store.run("r").save({}, label=1),
        lambda store: store.run("r").fork(""),
    ],
)
def test_a_bad_argument_is_refused(store, call):
    store.run("r").save({"a": 1})
    with pytest.raises(casstore.InvalidInput):
        call(store)


def test_any_name_works(any_store):
    names = ["n" * 600, "n" * 599 + "m", "a/b c", "../x", "😀" * 4096, "\x1b[31m", "\0", "\ud800"]
    for name in names:
        any_store.run(name).save({name: 1})
    assert sorted(info.name for info in any_store.runs()) == sorted(names)
    assert [any_store.run(name).restore() for name in names] == [{name: 1} for name in names]


def test_update_keeps_the_other_fields_in_their_order(location):
    large = list(range(5000))
    with casstore.open(location) as store:
        store.run("r").update({"a": 1, "large": large, "b": 2})
        store.run("r").update({"c": 3, "a": 4})
    with casstore.open(location) as store:
        assert store.run("r").update({}).step == 2
        restored = store.run("r").restore()
    assert list(restored.items()) == [("a", 4), ("large", large), ("b", 2), ("c", 3)]


def test_save_removes_and_reorders_fields(any_store):
    states = [dict.fromkeys(names, 0) for names in ("abc", "cba", "ca", "dca", "", "a")]
    run = saved(any_store, states)
    assert [list(run.restore(step)) for step in range(6)] == list(map(list, states))


def test_chosen_fields_are_read_alone(any_backend, monkeypatch):
    state = {"image": random.Random(0).randbytes(100_000), "plan": [1], "n": 2}
    run = saved(casstore.open(any_backend), [state])
    monkeypatch.setattr(any_backend, "chunks", None)
    assert run.restore(0, fields=["n", "plan", "n"]) == {"n": 2, "plan": [1]}
    assert run.restore(fields=[]) == {}


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ([1, {"a": 2}], [1, {"a": 2}], []),
        ({"a": 1}, {"a": True}, [("x.a", 1, True)]),
        ({"a": 1}, {"b": (2,)}, [("x.a", 1, ABSENT), ("x.b", ABSENT, (2,))]),
        ([1, 2, 3], [2, 3, 4], [("x.0", 1, ABSENT), ("x.2", ABSENT, 4)]),
        ({1: "a", "1": "b"}, {1: "c", "1": "b"}, [("x.1", "a", "c")]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, [("x", {"a": 1, "b": 2}, {"b": 2, "a": 1})]),
        ([1], (1,), [("x", [1], (1,))]),
        (float("nan"), float("nan"), []),
        (Plain("a", [1]), Plain("a", [1, Plain(2)]), [("x.items.1", ABSENT, Plain(2))]),
        (Message(), Message(text="hi"), [("x.text", "", "hi")]),
        ({"a", "b", "c"}, {"a", "c"}, [("x.1", "b", ABSENT)]),
    ],
)
def test_diff(store, old, new, changes):
    run = saved(store, [{"x": old, "same": 0}, {"x": new, "same": 0}])
    assert run.diff(0, 1) == [Change(*change) for change in changes]


def test_diff_covers_fields_that_come_and_go(any_store):
    run = saved(any_store, [{"a": 1}, {}, {"b": 2}])
    assert run.diff(-1, 0) == [Change("b", 2, ABSENT), Change("a", ABSENT, 1)]


def test_a_fork_shares_history_and_then_goes_its_own_way(any_store):
    states = conversation(8)
    run = saved(any_store, states)
    fork = run.fork("retry", at=4)
    assert fork.restore() == states[4]
    assert list(fork.history()) == list(run.history())[:5]
    snapshot = fork.update({"step": "forked"})
    assert (snapshot.step, snapshot.parent) == (5, list(run.history())[4].id)
    assert run.restore(5) == states[5]
    assert run.fork("latest").restore() == states[-1]
    with pytest.raises(casstore.AlreadyExists):
        run.fork("retry")
    any_store.delete("r")
    assert fork.restore() == {**states[4], "step": "forked"}


def test_a_deleted_name_starts_afresh(location):
    with casstore.open(location) as store, casstore.open(location) as other:
        run = saved(store, conversation(3))
        other.delete("r")
        assert list(store.runs()) == []
        assert run.update({"new": 1}).step == 0
        assert run.restore() == {"new": 1}


def test_runs_and_stats(any_store, monkeypatch):
    set_limits(monkeypatch, page_heads=2)
    for count, name in enumerate("ecadb", 1):
        saved(any_store, [{"x": "t" * 20}] * count, name)
    listed = [(info.name, info.steps, info.logical_bytes) for info in any_store.runs()]
    assert listed == [("a", 3, 63), ("b", 5, 105), ("c", 2, 42), ("d", 4, 84), ("e", 1, 21)]
    stats = any_store.stats()
    assert (stats.runs, stats.steps, stats.logical_bytes) == (5, 15, 315)
    assert 0 < stats.stored_bytes <= stats.disk_bytes


def test_a_large_constant_field_is_stored_once_across_steps_and_runs(any_store):
    image = random.Random(1).randbytes(500_000)
    run = saved(any_store, [{"image": image, **state} for state in conversation(120)])
    saved(any_store, [{"picture": image}], "other")
    run.fork("fork", at=110).update({"copy": image})
    assert any_store.stats().stored_bytes < 1.3 * len(image)
    assert any_store.run("fork").restore()["copy"] == image


def test_a_closed_store_says_so(location):
    with casstore.open(location) as store:
        run = saved(store, [{"a": 1}])
    store.close()
    for use in (run.restore, lambda: run.save({}), store.stats):
        with pytest.raises(casstore.StorageError, match="closed"):
            use()


def test_async_forms_capture_at_once_and_commit_in_order(any_store):
    run = any_store.run("r")

    async def main():
        items, pending = [], []
        for number in range(12):
            items.append(number)
            pending.append(run.asave({"items": items}))
        snapshots = await asyncio.gather(*pending, run.aupdate({"done": True}))
        assert [snapshot.step for snapshot in snapshots] == list(range(13))
        assert await run.arestore(3) == {"items": [0, 1, 2, 3]}
        assert await run.arestore(fields=["done"]) == {"done": True}
        with pytest.raises(casstore.Unserializable):
            await run.asave({"lock": threading.Lock()})

    asyncio.run(main())


def test_a_waiting_asave_leaves_the_loop_free_and_can_be_cancelled(any_backend):
    run = saved(casstore.open(any_backend), [{"n": 0}])

    async def main():
        with any_backend.exclusive(run_key(run.name)):
            waiting = asyncio.ensure_future(run.asave({"n": 1}))
            await asyncio.sleep(0.01)
            assert not waiting.done()
            waiting.cancel()
        await run.asave({"n": 2})

    asyncio.run(main())
    assert run.restore() == {"n": 2}


def test_updates_cannot_grow_the_field_names_past_what_a_manifest_holds(store):
    run = store.run("r")
    first, second = ({f"{half}{n:03999}": n for n in range(1000)} for half in "ab")
    run.update(first)
    with pytest.raises(casstore.Unserializable, match="top-level keys take over"):
        run.update(second)
    run.update({"more": 1})
    store.gc(keep_last=1)
    assert run.restore() == first | {"more": 1}
