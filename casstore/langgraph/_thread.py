"""Reads a thread's checkpoints and writes back from its run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from .. import NotFound
from .._adapter import Manifest, Runs, parsing
from .._adapter import langgraph_paths as layout
from ._codec import from_field
from ._exact import load_exactly
from ._records import thread_name

_METADATA_FIELDS = (layout.PROGRESS, layout.METADATA, layout.METADATA_WRITES)


class _Write(NamedTuple):
    order: tuple[str, str, int]
    task_id: str
    channel: str
    entry: Manifest
    field: str


def config_of(thread_id: Any, lane: str, key: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": lane, "checkpoint_id": key}}


class Thread:
    """A short-lived view. It raises `NotFound` for a thread, or a record, that is gone."""

    def __init__(self, runs: Runs, serde: SerializerProtocol, thread_id: Any) -> None:
        self._runs = runs
        self._decode = partial(from_field, serde)
        self._exact = partial(load_exactly, serde)
        self._thread_id = thread_id
        self.index = runs.index(thread_name(thread_id))
        self._view = self.index.view
        self._rebuildable: set[tuple[int, str]] = set()  # a step's position, and a delta channel

    def latest(self, lane: str) -> CheckpointTuple | None:
        def read() -> CheckpointTuple | None:
            key = self.index.latest_key(lane)
            return None if key is None else self.checkpoint(lane, key)

        return self._view.consistently(read)

    def checkpoint(
        self, lane: str, key: str, wanted: Mapping[str, Any] | None = None
    ) -> CheckpointTuple | None:
        """None if there is no such checkpoint, or its metadata lacks what is `wanted`."""
        step, entries = self.index.find(lane, key)
        if step is None:
            return None
        names = step.names
        metadata = _merged(self._load(step, [name for name in _METADATA_FIELDS if name in names]))
        if wanted and any(metadata.get(name) != value for name, value in wanted.items()):
            return None
        values = self._load(step, [name for name in names if name not in _METADATA_FIELDS])
        own = {name: values.pop(name) for name in layout.OWN_FIELDS if name in values}
        parent = step.note.get("parent")
        return CheckpointTuple(
            config_of(self._thread_id, lane, key),
            cast(Checkpoint, {**_merged(own), "channel_values": values}),
            cast(CheckpointMetadata, metadata),
            config_of(self._thread_id, lane, parent) if parent else None,
            self._pending(_writes(entries)),
        )

    def delta_history(
        self, lane: str, key: str | None, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        history: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        remaining = set(channels)
        key = key or self.index.latest_key(lane)
        if not (key and channels):
            return history
        oldest = self.index.find(lane, key).step
        for step, entries in self._ancestors(oldest):
            writes = [write for write in _writes(entries) if write.channel in remaining]
            for write in reversed(self._pending(writes)):
                history[write[1]]["writes"].append(write)
            for name, seed in self._load(step, remaining.intersection(step.names)).items():
                history[name]["seed"] = seed
                remaining.remove(name)
            oldest = step
            if not remaining:
                break
        # LangGraph would take what is left of a history for all of it.
        for name in sorted(remaining):
            is_dropped = self._is_thinned and self.index.find(lane, key).step is None
            if is_dropped or (oldest and name in _inherited(oldest)):
                raise NotFound(
                    f"cannot rebuild {name!r} at checkpoint {key!r} of {self._view.head.name!r}:"
                    " a checkpoint that it is built from was deleted"
                )
        for channel in history.values():
            channel["writes"].reverse()
        return history

    def is_remnant(self, lane: str, key: str) -> bool:
        """Whether it was kept for one of its delta channels, without the history of another."""
        step = self.index.find(lane, key).step if self._is_thinned else None
        if step is None or all(self._can_rebuild(step, name) for name in _inherited(step)):
            return False
        return key != self.index.latest_key(lane)  # an older one must not pass for the latest

    @property
    def _is_thinned(self) -> bool:
        return self._runs.has_dropped_steps(self._view.head)

    def _can_rebuild(self, step: Manifest, name: str) -> bool:
        walked, ancestors = [], self._ancestors(step)
        while name in _inherited(step) and (step.position, name) not in self._rebuildable:
            walked.append((step.position, name))
            if (parent := next(ancestors, None)) is None:
                return False
            step = parent[0]
        self._rebuildable.update(walked)
        return True

    def _ancestors(self, step: Manifest | None) -> Iterator[tuple[Manifest, list[Manifest]]]:
        seen = {step.note["key"]} if step else set()
        while step and (parent := step.note.get("parent")) and parent not in seen:
            seen.add(parent)
            step, entries = self.index.find(step.note["lane"], parent)
            if step:
                yield step, entries

    def _pending(self, writes: Iterable[_Write]) -> list[PendingWrite]:
        return [(w.task_id, w.channel, self._load(w.entry, [w.field])[w.field]) for w in writes]

    def _load(self, manifest: Manifest, names: Iterable[str]) -> dict[str, Any]:
        if "exact" not in manifest.note:
            return self._runs.load(self._view, manifest, names, self._decode)
        values, exact = dict.fromkeys(names), set(manifest.note["exact"])
        values |= self._runs.load(self._view, manifest, values.keys() - exact, self._decode)
        return values | self._runs.load(self._view, manifest, values.keys() & exact, self._exact)


def open_thread(runs: Runs, serde: SerializerProtocol, thread_id: Any) -> Thread | None:
    try:
        return Thread(runs, serde, thread_id)
    except NotFound:
        return None


def _inherited(step: Manifest) -> Sequence[str]:
    """The delta channels that it builds on its parent's."""
    return step.note.get("needs", ()) if "parent" in step.note else ()


def _merged(parts: Mapping[str, Any]) -> dict[str, Any]:
    with parsing("a checkpoint"):
        return {key: value for part in parts.values() for key, value in part.items()}


def _writes(entries: Iterable[Manifest]) -> list[_Write]:
    """Nothing is read before writing, so repeats are settled here."""
    slots: dict[tuple[str, int], _Write] = {}
    with parsing("a task's writes"):
        for entry in entries:
            task_id, task_path = entry.note["task"], entry.note["path"]
            for field in entry.names:
                number, _, channel = field.partition(":")
                index = int(number)
                if index < 0 or (task_id, index) not in slots:
                    order = writes_sort_key(task_path, task_id, index)
                    slots[task_id, index] = _Write(order, task_id, channel, entry, field)
        return sorted(slots.values(), key=lambda write: write.order)
