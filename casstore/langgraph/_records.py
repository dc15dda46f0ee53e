"""How a checkpoint becomes a step, and a task's writes a log entry."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import InvalidInput, Unserializable
from .._adapter import Draft, Note, Runs, Serialized, check_name
from .._adapter import langgraph_paths as layout

Dump = Callable[[str, Any], Serialized]  # is given a channel and its value
Fields = dict[str, Serialized]

KIND = "langgraph"
# What precedes a system prompt, which many threads share. The group is its length.
SYSTEM_PROMPT = re.compile(b"SystemMessage.\xa7content\xda(..)", re.DOTALL)

NO_TRANSCRIPTS = (
    "CasstoreSaver does not support TranscriptChannel; use add_messages, with which it also"
    " stores each message once"
)

_TRANSCRIPT_TYPES = ("_TranscriptWrite", "_TranscriptRef")  # private, so they are not imported
COUNTERS = "counters_since_delta_snapshot"
_CHECKPOINT_KEYS = {"v", "id", "ts", "channel_versions", "versions_seen", "updated_channels"}
_LANGCHAIN_KEYS = ("ls_integration", "lc_agent_name")
_PROGRESS_KEYS = {"source", "step", "parents", "run_id", COUNTERS, *_LANGCHAIN_KEYS}


def thread_name(thread_id: object) -> str:
    check_name(name := str(thread_id), "thread id")
    return name


def checkpoint_record(
    lane: str,
    parent: str | None,
    checkpoint: Mapping[str, Any],
    metadata: Mapping[str, Any],
    dump: Dump,
) -> tuple[Fields, Note]:
    channels = checkpoint.get("channel_values", {})
    fields = {}
    for name, value in list(channels.items()):
        if name in layout.OWN_FIELDS:
            raise InvalidInput(f"casstore reserves the name {name!r}; rename the channel")
        if isinstance(value, tuple) and type(value).__name__ in _TRANSCRIPT_TYPES:
            raise Unserializable(f"cannot store {name!r}: {NO_TRANSCRIPTS}")
        fields[name] = dump(name, value)

    # What may hold the user's data goes in fields of its own, where the contract sees it.
    own, progress = dict(checkpoint), dict(metadata)
    own.pop("channel_values", None)
    parts = {layout.CHECKPOINT: own, layout.PROGRESS: progress}
    for key in [key for key in own if key not in _CHECKPOINT_KEYS]:
        if not isinstance(own[key], list | dict) or own[key]:
            other = layout.SENDS if key == "pending_sends" else layout.EXTRAS
            parts.setdefault(other, {})[key] = own.pop(key)
    for key in [key for key in progress if key not in _PROGRESS_KEYS]:
        parts.setdefault(metadata_field(key), {})[key] = progress.pop(key)
    for name, part in parts.items():
        if part:
            fields[name] = dump(name, part)

    note = _note(lane, checkpoint["id"], fields)
    if parent:
        note["parent"] = str(parent)
    if metadata.get("run_id") is not None:
        note["run"] = str(metadata["run_id"])
    if type(metadata.get("step")) is int:
        note["superstep"] = metadata["step"]
    versions = checkpoint.get("channel_versions", {})
    if needs := [c for c in metadata.get(COUNTERS) or () if c in versions and c not in channels]:
        note["needs"] = needs
    return fields, note


def is_final(lane: str, checkpoint: Mapping[str, Any]) -> bool:
    """Whether it starts no task, so that the thread is likely to rest."""
    return not lane and not layout.starts_tasks(checkpoint.get("updated_channels") or ())


def has_finished(checkpoint: Mapping[str, Any], metadata: Mapping[str, Any]) -> bool:
    """Whether a final checkpoint is known to be a graph's end, without a look at its channels."""
    is_known = checkpoint.get("updated_channels") is not None and metadata.get("source") == "loop"
    return is_known and layout.START in checkpoint.get("channel_versions", ())


def metadata_field(key: str) -> str:
    if key in _PROGRESS_KEYS:
        return layout.PROGRESS
    return layout.METADATA_WRITES if key == "writes" else layout.METADATA


def writes_record(
    lane: str, key: str, task_id: str, task_path: str, writes: Iterable[tuple[int, str, Serialized]]
) -> tuple[Fields, Note]:
    fields = {layout.write_field(index, channel): value for index, channel, value in writes}
    return fields, {**_note(lane, key, fields), "task": str(task_id), "path": task_path}


def draft(runs: Runs, name: str, fields: Fields, note: Note) -> Draft:
    return runs.draft(name, fields, note, is_step="task" not in note)


def _note(lane: str, key: str, fields: Fields) -> Note:
    if type(lane) is not str:
        raise InvalidInput(f"checkpoint_ns must be a str, not {type(lane).__name__}")
    note: Note = {"lane": lane, "key": str(key)}
    if exact := [name for name, field in fields.items() if field.has_own_tags]:
        note["exact"] = exact
    return note
