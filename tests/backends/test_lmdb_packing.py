"""Small chunks are packed into blocks, but only in a store that older releases refuse."""

import itertools
import random
import resource
import sys
from contextlib import closing, suppress

import pytest

import casstore
from casstore._format.header import FOLDERS, HEADER_KEY, MEMORIES, encode_header
from casstore.backends import Change, Row
from casstore.backends._lmdb import LmdbBackend, rebuild, tables
from casstore.backends._lmdb.packing import BLOCKS, CHUNKS, POINTERS
from tests.log.processes import in_child

BLOCK, LARGE = 16_368, 1 << 16


@pytest.fixture
def plain(path):
    with closing(LmdbBackend(path)) as opened:
        yield opened


@pytest.fixture
def backend(plain):
    allow_packing(plain)
    return plain


def allow_packing(backend, chunks=None):
    header = backend.read(HEADER_KEY, None, 0)[0]
    backend.commit([Change(HEADER_KEY, header, encode_header([FOLDERS]))], chunks or {})


def of_sizes(sizes, seed=0):
    generate = random.Random(seed)
    return {generate.randbytes(32): generate.randbytes(size) for size in sizes}


def like_files(count, seed=0):
    generate = random.Random(seed)
    return of_sizes([int(generate.lognormvariate(7, 1.4)) for _ in range(count)], seed)


def size_of(chunks):
    return sum(map(len, chunks.values()))


def name(backend, ids, key=b"run"):
    backend.commit([Change(key, None, b"1", [Row(1, b"", tuple(ids), b"")])], {})


def sweep(backend):
    return backend.sweep(lambda _, data: data)


def table(backend, prefix):
    return dict(backend._directory.read(lambda txn: list(tables.scan(txn, prefix))))


def overwrite(backend, key, value):
    def write(txn):
        txn.delete(key) if value is None else txn.put(key, value)
        tables.apply(txn, (), {})

    backend._directory.locked(backend._directory.write_under_lock, write)


def test_many_small_chunks_waste_little(backend):
    chunks = like_files(8000)
    for start in range(0, len(chunks), 3000):
        backend.commit((), dict(itertools.islice(chunks.items(), start, start + 3000)))
    assert backend.disk_bytes() < 1.07 * size_of(chunks)
    name(backend, chunks)
    sweep(backend)
    assert backend.disk_bytes() < 1.04 * size_of(chunks)
    assert backend.chunks(list(chunks)) == chunks
    assert backend.usage().chunks == len(chunks)


def test_commits_of_a_few_chunks_waste_little(backend):
    chunks = {}
    for seed in range(200):
        backend.commit((), new := like_files(4, seed))
        chunks |= new
    assert backend.disk_bytes() < 1.12 * size_of(chunks)
    assert backend.chunks(list(chunks)) == chunks


@pytest.mark.parametrize("together", [True, False])
def test_chunks_at_the_edges_of_blocks(backend, together):
    sizes = [0, BLOCK, 0, 1, BLOCK - 1, BLOCK - 1, 2, 3 * BLOCK - 1, 0, LARGE - 1, LARGE, 0]
    chunks = of_sizes(sizes)
    for batch in [chunks] if together else [dict([item]) for item in chunks.items()]:
        backend.commit((), batch)
    name(backend, chunks)
    for _ in range(2):
        assert backend.chunks(list(chunks)) == backend.chunks(list(chunks)[::-1]) == chunks
        assert len(table(backend, CHUNKS)) == 1
        sweep(backend)


def test_the_layout_is_as_documented(backend):
    backend.commit((), {b"1" * 32: b"x" * 16_367, b"0" * 32: b"abc"})
    assert table(backend, b"d") == {b"d\0\0\0\0": b"x" * 16_367 + b"a", b"d\0\0\0\1": b"bc"}
    assert table(backend, b"e")[b"e" + b"0" * 32] == (16_367).to_bytes(5) + (3).to_bytes(2)


@pytest.mark.parametrize("header", [None, encode_header([MEMORIES]), b"damaged"])
def test_nothing_is_packed_without_the_feature(plain, header):
    chunks = like_files(100)
    plain.commit([Change(HEADER_KEY, None, header)], chunks)
    name(plain, chunks)
    for _ in range(2):
        assert table(plain, CHUNKS) == {CHUNKS + address: data for address, data in chunks.items()}
        assert not table(plain, BLOCKS) and not table(plain, POINTERS)
        sweep(plain)


def test_packing_begins_with_the_commit_that_adds_the_feature(plain):
    older, newer = of_sizes([100] * 5), of_sizes([100] * 7, seed=1)
    plain.commit([Change(HEADER_KEY, None, encode_header())], older)
    allow_packing(plain, older | newer)
    assert (len(table(plain, CHUNKS)), len(table(plain, POINTERS))) == (5, 7)
    name(plain, older | newer)
    sweep(plain)
    assert (len(table(plain, CHUNKS)), len(table(plain, POINTERS))) == (0, 12)
    assert plain.chunks([*older, *newer]) == older | newer


