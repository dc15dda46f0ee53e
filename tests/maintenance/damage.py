"""Ways to damage one run through its backend, so that they work on every backend."""

import random

from casstore._format import heads
from casstore._format.heads import decode_head, encode_head, run_key
from casstore.backends import Change


def flipped(data, at=None):
    at = len(data) // 2 if at is None else at
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


def stored(backend, key):
    return backend.read(key, 0, 1000)


def replace(backend, key, head=None, rows=None, chunks=None):
    old_head, old_rows = stored(backend, key)
    rows = old_rows if rows is None else rows
    bookmark = max((row.position for row in rows), default=0)
    backend.commit([Change(key, old_head, head or old_head, rows, 0, bookmark)], chunks or {})


def change_row(backend, key, index, change):
    rows = stored(backend, key)[1]
    rows[index] = change(rows[index])
    replace(backend, key, rows=rows)


def change_head(backend, key, **changes):
    head = decode_head(key, stored(backend, key)[0])._replace(**changes)
    replace(backend, key, encode_head(key, head))


def head(backend, key):
    replace(backend, key, flipped(stored(backend, key)[0]))


def row(backend, key, index=0):
    change_row(backend, key, index, lambda row: row._replace(data=flipped(row.data)))


def summary(backend, key, index=0):
    change_row(backend, key, index, lambda row: row._replace(summary=flipped(row.summary)))


def chunk(backend, key):
    address = next(row.chunks[0] for row in stored(backend, key)[1] if row.chunks)
    backend.commit((), {address: flipped(backend.chunks([address])[address])})


def lost_row(backend, key, index=0):
    rows = stored(backend, key)[1]
    del rows[index]
    replace(backend, key, rows=rows)


def unknown_kind(backend, key):
    change_head(backend, key, kind="from-the-future")


def unknown_feature(backend, key):
    change_head(backend, key, features=("from-the-future",))


def part_of(backend, key, space):
    """The key of the run's membership, or of its last effect."""
    family = decode_head(key, stored(backend, key)[0]).family
    return backend.heads(space + family, b"", 100)[-1][0]


def effect_head(backend, key):
    head(backend, part_of(backend, key, heads.EFFECTS))


def effect_row(backend, key):
    row(backend, part_of(backend, key, heads.EFFECTS))


def membership(backend, key):
    head(backend, part_of(backend, key, heads.MEMBERS))


def blob(seed):
    """It is stored raw, in chunks of its own."""
    return random.Random(seed).randbytes(30_000)


HURT = run_key("hurt")
