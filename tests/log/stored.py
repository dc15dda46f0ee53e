"""Changes what a backend holds for the run "r", keeping every checksum valid."""

import ormsgpack

from casstore._format import heads, rows
from casstore.backends import Change

KEY = heads.run_key("r")


def stored_run(backend):
    return backend.read(KEY, 0, 1000)


def replace_run(backend, head, new_rows):
    bookmark = max((row.position for row in new_rows), default=0)
    backend.commit([Change(KEY, stored_run(backend)[0], head, new_rows, 0, bookmark)], {})


def with_records(row, records):
    """`row` must be a whole segment, as after gc or a fork."""
    stream = b"".join(map(ormsgpack.packb, records))
    block = rows.decode_block(row)._replace(
        mode=rows.STARTS, size=len(stream), payload=rows.compress_whole(stream, b"", 1)
    )
    summary = rows.decode_summary(row.position, row.summary)
    return rows.encode_row(row.position, summary, row.chunks, block)


def replace_records(backend, records):
    head, [row] = stored_run(backend)
    replace_run(backend, head, [with_records(row, map(list, records))])
