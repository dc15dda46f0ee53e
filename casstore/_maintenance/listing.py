"""What a store holds, and how each run stands."""

from collections.abc import Iterator

from .._engine import Engine
from .._errors import Corrupt
from .._format import heads
from .._format.heads import Head, decode_head, name_in_key
from .._log.head_updates import is_held
from .._log.view import stored_heads
from .._reports import RunInfo, Stats, moment

IN_DOUBT, DAMAGED = "in doubt", "damaged"


def list_runs(engine: Engine, prefix: str = "") -> Iterator[RunInfo]:
    for key, stored in stored_heads(engine.backend, heads.run_prefix(prefix)):
        try:
            head = decode_head(key, stored)
            updated, status = moment(head.updated), run_status(engine, key, head)
        except Corrupt:
            yield RunInfo(name_in_key(key), 0, 0, None, DAMAGED, None)
            continue
        if head.name.startswith(prefix):  # a key holds only the start of a long name
            yield RunInfo(
                head.name, head.steps, head.logical_bytes, updated, status, head.kind or None
            )


def run_status(engine: Engine, key: bytes, head: Head) -> str | None:
    if is_held(engine.backend, key, head):
        return heads.RUNNING
    if open_doubts(engine, head):
        return IN_DOUBT
    return heads.FAILED if head.status == heads.RUNNING else head.status or None


def open_doubts(engine: Engine, head: Head) -> list[bytes]:
    """Those of a run's doubts that nothing has settled since, through a fork for instance."""
    effects = ((key, engine.log.view(key).find_head()) for key in head.doubts)
    return [k for k, effect in effects if effect and effect.status in (heads.BEGUN, heads.ENCLOSED)]


def stats(engine: Engine) -> Stats:
    runs = steps = logical_bytes = 0
    for run in list_runs(engine):
        runs += 1
        steps += run.steps
        logical_bytes += run.logical_bytes
    chunks, stored_bytes = engine.backend.usage()
    return Stats(runs, steps, chunks, logical_bytes, stored_bytes, engine.backend.disk_bytes())
