"""Checkpoints as steps. Everything here blocks.

A workflow is a run. A checkpoint's id is the key of its step, and has an alias that names the run.
Each line of descent has a lane of its own, so that gc keeps the end of every one.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from agent_framework import WorkflowCheckpoint

from .._chain.notes import Note, read_note
from .._chain.reader import Reader, SequentialLoader, Values
from .._chain.rewrite import drop_records
from .._chain.segment import Manifest
from .._chain.writer import Append, Draft
from .._engine import Engine
from .._errors import Corrupt, InvalidInput, NotFound
from .._format.framing import parsing
from .._format.heads import AGENT_FRAMEWORK, Head, alias_key, run_key
from .._limits import check_name
from .._values.encode import Encoder
from ..backends import Change, Conflict
from . import _objects
from ._fields import join, split
from ._index import Entry, Index

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _utc_time(timestamp: str) -> datetime:
    """As in the framework, a time without a zone is in UTC."""
    try:
        time = datetime.fromisoformat(timestamp)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput("a checkpoint's timestamp must be ISO 8601 text") from None


def rank_at(timestamp: str) -> str:
    return _utc_time(timestamp).replace(tzinfo=None).isoformat(timespec="microseconds")


class _Saved(NamedTuple):
    checkpoint_id: str
    step_id: bytes
    lane: str


class Checkpoints:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._last_saved: _Saved | None = None  # spares most saves a search for their lane

    def capture(
        self, checkpoint: WorkflowCheckpoint, *, keep_time: bool = False
    ) -> Callable[[], str]:
        """Encode the checkpoint now, and return what commits it and gives its id."""
        fields = split(checkpoint)
        workflow, parent = checkpoint.workflow_name, checkpoint.previous_checkpoint_id
        check_name(workflow, "workflow name")
        check_name(checkpoint.checkpoint_id, "checkpoint id", allow_empty=True)
        note = {"key": checkpoint.checkpoint_id, "rank": rank_at(checkpoint.timestamp)}
        if parent is not None:
            check_name(parent, "previous checkpoint id", allow_empty=True)
            note["parent"] = parent
        draft = self._engine.guard.draft(
            fields, note, is_step=True, kind=AGENT_FRAMEWORK, extra=_objects.lower
        )
        if keep_time:
            since_epoch = _utc_time(checkpoint.timestamp) - _EPOCH
            draft = draft._replace(time=max(0, since_epoch // timedelta(microseconds=1)))
        return lambda: self._commit(workflow, draft)

    def _commit(self, workflow: str, draft: Draft) -> str:
        engine, key, note = self._engine, run_key(workflow), read_note(draft.note)
        checkpoint_id: str = note["key"]
        earlier = self._workflow_of(checkpoint_id)
        lane = self._lane(workflow, note, is_repeat=earlier == workflow)
        draft = draft._replace(note=Encoder().encode({**note, "lane": lane}))
        [step] = engine.writer.write(
            Append(key, engine.editor(key, workflow, AGENT_FRAMEWORK), [draft]),
            Append(alias_key(checkpoint_id), lambda _: Head(workflow), cache=False),
        )
        self._last_saved = _Saved(checkpoint_id, step.id, lane)
        if earlier is not None and earlier != workflow:
            self._drop(earlier, checkpoint_id)
        return checkpoint_id

    def _lane(self, workflow: str, note: Note, *, is_repeat: bool) -> str:
        """That of the parent, if nothing has continued it yet."""
        # A new lane only makes gc keep more, so a damaged run can still be added to.
        with suppress(NotFound, Corrupt):
            last = self._last_saved
            if last and not is_repeat and last.checkpoint_id == note.get("parent"):
                head = self._engine.reader(run_key(workflow)).read_head()
                if head.parent == last.step_id:  # or else another writer may have continued it
                    return last.lane
            index = self._index(workflow)
            # gc knows that one step overwrote another only if both are in one lane.
            if is_repeat and (same := index.entry(note["key"])):
                return str(same.note["lane"])
            parent = index.entry(note["parent"]) if "parent" in note else None
            if parent and index.ends_its_lane(parent):
                return str(parent.note["lane"])
        return os.urandom(6).hex()

    def load(self, checkpoint_id: str) -> WorkflowCheckpoint | None:
        workflow = self._workflow_of(checkpoint_id)
        if workflow is None:
            return None
        return self._load_one(workflow, lambda index: index.entry(checkpoint_id))

    def latest(self, workflow: str) -> WorkflowCheckpoint | None:
        return self._load_one(workflow, Index.latest)

    def _load_one(
        self, workflow: str, choose: Callable[[Index], Entry | None]
    ) -> WorkflowCheckpoint | None:
        while True:
            try:
                index = self._index(workflow)
                entry = choose(index)
            except NotFound:
                return None
            if entry is None:
                return None
            try:
                manifest = index.reader.at(entry.position)
                values = index.reader.load(manifest)
            except NotFound:
                continue  # it was dropped since it was chosen
            if manifest.note == entry.note:  # or else the run was deleted and made anew
                return self._decode(index.reader, manifest, values)

    def load_all(self, workflow: str) -> list[WorkflowCheckpoint]:
        loaded = (self._decode(*step) for step in self._steps(workflow))
        return list({checkpoint.checkpoint_id: checkpoint for checkpoint in loaded}.values())

    def _steps(self, workflow: str) -> Iterator[tuple[Reader, Manifest, Values]]:
        """Passes over what is deleted meanwhile."""
        with suppress(NotFound):
            reader = self._index(workflow).reader
            loader = SequentialLoader(reader)
            for manifest in reader.scan(0, reader.head.last):
                with suppress(NotFound):
                    yield reader, manifest, loader.load(manifest)

    def ranks(self, workflow: str) -> dict[str, str]:
        """Of each checkpoint, by id."""
        try:
            entries = self._index(workflow).entries()
        except NotFound:
            return {}
        return {key: entry.note["rank"] for key, entry in entries.items()}

    def delete(self, checkpoint_id: str) -> bool:
        self._engine.require("write")
        alias = self._alias(checkpoint_id)
        if (head := alias.find_head()) is None:
            return False
        was_there = self._drop(head.name, checkpoint_id)
        self._remove_unless_changed(alias)
        return was_there

    def _drop(self, workflow: str, checkpoint_id: str) -> bool:
        reader = self._engine.reader(run_key(workflow))
        dropped = drop_records(
            self._engine.backend,
            reader.key,
            lambda head, items: {
                item.position
                for item in items
                if head.kind == AGENT_FRAMEWORK and item.note.get("key") == checkpoint_id
            },
        )
        self._engine.forget(reader.key)
        if dropped and (head := reader.find_head()) and not head.steps:
            self._remove_unless_changed(reader)
        return bool(dropped)

    def _remove_unless_changed(self, reader: Reader) -> None:
        with suppress(Conflict):  # a save got in first
            self._engine.backend.commit([Change(reader.key, reader.stored_head, None)], {})

    def _workflow_of(self, checkpoint_id: str) -> str | None:
        """Where the checkpoint was last saved. It may have been dropped since."""
        alias = self._alias(checkpoint_id).find_head()
        return None if alias is None else alias.name

    def _alias(self, checkpoint_id: str) -> Reader:
        check_name(checkpoint_id, "checkpoint id", allow_empty=True)
        return self._engine.reader(alias_key(checkpoint_id))

    def _index(self, workflow: str) -> Index:
        check_name(workflow, "workflow name", allow_empty=True)
        index = Index(self._engine.reader(run_key(workflow)))
        if index.reader.head.kind != AGENT_FRAMEWORK:
            raise NotFound(f"run {workflow!r} is not a workflow")
        return index

    def _decode(self, reader: Reader, manifest: Manifest, values: Values) -> WorkflowCheckpoint:
        fields = self._engine.guard.open(reader.head, manifest, values, _objects.BUILDERS)
        with parsing("a stored checkpoint"):
            return join(fields)
