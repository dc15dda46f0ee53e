"""Long random runs, against the plain list of what was saved."""

import random

import pytest

import casstore
from casstore._format import heads
from tests.support.internals import set_limits


def item(chance):
    size = chance.choice([4, 40, 40, 300, 300, 1500, 9000, 20_000])
    return chance.choice([chance.randbytes(size), "word " * (size // 5), {"n": chance.random()}])


def edit(chance, state, past):
    """Returns the fields to set. No list is changed in place, so past states stay as they were."""
    name = chance.choice("abcd")
    items = list(state.get(name, []))
    at = chance.randint(0, len(items))
    match chance.randrange(14):
        case 0:
            items.insert(at, item(chance))
        case 1:
            del items[: at // 2]
        case 2:
            items[at : at + 1] = [item(chance)]
        case 3:
            chance.shuffle(items)
        case 4:
            items = [old if chance.random() < 0.8 else item(chance) for old in items]
        case 5:
            items = items[at:] + items
        case 6:
            items = chance.choice(past).get(chance.choice("abcd"), [])
        case 7:
            return {other: [item(chance) for _ in range(3)] for other in chance.sample("abcd", 3)}
        case 8:
            return {}
        case _:
            items.append(item(chance))
    return {name: items[-30:]}


def log(store, value):
    """A log entry, such as a call's result that the next state will hold."""
    with store.record("r") as run:
        run.resume()
        assert run.call("tool", lambda: value) == value


def write_random_run(location, chance, steps):
    states, store = [{}], casstore.open(location)
    store.run("r").save({})
    while len(states) < steps:
        if chance.random() < 0.06:
            store.close()
            store = casstore.open(location)
        fields = edit(chance, states[-1], states)
        state = {**states[-1], **fields}
        if chance.random() < 0.2:
            log(store, [value[-2:] for value in fields.values()])
        if chance.random() < 0.4:
            store.run("r").update(fields)
        else:
            if chance.random() < 0.1:
                state = dict(chance.sample(list(state.items()), max(0, len(state) - 1)))
            store.run("r").save(state)
        states.append(state)
    return store, states


def assert_every_step_and_fork(store, states):
    run = store.run("r")
    ids = [snapshot.id for snapshot in run.history()]
    assert len(ids) == len(states)
    for step, state in enumerate(states):
        assert list(run.restore(step).items()) == list(state.items()), step
        fork = run.fork("fork", at=step)
        assert fork.update({"a": [*state.get("a", []), step]}).parent == ids[step]
        assert fork.restore() == {**state, "a": [*state.get("a", []), step]}, step
        store.delete("fork")


def test_a_long_run_with_the_real_limits(location):
    store, states = write_random_run(location, random.Random(0), 200)
    with store:
        assert_every_step_and_fork(store, states)


SMALL_LIMITS = {
    "short segments": {"segment_records": 3},
    "no cache": {"cache_bytes": 0},
    "values shed": {"cache_bytes": 100_000, "stream_memory_bytes": 0},
    "small buffers": {
        "recent_value_bytes": 30_000,
        "literal_bytes": 2000,
        "shared_chunk_bytes": 3000,
        "send_bytes": 10_000,
        "fetch_chunks": 2,
        "pieces_merged_in_turn": 2,
    },
    "few pieces": {"field_pieces": 6, "record_pieces": 20},
    "many fields": {"many_fields": 2},
}


@pytest.mark.parametrize("limits", SMALL_LIMITS)
def test_runs_that_cross_each_internal_limit(path, backend, monkeypatch, limits):
    set_limits(monkeypatch, **{"segment_records": 12, **SMALL_LIMITS[limits]})
    store, states = write_random_run(path, random.Random(limits), 130)
    with store:
        assert len(backend.outline(heads.run_key("r"))[1]) > 6
        assert_every_step_and_fork(store, states)
