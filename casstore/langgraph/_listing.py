"""Lists threads, and the checkpoints of one thread or of all."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._chain.reader import stored_heads
from .._engine import Engine
from .._errors import NotFound
from .._format import heads
from ._thread import open_thread

_OPEN_THREADS = 16  # the checkpoints of different threads interleave


def thread_names(engine: Engine) -> Iterator[str]:
    for key, stored in stored_heads(engine.backend, heads.RUNS):
        head = heads.decode_head(key, stored)
        if head.kind == heads.LANGGRAPH:
            yield head.name


def list_checkpoints(
    engine: Engine,
    serde: SerializerProtocol,
    scope: Mapping[str, Any],
    wanted: Mapping[str, Any] | None,
    before: str | None,
) -> Iterator[CheckpointTuple]:
    """By descending id. Whatever is deleted meanwhile is passed over."""
    opened = lru_cache(_OPEN_THREADS)(partial(open_thread, engine, serde))

    def keys(thread_id: Any) -> Iterator[tuple[str, str, Any]]:
        if thread := opened(thread_id):
            with suppress(NotFound):
                for lane, key in thread.keyed.descending(scope.get("checkpoint_ns")):
                    yield key, lane, thread_id

    candidates: Iterable[tuple[str, str, Any]]
    if "thread_id" in scope:
        candidates = keys(scope["thread_id"])
    else:
        candidates = sorted((k for name in thread_names(engine) for k in keys(name)), reverse=True)
    only = scope.get("checkpoint_id")
    for key, lane, thread_id in candidates:
        if (before and key >= before) or (only and key != only):
            continue
        with suppress(NotFound):
            thread = opened(thread_id)
            found = thread and thread.checkpoint(lane, key, wanted)
            if thread and found and not thread.is_remnant(lane, key):
                yield found
