"""Damage gives an error, never a wrong or older state, and later saves do not inherit it."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

import casstore
from casstore._format import chunks, rows
from tests.support.internals import stored_records

from .stored import replace_records, replace_run, stored_run

IMAGE = random.Random(0).randbytes(200_000)


def damage_a_chunk(backend):
    address = stored_run(backend)[1][0].chunks[0]
    backend.commit([], {address: backend.chunks([address])[address][:-1] + b"?"})


def test_a_damaged_chunk_is_healed_by_saving_its_content_again(any_store, any_backend):
    run = any_store.run("r")
    run.save({"image": IMAGE, "n": 0})
    damage_a_chunk(any_backend)
    with pytest.raises(casstore.Corrupt, match="'r' is damaged at step 0"):
        run.restore()
    assert run.restore(fields=["n"]) == {"n": 0}
    run.save({"image": IMAGE, "n": 1})
    assert [run.restore(step)["image"] for step in (0, 1)] == [IMAGE] * 2


@pytest.mark.parametrize("name", ["r", "other"])
def test_a_new_writer_does_not_build_on_a_damaged_chunk(location, any_backend, name):
    with casstore.open(location) as store:
        store.run("r").save({"image": IMAGE})
        damage_a_chunk(any_backend)
    with casstore.open(location) as store:
        store.run(name).save({"image": IMAGE + b"more"})
        assert store.run(name).restore() == {"image": IMAGE + b"more"}


def test_a_writer_that_never_reads_notices_damage_at_its_next_segment(store, backend):
    run = store.run("r")
    run.save({"image": IMAGE})
    damage_a_chunk(backend)
    for n in range(110):
        run.save({"image": IMAGE, "n": n})
    assert run.restore() == {"image": IMAGE, "n": 109}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: rows[:-1],
        lambda rows: [],
        lambda rows: rows[:1] + rows[2:],
        lambda rows: [*rows[:-1], rows[-1]._replace(data=rows[-1].data[:-1])],
        lambda rows: [*rows[:-1], rows[-1]._replace(data=rows[-2].data)],
    ],
    ids=["last lost", "all lost", "middle lost", "truncated", "repeated"],
)
def test_an_unreadable_latest_step_is_an_error_and_the_run_goes_on(store, backend, spoil):
    run = store.run("r")
    for n in range(4):
        run.save({"n": n})
    head, stored = stored_run(backend)
    replace_run(backend, head, spoil(stored))
    for read in (run.restore, lambda: list(run.history()), lambda: run.update({"m": 0})):
        with pytest.raises(casstore.Corrupt):
            read()
    assert run.save({"n": 4}).step == 4
    assert run.restore() == {"n": 4}


def test_an_older_head_is_not_believed(store, backend):
    run = store.run("r")
    run.save({"n": 0})
    old_head, _ = stored_run(backend)
    run.save({"n": 1})
    replace_run(backend, old_head, stored_run(backend)[1])
    with pytest.raises(casstore.Corrupt):
        run.restore()


def test_a_step_from_another_history_breaks_the_hash_link(store, backend):
    for name in ("r", "other"):
        store.run(name).save({"n": 0}, label=name)
        store.run(name).save({"n": 1})
    store.gc()  # leaves one row to a segment
    [ours], [theirs] = (stored_records(store, name) for name in ("r", "other"))
    replace_records(backend, [ours[0], theirs[1]])
    with pytest.raises(casstore.Corrupt, match="step 1 does not match its id"):
        list(store.run("r").history())


def test_a_wrong_dictionary_is_caught_by_the_digest(store, backend, monkeypatch):
    run = store.run("r")
    for count in range(1, 110):
        run.save({"text": IMAGE[: 600 * count]})
    assert rows.decode_block(stored_run(backend)[1][0]).mode == rows.SHARES
    decompress = rows.decompress

    def with_one_byte_wrong(payload, size, dictionary):
        return decompress(payload, size, dictionary[:5000] + b"?" + dictionary[5001:])

    monkeypatch.setattr(rows, "decompress", with_one_byte_wrong)
    assert run.restore(50, fields=[]) == {}  # the manifest is unharmed
    with pytest.raises(casstore.Corrupt, match="digest"):
        run.restore(50)


@pytest.mark.parametrize("states_its_size", [True, False])
def test_a_chunk_is_not_inflated_past_the_limit(states_its_size):
    content = bytes(chunks.MAX_CHUNK_BYTES + 1)
    frame = zstandard.ZstdCompressor(write_content_size=states_its_size).compress(content)
    with pytest.raises(casstore.Corrupt, match="impossible size"):
        chunks.decode_chunk(chunks.chunk_id(content), b"\1" + frame)


def test_a_row_is_inflated_only_as_far_as_it_states():
    frame = zstandard.compress(bytes(10 << 20))
    assert rows.decompress(frame, 10, b"") == bytes(10)
    with pytest.raises(casstore.Corrupt, match="shorter"):
        rows.decompress(frame, 1 << 40, b"")


def test_threads_never_share_a_zstd_context():
    def work(seed):
        content = random.Random(seed).randbytes(30_000).hex().encode()
        address = chunks.chunk_id(content)
        for _ in range(50):
            assert chunks.decode_chunk(address, chunks.encode_chunk(content)) == content

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
