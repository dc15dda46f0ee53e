"""The checkpointer."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from .. import InvalidInput, NotFound, Store, Unserializable
from .._adapter import FINISHED, Deleted, Draft, Location, Runs, Serialized, StoreUser, Terms
from . import _records, _removal
from ._dumping import Dumper
from ._families import Families
from ._filters import StoredMetadata
from ._listing import list_checkpoints
from ._markers import SECRET_TYPES
from ._records import thread_name
from ._tasks import GraphTasks
from ._thread import Thread, config_of, open_thread
from ._unchanged import LastCheckpoints

_LINGER_SECONDS = 0.0005  # long enough for a checkpoint that is on its way


class CasstoreSaver(StoreUser, BaseCheckpointSaver[str]):
    """Keeps each LangGraph thread as a run of that name, under the store's contract.

    `store` is an open store, or a location to open. `close` closes it only in the second case. Each
    method has an async twin, which encodes on the event loop. A refused save raises from `invoke`.
    Every channel works but `TranscriptChannel`. A contract's path starts with a channel's name or a
    metadata key, in subgraphs too.

    Dataclasses, models, named tuples and enums come back as LangGraph's serializer builds them.
    What it would change or refuse, such as a tuple, comes back exactly. A `serde` other than a
    plain `JsonPlusSerializer` is given every value. `EncryptedSerializer` works, but its outputs
    share no bytes; a contract's `encrypt` keeps the savings.

    An edit in place to a channel that no node wrote reaches only the graph's last checkpoint. With
    `durability="sync"`, every checkpoint holds the state as it was, with any edits in place.
    """

    def __init__(self, store: Store | Location, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        inner = self.serde.serde if isinstance(self.serde, EncryptedSerializer) else self.serde
        if isinstance(inner, JsonPlusSerializer):
            # A strict one would load secrets as bare values, which the next save stores in clear.
            self.serde = self.with_allowlist(SECRET_TYPES).serde
        self._use(store)
        self._runs = Runs(self.store, _records.KIND)
        self._families = Families()
        self._tasks = GraphTasks(self._runs, self._families)
        self._metadata = StoredMetadata(self._runs)
        self._dumper = Dumper()
        self._last = LastCheckpoints()
        self._has_deltas = False  # as of the last checkpoint

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        with suppress(Deleted), self._tasks.arrivals.saving(checkpoint["id"]):
            name, draft, terms = self._checkpoint(config, checkpoint, metadata)
            with self._families.refusable(name, draft):
                self._families.saved(name, draft, self._runs.commit(name, [draft], terms))
        return config_of(*_address(config), checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if writes:
            name, draft, terms = self._writes(config, writes, task_id, task_path)
            # The next checkpoint comes on another thread, and can share the flush. With delta
            # channels, LangGraph holds it back until this returns.
            linger = 0 if self._has_deltas else _LINGER_SECONDS
            with suppress(Deleted), self._families.refusable(name, draft):
                self._runs.commit(name, [draft], terms, linger=linger)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread_id, lane = _address(config)
        wanted = get_checkpoint_id(config)
        found = family = None
        with suppress(NotFound):
            thread = Thread(self._runs, self.serde, thread_id)
            found = thread.checkpoint(lane, str(wanted)) if wanted else thread.latest(lane)
            family = thread.index.view.head.family
        self._families.read(str(thread_id), config, family, found)
        return found._replace(config=config) if found and wanted else found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Lazily, by descending id. With no config it covers all threads.

        It then leaves out a damaged thread, and logs a warning.
        """
        scope = config.get("configurable", {}) if config else {}
        before_key = get_checkpoint_id(before) if before else None
        found = list_checkpoints(self._runs, self.serde, self._metadata, scope, filter, before_key)
        return islice(found, None if limit is None else max(limit, 0))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread_id, lane = _address(config)
        if thread := open_thread(self._runs, self.serde, thread_id):
            return thread.delta_history(lane, get_checkpoint_id(config), channels)
        return {channel: {"writes": []} for channel in channels}

    def delete_thread(self, thread_id: str) -> None:
        """A graph that is still running on the thread goes on, but its writes are dropped."""
        self._runs.delete(name := thread_name(thread_id))
        self._families.deleted(name)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints whose metadata has one of these ids. This reads every thread."""
        _removal.delete_for_runs(self._runs, set(map(str, _several(run_ids))))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy all history, sharing its chunks. Raises `AlreadyExists` if the target exists."""
        self._runs.fork(thread_name(source_thread_id), thread_name(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep each namespace's latest checkpoint, but no finished subgraph; or delete the thread.

        Like gc, this keeps the ancestors that a `DeltaChannel` is rebuilt from, and the record of
        every effect. A state whose history is gone raises `NotFound`.
        """
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInput(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}")
        for thread_id in _several(thread_ids):
            if strategy == "delete":
                self.delete_thread(thread_id)
            else:
                _removal.keep_latest(self._runs, thread_name(thread_id))

    def get_next_version(self, current: str | None, channel: None) -> str:
        """Text that sorts with other savers' versions. No value is keyed by it, so it may recur."""
        if isinstance(current, int | float):
            return current + 1  # a thread that began with numbers
        return f"{int(current.partition('.')[0]) + 1 if current else 1:032}"

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> NoReturn:
        raise Unserializable(_records.NO_TRANSCRIPTS)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved = config_of(*_address(config), checkpoint["id"])
        with suppress(Deleted), self._tasks.arrivals.saving(checkpoint["id"]):
            name, draft, terms = self._checkpoint(config, checkpoint, metadata)
            with self._families.refusable(name, draft):
                self._families.saved(name, draft, await self._runs.acommit(name, [draft], terms))
        return saved

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if writes:
            name, draft, terms = self._writes(config, writes, task_id, task_path)
            with suppress(Deleted), self._families.refusable(name, draft):
                await self._runs.acommit(name, [draft], terms)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while checkpoint := await asyncio.to_thread(lambda: next(found, None)):
            yield checkpoint

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await asyncio.to_thread(
            self.get_delta_channel_history, config=config, channels=channels
        )

    async def adelete_thread(self, thread_id: str) -> None:
        await self._runs.adelete(name := thread_name(thread_id))
        self._families.deleted(name)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await asyncio.to_thread(self.prune, thread_ids, strategy=strategy)

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> NoReturn:
        self.get_transcript(config=config, ref=ref)

    def _checkpoint(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> tuple[str, Draft, Terms]:
        thread_id, lane = _address(config)
        name, parent = thread_name(thread_id), get_checkpoint_id(config)
        metadata = get_checkpoint_metadata(config, metadata)
        self._has_deltas = _records.COUNTERS in metadata
        unchanged = self._last.unchanged(name, parent, checkpoint)

        def dump(channel: str, value: Any) -> Serialized:
            return unchanged.get(channel) or self._dumper.dump(self.serde, channel, value)

        fields, note = _records.checkpoint_record(lane, parent, checkpoint, metadata, dump)
        if config["configurable"].get("__pregel_durability", "async") == "async":
            self._last.add(name, checkpoint, fields)
        draft = _records.draft(self._runs, name, fields, note)
        is_final = _records.is_final(lane, checkpoint)
        terms = Terms(
            self._families.expected(name, config, draft),
            FINISHED if is_final and _records.has_finished(checkpoint, metadata) else "",
            _records.SYSTEM_PROMPT if is_final else None,
        )
        return name, draft, terms

    def _writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, path: str
    ) -> tuple[str, Draft, Terms]:
        thread_id, lane = _address(config)
        dumped = [
            (
                WRITES_IDX_MAP.get(channel, index),
                channel,
                self._dumper.dump(self.serde, channel, value),
            )
            for index, (channel, value) in enumerate(writes)
        ]
        key = config["configurable"]["checkpoint_id"]
        record = _records.writes_record(lane, key, task_id, path, dumped)
        name = thread_name(thread_id)
        draft = _records.draft(self._runs, name, *record)
        return name, draft, Terms(self._families.expected(name, config, draft))


def _address(config: RunnableConfig) -> tuple[Any, str]:
    return config["configurable"]["thread_id"], config["configurable"].get("checkpoint_ns") or ""


def _several(ids: Sequence[str]) -> Sequence[str]:
    if isinstance(ids, str):
        raise InvalidInput("expected a list of ids, not one id")
    return ids
