"""Lists the checkpoints of one thread or of all."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from functools import lru_cache, partial
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from .. import NotFound
from .._adapter import Runs, check_latest_kept, passing_over_damage
from ._filters import Filter, StoredMetadata
from ._thread import open_thread

_OPEN_THREADS = 64  # the checkpoints of different threads interleave


def list_checkpoints(
    runs: Runs,
    serde: SerializerProtocol,
    stored: StoredMetadata,
    scope: Mapping[str, Any],
    wanted: Mapping[str, Any] | None,
    before: str | None,
) -> Iterator[CheckpointTuple]:
    """By descending id. Whatever is deleted meanwhile is passed over."""
    opened = lru_cache(_OPEN_THREADS)(partial(open_thread, runs, serde))
    only_lane = scope.get("checkpoint_ns")

    def keys(thread_id: Any) -> Iterator[tuple[str, str, Any]]:
        if thread := opened(thread_id):
            if not (before or scope.get("checkpoint_id")):
                check_latest_kept(thread.index.view.head)
            with suppress(NotFound):
                for _, lane, key in thread.index.descending(only_lane):
                    yield key, lane, thread_id

    def keys_in_all(sieve: Filter) -> Iterator[tuple[str, str, Any]]:
        for head in runs.heads():
            with suppress(NotFound), passing_over_damage():
                if sieve.may_match_thread(head) and (thread := opened(head.name)):
                    for _, lane, key in sieve.candidates(thread.index):
                        if only_lane in (None, lane):
                            yield key, lane, head.name

    candidates: Iterable[tuple[str, str, Any]]
    if "thread_id" in scope:
        candidates = keys(scope["thread_id"])
    else:
        candidates = sorted(keys_in_all(Filter(runs, stored, wanted or {})), reverse=True)
    only = scope.get("checkpoint_id")
    for key, lane, thread_id in candidates:
        if (before and key >= before) or (only and key != only):
            continue
        with suppress(NotFound), nullcontext() if "thread_id" in scope else passing_over_damage():
            thread = opened(thread_id)
            found = thread and thread.checkpoint(lane, key, wanted)
            if thread and found and not thread.is_remnant(lane, key):
                yield found
