"""What steps take on disk and in the writer's memory."""

import gc
import random
import tracemalloc

import numpy as np
import pytest

import casstore
from casstore._format import heads
from tests.support.internals import cached_bytes, piece_count, set_limits

STEPS, ITEM_BYTES = 150, 400
STEP_BYTES = 250  # ids, digests and pieces, and its share of the full manifests


def items(count, size=ITEM_BYTES):
    chance = random.Random(0)
    return [chance.randbytes(size) for _ in range(count)]


@pytest.mark.parametrize(
    "shape",
    [
        lambda so_far: {"messages": so_far},
        lambda so_far: {"messages": so_far[::-1]},
        lambda so_far: {"messages": so_far[:1] + so_far[1:][-20:]},
        lambda so_far: {"agent": {"n": len(so_far), "messages": so_far, "tools": ["x"] * 100}},
        lambda so_far: {"text": b"".join(so_far)},
        lambda so_far: {"results": dict(enumerate(so_far))},
        lambda so_far: {"frozen": tuple(so_far)},
    ],
    ids=["appended", "prepended", "window", "nested", "string", "int keys", "tuple"],
)
def test_growth_costs_its_content_once(store, shape):
    content, run = items(STEPS), store.run("r")
    for count in range(1, STEPS + 1):
        run.save(shape(content[:count]))
    assert store.stats().stored_bytes < STEPS * (ITEM_BYTES + STEP_BYTES)
    assert run.restore() == shape(content)


def test_a_shuffled_list_is_not_stored_again(store):
    content, chance = items(100, 4000), random.Random(0)
    for _ in range(5):
        chance.shuffle(content)
        store.run("r").save({"items": content})
    assert store.stats().stored_bytes < 1.2 * 400_000


def test_changed_rows_of_an_array_cost_only_themselves(store):
    random_numbers = np.random.default_rng(0)
    array = random_numbers.random((2048, 128))
    for _ in range(10):
        array[random_numbers.integers(2048, size=16)] = random_numbers.random((16, 128))
        store.run("r").save({"array": array})
    assert store.stats().stored_bytes < 1.1 * array.nbytes
    assert (store.run("r").restore()["array"] == array).all()


def test_a_logged_result_is_not_stored_again_in_the_state(store):
    results = items(20, 20_000)
    with store.record("r") as run:
        for count in range(1, 21):
            run.call("tool", lambda number: results[number], count - 1)
            run.save({"results": results[:count]})
    assert store.stats().stored_bytes < 1.1 * 400_000


def test_a_value_that_doubles_does_not_double_its_pieces(store):
    run, text = store.run("r"), b"".join(items(10))
    for step in range(12):
        text = text[100:] + b"%d" % step + text
        run.save({"text": text})
    assert run.restore()["text"] == text
    assert piece_count(store, "r", "text") < 500


@pytest.mark.parametrize(("runs", "size"), [(300, 100), (40, 600_000), (2, 9_000_000)])
def test_the_memory_held_for_recent_runs_is_bounded_in_bytes(path, monkeypatch, runs, size):
    limit = 4 << 20
    set_limits(monkeypatch, cache_bytes=limit)
    with casstore.open(path) as store:
        tracemalloc.start()
        try:
            for number in range(runs):
                for content in (b"a", b"b"):
                    store.run(str(number)).save({"data": content * size})
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert held < limit and cached_bytes(store) <= limit
        assert store.run("0").save({"data": b"b" * size + b"c"}).step == 2
        assert store.run("0").restore() == {"data": b"b" * size + b"c"}


def test_rows_stay_small_when_each_step_replaces_its_content(store, backend):
    source = random.Random(0)
    states = [{"scratch": source.randbytes(3000), "log": ["x" * 600] * n} for n in range(400)]
    run = store.run("job")
    for state in states:
        run.save(state)
    store.gc(keep_every=2)
    _, rows = backend.read(heads.run_key("job"), 0, 100)
    assert len(rows) > 2
    assert max(len(row.data) for row in rows[:-1]) < 40_000
    assert [run.restore(step) for step in range(0, 400, 38)] == states[::38]
    assert store.verify().ok


def test_short_runs_of_a_few_kilobytes_fill_their_pages(store):
    source = random.Random(0)
    for number in range(150):
        store.run(f"run-{number}").save({"a": source.randbytes(2100), "b": source.randbytes(2100)})
    store.gc()
    stats = store.stats()
    assert stats.disk_bytes < 1.25 * stats.stored_bytes
