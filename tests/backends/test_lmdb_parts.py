"""A row reads back the same however it is split over keys."""

import itertools
import random
from contextlib import closing

import pytest

from casstore.backends import Change, Row
from casstore.backends._lmdb import LmdbBackend, rebuild, tables

WHOLE, IN_PARTS = 3500, 5000  # sizes, when the row replaces others


@pytest.fixture
def backend(path):
    with closing(LmdbBackend(path)) as opened:
        yield opened


def replace(backend, key, size, chunks=0):
    generate = random.Random(size)
    ids = tuple(generate.randbytes(32) for _ in range(chunks))
    new = [Row(1, b"summary", ids, generate.randbytes(size)), Row(2, None, (), b"next")]
    head = backend.read(key, None, 0)[0]
    backend.commit([Change(key, head, (head or b"") + b"+", new, cut=1)], dict.fromkeys(ids, b"c"))
    return new


def assert_holds(backend, key, rows):
    assert backend.read(key, 1, 1)[1] == rows
    assert set(backend.chunks(rows[0].chunks)) == set(rows[0].chunks)


def sweep(backend):
    backend.sweep(lambda _, data: data)


def count_keys(backend):
    return len(backend._directory.read(lambda txn: list(tables.scan(txn, tables.ROWS))))


@pytest.mark.parametrize("chunks", [0, 3, 21, 300])
def test_a_sweep_cuts_rows_anew(backend, chunks):
    edges = [edge - 32 * chunks + offset for edge in (2000, 4080, 12272) for offset in range(-8, 2)]
    sizes = {size for size in (*edges, *range(0, 13_000, 325)) if size >= 0}
    rows = {b"%d" % size: replace(backend, b"%d" % size, size, chunks) for size in sizes}
    counts = [count_keys(backend)]
    for _ in range(2):
        sweep(backend)
        counts.append(count_keys(backend))
        for key, expected in rows.items():
            assert_holds(backend, key, expected)
    assert counts[1] == counts[2]


def test_a_sweep_leaves_the_pages_of_many_short_runs_full(backend):
    sizes = random.Random(0).sample(range(1500, 6000), 300)
    for size in sizes:
        replace(backend, b"%d" % size, size)
    sweep(backend)
    assert backend.disk_bytes() < 1.1 * sum(sizes)


@pytest.mark.parametrize(
    ("before", "after"),
    [(WHOLE, IN_PARTS), (IN_PARTS, WHOLE), (WHOLE, WHOLE - 700), (WHOLE, 10), (10, WHOLE)],
)
def test_a_row_that_is_replaced_after_any_batch_of_a_sweep(backend, monkeypatch, before, after):
    batches = rebuild.batches

    def interrupted(read, file, prefix):
        for batch in batches(read, file, prefix):
            yield batch
            if read == backend._directory.read and next(countdown) == 0:
                replaced.extend(replace(backend, b"run", after, chunks=1))

    monkeypatch.setattr(rebuild, "_BATCH_ITEMS", 1)
    monkeypatch.setattr(rebuild, "batches", interrupted)
    for point in itertools.count():
        replace(backend, b"run", before, chunks=2)
        countdown, replaced = itertools.count(point, -1), []
        sweep(backend)
        if not replaced:
            break
        assert_holds(backend, b"run", replaced)
    assert point > 8
