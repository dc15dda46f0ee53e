"""Lists the checkpoints of one thread or of all."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from .. import NotFound
from .._adapter import Runs
from ._thread import open_thread

_OPEN_THREADS = 16  # the checkpoints of different threads interleave


def list_checkpoints(
    runs: Runs,
    serde: SerializerProtocol,
    scope: Mapping[str, Any],
    wanted: Mapping[str, Any] | None,
    before: str | None,
) -> Iterator[CheckpointTuple]:
    """By descending id. Whatever is deleted meanwhile is passed over."""
    opened = lru_cache(_OPEN_THREADS)(partial(open_thread, runs, serde))

    def keys(thread_id: Any) -> Iterator[tuple[str, str, Any]]:
        if thread := opened(thread_id):
            with suppress(NotFound):
                for _, lane, key in thread.index.descending(scope.get("checkpoint_ns")):
                    yield key, lane, thread_id

    candidates: Iterable[tuple[str, str, Any]]
    if "thread_id" in scope:
        candidates = keys(scope["thread_id"])
    else:
        candidates = sorted((k for name in runs.names() for k in keys(name)), reverse=True)
    only = scope.get("checkpoint_id")
    for key, lane, thread_id in candidates:
        if (before and key >= before) or (only and key != only):
            continue
        with suppress(NotFound):
            thread = opened(thread_id)
            found = thread and thread.checkpoint(lane, key, wanted)
            if thread and found and not thread.is_remnant(lane, key):
                yield found
