"""The checkpointer."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NoReturn, Self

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

from .._chain.writer import Draft
from .._engine import check_kind
from .._errors import InvalidInput, NotFound, Unserializable
from .._format import heads
from .._maintenance.lifecycle import fork_run
from .._opening import Location
from .._secrets.langgraph_screen import Serialized
from .._store import Store, open
from . import _records, _removal
from ._commits import Batch, Commits
from ._listing import list_checkpoints
from ._markers import SECRET_TYPES, mark_secret_subclasses
from ._messages import MessageCache
from ._records import thread_name
from ._thread import config_of, open_thread


class CasstoreSaver(BaseCheckpointSaver[str]):
    """Keeps each LangGraph thread as a run of that name, under the store's contract.

    `store` is an open store, or a location to open. `close` closes it only in the second case.
    """

    def __init__(self, store: Store | Location, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        inner = self.serde.serde if isinstance(self.serde, EncryptedSerializer) else self.serde
        if isinstance(inner, JsonPlusSerializer):
            # A strict one would load secrets as bare values, which the next save stores in clear.
            self.serde = self.with_allowlist(SECRET_TYPES).serde
        self._owns_store = not isinstance(store, Store)
        self.store = store if isinstance(store, Store) else open(store)
        self._engine = self.store._engine
        self._commits = Commits(self._engine)
        self._messages = MessageCache()
        self._has_deltas = False  # as of the last checkpoint

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        self._commits.flush(*self._checkpoint(config, checkpoint, metadata))
        return config_of(*_address(config), checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if writes:
            batch, draft = self._writes(config, writes, task_id, task_path)
            if not self._has_deltas:  # else LangGraph holds the checkpoint back until this returns
                self._commits.linger(batch)
            self._commits.flush(batch, draft)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread_id, lane = _address(config)
        wanted = get_checkpoint_id(config)
        while thread := open_thread(self._engine, self.serde, thread_id):
            with suppress(NotFound):  # gc got in between two reads
                key = str(wanted) if wanted else thread.keyed.latest_key(lane)
                found = None if key is None else thread.checkpoint(lane, key)
                if wanted:
                    return found and found._replace(config=config)
                if found or key is None:
                    return found
        return None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        scope = config.get("configurable", {}) if config else {}
        before_key = get_checkpoint_id(before) if before else None
        found = list_checkpoints(self._engine, self.serde, scope, filter, before_key)
        return islice(found, None if limit is None else max(limit, 0))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread_id, lane = _address(config)
        if thread := open_thread(self._engine, self.serde, thread_id):
            return thread.delta_history(lane, get_checkpoint_id(config), channels)
        return {channel: {"writes": []} for channel in channels}

    def delete_thread(self, thread_id: str) -> None:
        _removal.delete_thread(self._engine, thread_name(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        _removal.delete_for_runs(self._engine, set(map(str, _several(run_ids))))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source = heads.run_key(thread_name(source_thread_id))
        if head := self._engine.reader(source).find_head():
            check_kind(head, heads.LANGGRAPH)
            fork_run(self._engine, source, thread_name(target_thread_id), None)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        remove = {"keep_latest": _removal.keep_latest, "delete": _removal.delete_thread}
        if strategy not in remove:
            raise InvalidInput(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}")
        for thread_id in _several(thread_ids):
            remove[strategy](self._engine, thread_name(thread_id))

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
        await self._aflush(*self._checkpoint(config, checkpoint, metadata))
        return saved

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if writes:
            await self._aflush(*self._writes(config, writes, task_id, task_path))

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
        name = thread_name(thread_id)
        self._commits.close(name)
        await self._engine.in_order(heads.run_key(name), partial(self.delete_thread, name))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await asyncio.to_thread(self.prune, thread_ids, strategy=strategy)

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> NoReturn:
        self.get_transcript(config=config, ref=ref)

    def close(self) -> None:
        if self._owns_store:
            self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await asyncio.to_thread(self.close)

    async def _aflush(self, batch: Batch, draft: Draft) -> None:
        flush = partial(self._commits.flush, batch, draft)
        await self._engine.in_order(heads.run_key(batch.name), flush)

    def _dump(self, value: Any) -> Serialized:
        field = self._messages.dump(self.serde, value)
        return field if field.is_plain else mark_secret_subclasses(field)

    def _checkpoint(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> tuple[Batch, Draft]:
        """Encode it now, and add it to its thread's next commit."""
        thread_id, lane = _address(config)
        metadata = get_checkpoint_metadata(config, metadata)
        parent, self._has_deltas = get_checkpoint_id(config), _records.COUNTERS in metadata
        record = _records.checkpoint_record(lane, parent, checkpoint, metadata, self._dump)
        draft, is_final = _records.draft(self._engine, *record), _records.is_final(lane, checkpoint)
        return self._commits.add(thread_name(thread_id), draft, is_final=is_final), draft

    def _writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, path: str
    ) -> tuple[Batch, Draft]:
        thread_id, lane = _address(config)
        dumped = [
            (WRITES_IDX_MAP.get(channel, index), channel, self._dump(value))
            for index, (channel, value) in enumerate(writes)
        ]
        key = config["configurable"]["checkpoint_id"]
        record = _records.writes_record(lane, key, task_id, path, dumped)
        draft = _records.draft(self._engine, *record)
        return self._commits.add(thread_name(thread_id), draft), draft


def _address(config: RunnableConfig) -> tuple[Any, str]:
    return config["configurable"]["thread_id"], config["configurable"].get("checkpoint_ns") or ""


def _several(ids: Sequence[str]) -> Sequence[str]:
    if isinstance(ids, str):
        raise InvalidInput("expected a list of ids, not one id")
    return ids
