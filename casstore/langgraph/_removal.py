"""Removes threads and checkpoints, but never one that a remaining checkpoint is built from."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from .._chain.notes import rank_of
from .._chain.rewrite import Item, drop_records
from .._engine import Engine, check_kind
from .._errors import Corrupt, NotFound
from .._format import heads
from .._format.heads import Head
from .._maintenance.lifecycle import delete_run
from .._maintenance.retention import with_dependencies
from ._listing import thread_names


def delete_thread(engine: Engine, name: str) -> None:
    with suppress(NotFound):
        with suppress(Corrupt):  # deleting is how a damaged thread is cleared away
            check_kind(engine.reader(heads.run_key(name)).read_head(), heads.LANGGRAPH)
        delete_run(engine, name)


def keep_latest(engine: Engine, name: str) -> None:
    def latest(steps: Iterable[Item]) -> Iterable[Item]:
        by_rank = sorted(steps, key=lambda step: rank_of(step.note))
        return {step.note["lane"]: step for step in by_rank}.values()

    _keep(engine, name, latest)


def delete_for_runs(engine: Engine, run_ids: set[str]) -> None:
    def others(steps: Iterable[Item]) -> Iterable[Item]:
        return [step for step in steps if step.note.get("run") not in run_ids]

    for name in thread_names(engine) if run_ids else ():
        _keep(engine, name, others)


def _keep(engine: Engine, name: str, select: Callable[[Iterable[Item]], Iterable[Item]]) -> None:
    def choose(head: Head, items: Sequence[Item]) -> set[int]:
        check_kind(head, heads.LANGGRAPH)
        current = {(item.note["lane"], item.note["key"]): item for item in items if item.is_step}
        kept = [step.position for step in select(current.values())]
        if len(kept) == len(current):
            return set()
        return {item.position for item in items} - with_dependencies(items, kept)

    engine.require("write")
    key = heads.run_key(name)
    if drop_records(engine.backend, key, choose):
        engine.forget(key)
