"""Checkpoints as steps. Everything here blocks.

A workflow is a run. A checkpoint's id is the key of its step, and has an alias that names the run.
Each line of descent has a lane of its own, so that gc keeps the end of every one.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from agent_framework import WorkflowCheckpoint

from .. import Corrupt, InvalidInput, NotFound, Store
from .._adapter import (
    Draft,
    Index,
    Item,
    Manifest,
    Note,
    Noted,
    Runs,
    SequentialLoader,
    Values,
    View,
    check_latest_kept,
    check_name,
    parsing,
    rank_of,
)
from . import _objects
from ._fields import join, split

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


class Loaded(NamedTuple):
    checkpoint: WorkflowCheckpoint
    lane: str


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self.runs = Runs(store, "agent-framework")
        self._last_saved: _Saved | None = None  # spares most saves a search for their lane

    def capture(self, checkpoint: WorkflowCheckpoint, *, keep_time: bool = False) -> Draft:
        fields = split(checkpoint)
        workflow, parent = checkpoint.workflow_name, checkpoint.previous_checkpoint_id
        check_name(workflow, "workflow name")
        check_name(checkpoint.checkpoint_id, "checkpoint id", allow_empty=True)
        note = {"key": checkpoint.checkpoint_id, "rank": rank_at(checkpoint.timestamp)}
        if parent is not None:
            check_name(parent, "previous checkpoint id", allow_empty=True)
            note["parent"] = parent
        draft = self.runs.draft(workflow, fields, note, extra=_objects.lower)
        if keep_time:
            since_epoch = _utc_time(checkpoint.timestamp) - _EPOCH
            draft = draft._replace(time=max(0, since_epoch // timedelta(microseconds=1)))
        return draft

    def commit(self, workflow: str, draft: Draft) -> str:
        """Returns its lane."""
        checkpoint_id = draft.note["key"]
        earlier = self._workflow_of(checkpoint_id)
        lane = self._lane(workflow, draft.note, is_repeat=earlier == workflow)
        [step] = self.runs.append(workflow, [draft._replace(note=draft.note | {"lane": lane})])
        self._last_saved = _Saved(checkpoint_id, step.id, lane)
        if earlier is not None and earlier != workflow:
            self._drop(earlier, checkpoint_id)
        return lane

    def _lane(self, workflow: str, note: Note, *, is_repeat: bool) -> str:
        """That of the parent, if nothing has continued it yet."""
        # A new lane only makes gc keep more, so a damaged run can still be added to.
        with suppress(NotFound, Corrupt):
            last = self._last_saved
            if last and not is_repeat and last.checkpoint_id == note.get("parent"):
                head = self.runs.head(workflow)
                if head and head.parent == last.step_id:  # or else another writer continued it
                    return last.lane
            index = self._index(workflow)
            # gc knows that one step overwrote another only if both are in one lane.
            if is_repeat and (same := index.last_step(key=note["key"])):
                return str(same.note["lane"])
            parent = index.last_step(key=note["parent"]) if "parent" in note else None
            if parent and index.last_step(lane=parent.note["lane"]) == parent:
                return str(parent.note["lane"])
        return os.urandom(6).hex()

    def load(self, checkpoint_id: str) -> Loaded | None:
        workflow = self._workflow_of(checkpoint_id)
        return None if workflow is None else self._load_one(workflow, checkpoint_id)

    def latest(self, workflow: str) -> Loaded | None:
        return self._load_one(workflow, None)

    def _load_one(self, workflow: str, checkpoint_id: str | None) -> Loaded | None:
        try:
            index = self._index(workflow)
            found = index.view.consistently(_read, index, checkpoint_id)
        except NotFound:
            return None
        return found and Loaded(self._decode(index.view, *found), found[0].note["lane"])

    def load_all(self, workflow: str) -> list[WorkflowCheckpoint]:
        loaded = (self._decode(*step) for step in self._steps(workflow))
        return list({checkpoint.checkpoint_id: checkpoint for checkpoint in loaded}.values())

    def _steps(self, workflow: str) -> Iterator[tuple[View, Manifest, Values]]:
        """Passes over what is deleted meanwhile."""
        with suppress(NotFound):
            view = self._index(workflow).view
            loader = SequentialLoader(view)
            for manifest in view.scan(0, view.head.last):
                with suppress(NotFound):
                    if manifest.is_step:
                        yield view, manifest, loader.load(manifest)

    def ranks(self, workflow: str) -> dict[str, str]:
        """Of each checkpoint, by id, in the order in which the ids first appear."""
        try:
            return {note["key"]: note["rank"] for _, note in self._index(workflow).steps()}
        except NotFound:
            return {}

    def delete(self, checkpoint_id: str) -> bool:
        check_name(checkpoint_id, "checkpoint id", allow_empty=True)
        if (alias := self.runs.alias(checkpoint_id)) is None:
            return False
        was_there = self._drop(alias.name, checkpoint_id)
        self.runs.delete_alias(checkpoint_id, alias)
        return was_there

    def _drop(self, workflow: str, checkpoint_id: str) -> bool:
        def choose(head: object, items: Sequence[Item]) -> set[int]:
            return {item.position for item in items if item.note.get("key") == checkpoint_id}

        with suppress(InvalidInput):  # the name has since gone to a run of another kind
            if self.runs.drop(workflow, choose):
                self.runs.delete_if_empty(workflow)
                return True
        return False

    def _workflow_of(self, checkpoint_id: str) -> str | None:
        """Where the checkpoint was last saved. It may have been dropped since."""
        check_name(checkpoint_id, "checkpoint id", allow_empty=True)
        alias = self.runs.alias(checkpoint_id)
        return None if alias is None else alias.name

    def _index(self, workflow: str) -> Index:
        check_name(workflow, "workflow name", allow_empty=True)
        try:
            return self.runs.index(workflow)
        except InvalidInput:
            raise NotFound(f"run {workflow!r} is not a workflow") from None

    def _decode(self, view: View, manifest: Manifest, values: Values) -> WorkflowCheckpoint:
        fields = self.runs.decode(view, manifest, values, _objects.BUILDERS)
        with parsing("a stored checkpoint"):
            return join(fields)


def _read(index: Index, checkpoint_id: str | None) -> tuple[Manifest, Values] | None:
    """None means the latest."""
    step = _latest(index) if checkpoint_id is None else index.last_step(key=checkpoint_id)
    if step is None:
        return None
    manifest = index.view.at(step.position)
    return manifest, index.view.load(manifest)


def _latest(index: Index) -> Noted | None:
    """The greatest timestamp, then one that no other of those continues, then the id."""
    check_latest_kept(index.view.head)
    for rank, ranked in groupby(index.descending(), attrgetter("rank")):
        # A later step may have overwritten an id, with another timestamp.
        current = filter(None, (index.last_step(key=step.key) for step in ranked))
        if newest := [step for step in current if rank_of(step.note) == rank]:
            continued = {step.note.get("parent") for step in newest}
            leaves = [step for step in newest if step.note["key"] not in continued]
            return max(leaves or newest, key=lambda step: step.note["key"])
    return None
