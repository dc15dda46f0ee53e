"""Runs that a salvage kept without their latest step, their log, an effect's result or a salt."""

import random
import tempfile
from contextlib import closing

import pytest

import casstore
from casstore._format import heads
from tests.compatibility.format1 import opened
from tests.maintenance import damage
from tests.support.internals import open_backend

from . import calls_of, live


@casstore.effect(id=lambda invoice: invoice)
def pay(invoice):
    return live(invoice)


def job(store, name):
    with store.record(name):
        return pay("inv-42")


def wipe_rows(backend, key):
    for index in range(len(damage.stored(backend, key)[1])):
        damage.change_row(backend, key, index, lambda row: row._replace(data=bytes(len(row.data))))


def write(location):
    with (
        tempfile.TemporaryDirectory() as source,
        opened(source) as store,
        closing(open_backend(source)) as backend,
        opened(location) as target,
    ):
        for state in ({"n": 0}, {"n": 1, "blob": random.Random(0).randbytes(20_000)}):
            store.run("lost latest").save(state)
        last_row = damage.stored(backend, heads.run_key("lost latest"))[1][-1]
        backend.commit((), {last_row.chunks[0]: bytes(100)})

        job(store, "lost effects")
        wipe_rows(backend, heads.run_key("lost effects"))

        job(store, "lost result")
        key = heads.run_key("lost result")
        wipe_rows(backend, damage.part_of(backend, key, heads.EFFECTS))
        wipe_rows(backend, key)

        job(store, "lost salt")
        key = heads.run_key("lost salt")
        family = heads.decode_head(key, damage.stored(backend, key)[0]).family
        wipe_rows(backend, heads.effect_key(family, b""))

        assert store.copy(target, salvage=True).lost


def check(location):
    with opened(location) as store:
        assert store.run("lost latest").restore(0) == {"n": 0}
        with pytest.raises(casstore.Corrupt, match="latest step"):
            store.run("lost latest").restore()
        assert calls_of(job, store, "lost salt") == ("did inv-42", [])
        assert calls_of(job, store, "lost effects") == ("did inv-42", [])
        with store.record("lost effects"), pytest.raises(casstore.InDoubt):
            pay("inv-43")
        with pytest.raises(casstore.InDoubt):
            job(store, "lost result")
