"""Stored records are changed and their checksums made valid again."""

import random
from contextlib import suppress

import pytest

import casstore
from casstore._format import heads
from casstore._format.framing import frame, unframe
from casstore.backends import Change
from tests.support.internals import set_limits, stored_records

from .fuzzing import fuzz, mutated
from .stored import KEY, replace_records, with_records
from .test_edits import log

STEPS = 14


def save_states(store, monkeypatch):
    set_limits(monkeypatch, segment_records=4)
    chance, items, states = random.Random(0), [], []
    image = chance.randbytes(20_000)
    for step in range(STEPS):
        items = [*items[: step // 2], chance.randbytes(700), *items[step // 2 :]]
        fields = [("items", items), ("image", image), ("n", step), (f"only {step}", None)]
        states.append(dict(fields[:: -1 if step % 5 == 4 else 1]))
        if step % 4 == 1:
            log(store, items[step // 2])
        store.run("r").save(states[-1], label=f"step {step}")
    return states


def spoil_record(chance, row, records):
    records = list(map(list, records))
    at = chance.randrange(len(records))
    record = list(records[at])
    if chance.random() < 0.6:
        record[5] = mutated(chance, record[5])
    else:
        record = mutated(chance, record)
    records[at] = record
    return with_records(row, records)


def spoil_frame(chance, data, context):
    return frame(mutated(chance, unframe(data, context, "")), context)


def spoil(chance, head, stored, segments):
    stored, at = list(stored), chance.randrange(len(stored))
    row, where = stored[at], stored[at].position.to_bytes(8)
    match chance.randrange(8):
        case 0:
            head = spoil_frame(chance, head, KEY)
        case 1:
            stored[at] = row._replace(
                data=spoil_frame(chance, row.data, where + b"".join(row.chunks))
            )
        case 2:
            stored[at] = row._replace(summary=spoil_frame(chance, row.summary, where))
        case _:
            stored[at] = spoil_record(chance, row, segments[at])
    return head, stored


def record_case(store, backend, path, monkeypatch):
    states = save_states(store, monkeypatch)
    store.run("r").fork("whole")  # which has one row to a segment
    segments, whole = stored_records(store, "whole"), heads.run_key("whole")
    stored_head, sound_rows = backend.read(whole, 0, 100)
    whole_head = heads.decode_head(whole, stored_head)
    sound_head = heads.encode_head(KEY, whole_head._replace(name="r"))

    def case(chance):
        head, stored = spoil(chance, sound_head, sound_rows, segments)
        change = Change(KEY, backend.read(KEY, None, 0)[0], head, stored, 0, whole_head.latest)
        backend.commit([change], {})
        with casstore.open(path) as fresh:  # has cached nothing of the last case
            use_every_way(fresh, chance, head)

    def use_every_way(store, chance, head):
        run = store.run("r")
        for step in (-1, -3, *chance.sample(range(STEPS), 4)):
            with suppress(casstore.Error):
                restored = run.restore(step)
                # A head is its own authority on which step is the latest.
                assert restored == states[step] or (step < 0 and head != sound_head)
        for use in (
            lambda: list(run.history()),
            lambda: run.diff(chance.randrange(STEPS), -1),
            lambda: (run.fork("fork", at=chance.randrange(STEPS)), store.delete("fork")),
            lambda: list(store.runs()),
            lambda: run.update({"n": 0}),
        ):
            with suppress(casstore.Error):
                use()
        with suppress(casstore.Error):
            run.save(states[0])
            assert run.restore() == states[0]

    return case


def test_fuzzed_records_give_the_right_state_or_an_error(store, backend, path, monkeypatch):
    fuzz(record_case(store, backend, path, monkeypatch), 150)


def test_a_record_cannot_multiply_its_pieces(store, backend):
    """Forty records that each copy the last body twice would stand for 2**40 pieces."""
    for step in range(40):
        store.run("r").save({"text": "x" * (600 + step)})
    store.gc()  # leaves one row to a segment
    [records] = stored_records(store, "r")
    for step, record in enumerate(records[1:]):
        record.fields[0][3] = [None, 0, 600 << step] * 2
    replace_records(backend, records)
    with pytest.raises(casstore.Corrupt, match="twice"):
        store.run("r").restore()
