"""Rewrites a resting thread's open segment as one row. Its records do not change.

Most threads never fill a segment, and a row for each commit takes half as much room again.
"""

import re
from contextlib import suppress

from .._chain.chunk_io import ChunkSink
from .._chain.segment import Segment
from .._chain.writer import change_to
from .._engine import Engine
from .._errors import Error
from .._format import heads, positions, rows
from .._format.chunks import chunk_id
from ..backends import Conflict

_FROM_ROWS = 8  # so that a chat of many short turns is not packed after each
_LEVEL = 6
_SYSTEM_PROMPT = re.compile(b"SystemMessage.\xa7content\xda(..)", re.DOTALL)
_SHARE_FROM_BYTES = 1024


def pack_rows(engine: Engine, name: str) -> None:
    reader = engine.reader(heads.run_key(name))
    # Every record is durable already, and stays as it is if this fails.
    with suppress(Conflict, Error):
        stored = reader.rows(positions.END, 1)
        if len(stored) < _FROM_ROWS:
            return
        segment = reader.decode(stored)
        if segment.damage or segment.last != reader.head.last:
            return
        sink = ChunkSink(engine.backend)
        row = _whole_row(segment, sink)
        change = change_to(reader.key, reader.stored_head, reader.head)
        engine.backend.commit([change._replace(rows=[row], cut=row.position)], sink.pending)
        engine.forget(reader.key)


def _whole_row(segment: Segment, sink: ChunkSink) -> rows.Row:
    """It is compressed against its system prompt, a chunk that other threads have too."""
    table, prompt = segment.table, _system_prompt(segment.stream)
    if prompt and chunk_id(memoryview(prompt)) in table[:-1]:
        prompt = b""  # a row's dictionary is its last chunk, and no chunk may move
    if prompt:
        table = list(dict.fromkeys([*table, sink.add(memoryview(prompt))]))
    block = rows.Block(
        rows.SHARES if prompt else rows.STARTS,
        len(segment.records),
        len(segment.stream),
        segment.last - segment.position,
        segment.position - segment.previous,
        rows.compress_whole(segment.stream, prompt, _LEVEL),
    )
    return rows.encode_row(segment.position, segment.summary, table, block)


def _system_prompt(stream: bytearray) -> bytes:
    found = _SYSTEM_PROMPT.search(stream)
    if found is None or (size := int.from_bytes(found[1])) < _SHARE_FROM_BYTES:
        return b""
    return bytes(stream[found.end() : found.end() + size])
