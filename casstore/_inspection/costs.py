"""What runs take in the store."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .._engine import Engine
from .._errors import Corrupt, NotFound, TooNew
from .._format import heads
from .._format.heads import Head
from .._log.view import View, stored_heads
from .._maintenance.whole_run import BATCH_CHUNKS, effect_keys, stored_segments


class Cost(NamedTuple):
    head: Head
    stored_bytes: int  # what it shares with other runs counts for each of them


def largest_runs(engine: Engine, start: int, count: int) -> Iterator[Cost]:
    """By logical size. A run that cannot be read is left out."""
    largest = heapq.nlargest(start + count, _heads(engine), key=lambda head: head.logical_bytes)
    for head in largest[start:]:
        with suppress(Corrupt, NotFound):
            yield Cost(head, _stored_bytes(engine, head))


def _heads(engine: Engine) -> Iterator[Head]:
    for key, stored in stored_heads(engine.backend, heads.RUNS):
        with suppress(Corrupt, TooNew):
            yield heads.decode_head(key, stored)


def _stored_bytes(engine: Engine, head: Head) -> int:
    total = 0
    chunks: set[bytes] = set()
    for key in (heads.run_key(head.name), *effect_keys(engine.backend, head.family)):
        view = engine.log.view(key)
        size, named = view.consistently(_rows, view)
        total += size
        chunks |= named
    ids = list(chunks)
    for at in range(0, len(ids), BATCH_CHUNKS):
        total += sum(map(len, engine.backend.chunks(ids[at : at + BATCH_CHUNKS]).values()))
    return total


def _rows(view: View) -> tuple[int, set[bytes]]:
    """The bytes of its head and rows, and the chunks that those name."""
    size, chunks = 0, set[bytes]()
    for row in (row for rows in stored_segments(view) for row in rows):
        size += len(row.data) + len(row.summary or b"") + sum(map(len, row.chunks))
        chunks.update(row.chunks)
    return size + len(view.stored_head), chunks