def test_a_stored_chunk_that_is_given_again_takes_no_room(backend):
    chunks = like_files(300)
    backend.commit((), chunks)
    before = backend.usage()
    backend.commit((), chunks)
    assert backend.usage() == before


@pytest.mark.parametrize(("old", "new"), list(itertools.product([100, LARGE], repeat=2)))
def test_a_chunk_changes_its_size_in_a_commit_or_a_sweep(backend, old, new):
    others, address = like_files(50), bytes(32)
    backend.commit((), others | {address: b"o" * old})
    name(backend, [*others, address])
    backend.commit((), {address: b"n" * new})
    assert backend.chunks([address]) == {address: b"n" * new}
    assert backend.usage().chunks == 51
    backend.sweep(lambda each, data: b"t" * old if each == address else data)
    assert backend.chunks([*others, address]) == others | {address: b"t" * old}
    assert backend.usage().chunks == 51


def test_a_sweep_erases_dead_chunks_between_live_ones(backend, path):
    chunks = of_sizes([200] * 400)
    backend.commit((), chunks)
    live = list(chunks)[::2]
    name(backend, live)
    assert sweep(backend) == 200
    content = (path / "data.mdb").read_bytes()
    assert not any(data[:16] in content for each, data in chunks.items() if each not in live)
    assert backend.chunks(list(chunks)) == {address: chunks[address] for address in live}


@pytest.mark.parametrize("from_the_start", [True, False])
def test_chunks_that_are_packed_after_any_batch_of_a_sweep(tmp_path, monkeypatch, from_the_start):
    batches = rebuild.batches
    older, newer = of_sizes([9000, 9000, LARGE]), of_sizes([9000, 9000, LARGE], seed=1)

    def interrupted(read, file, prefix):
        for batch in batches(read, file, prefix):
            yield batch
            if read == backend._directory.read and next(countdown) == 0:
                allow_packing(backend, newer)
                name(backend, older | newer, b"later")

    monkeypatch.setattr(rebuild, "_BATCH_ITEMS", 1)
    monkeypatch.setattr(rebuild, "batches", interrupted)
    for point in itertools.count():
        with closing(LmdbBackend(tmp_path / str(point))) as backend:
            if from_the_start:
                allow_packing(backend)
            backend.commit((), older)
            name(backend, list(older)[1:])
            countdown = itertools.count(point, -1)
            sweep(backend)
            if backend.read(b"later", None, 0)[0] is None:
                break
            assert backend.chunks([*older, *newer]) == older | newer
    assert point > 8


def test_an_absent_head_next_to_packed_chunks_is_no_damage(backend):
    backend.commit((), {bytes(32): b"small"})
    assert backend.read(b"\0", None, 0) == (None, [])
    backend.commit((), {bytes(32): bytes(LARGE)})  # which leaves a block and no pointer
    assert backend.read(b"\0", None, 0) == (None, [])


@pytest.mark.parametrize(
    "value", [None, b"", b"\1", b"\xff" * 7, pytest.param(b"\xff" * 2 * BLOCK, id="long")]
)
@pytest.mark.parametrize("prefix", [BLOCKS, POINTERS])
@pytest.mark.parametrize("index", [0, -1])
def test_damage_gives_bad_chunks_that_a_commit_heals(backend, prefix, index, value):
    chunks = of_sizes([3000] * 20)
    backend.commit((), chunks)
    overwrite(backend, list(table(backend, prefix))[index], value)
    found = backend.chunks(list(chunks))
    assert 0 < sum(found.get(address) != data for address, data in chunks.items()) <= 7
    backend.commit((), chunks)
    assert backend.chunks(list(chunks)) == chunks


@pytest.mark.parametrize("key", [b"d", b"d\0\0\0\0\0", b"d\1", b"d\xff\xff\xff\xff", b"d" * 33])
def test_a_damaged_key_of_a_block_makes_no_commit_destroy_chunks(backend, key):
    chunks, more = of_sizes([3000] * 20), of_sizes([3000] * 20, seed=1)
    backend.commit((), chunks)
    overwrite(backend, key, b"stray")
    with suppress(casstore.Corrupt):
        backend.commit((), more)
        chunks |= more
    assert backend.chunks(list(chunks)) == chunks


def test_verify_and_gc_find_a_damaged_block(backend):
    state = {"data": random.Random(0).randbytes(2 << 20)}
    with casstore.open(backend) as store:
        store.run("r").save(state)
        store.gc()
        assert store.run("r").restore() == state and store.verify().ok
        overwrite(backend, BLOCKS + bytes(4), bytes(BLOCK))
        assert not store.verify().ok
        assert [damage.run for damage in store.gc().skipped] == ["r"]


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has another unit elsewhere")
def test_a_row_that_names_many_chunks_keeps_few_of_them_in_memory(backend, path):
    ids = []
    for seed in range(20):
        backend.commit((), chunks := of_sizes([LARGE] * 128, seed))
        ids += chunks

    def child():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        name(backend, ids)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 120 << 10  # KiB

    in_child(child)
    (path / "data.mdb").unlink()  # pytest keeps its folders
