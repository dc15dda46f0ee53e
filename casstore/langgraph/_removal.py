"""Removes checkpoints, but never one that a remaining checkpoint is built from."""

from collections.abc import Callable, Iterable, Sequence

from .._adapter import Head, Item, Runs, rank_of


def keep_latest(runs: Runs, name: str) -> None:
    def latest(steps: Iterable[Item]) -> Iterable[Item]:
        by_rank = sorted(steps, key=lambda step: rank_of(step.note))
        last = {step.note["lane"]: step.position for step in by_rank}
        kept = runs.without_finished(by_rank, set(last.values()))
        return [step for step in by_rank if step.position in kept]

    _keep(runs, name, latest)


def delete_for_runs(runs: Runs, run_ids: set[str]) -> None:
    def others(steps: Iterable[Item]) -> Iterable[Item]:
        return [step for step in steps if step.note.get("run") not in run_ids]

    for name in runs.names() if run_ids else ():
        _keep(runs, name, others)


def _keep(runs: Runs, name: str, select: Callable[[Iterable[Item]], Iterable[Item]]) -> None:
    def choose(head: Head, items: Sequence[Item]) -> set[int]:
        current = {(item.note["lane"], item.note["key"]): item for item in items if item.is_step}
        kept = [step.position for step in select(current.values())]
        return set() if len(kept) == len(current) else runs.all_but_needed(items, kept)

    runs.drop(name, choose)
