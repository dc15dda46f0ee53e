"""Keeps a node's edits in place out of the checkpoints that LangGraph has yet to save.

It saves in the background while the next nodes run. So a channel that no node wrote is given the
bytes that it had in the checkpoint before, whatever has happened to its object since.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._adapter import Serialized
from .._adapter import langgraph_paths as layout

_MAX_BYTES = 32 << 20
_MAX_GRAPHS = 256
_PARTS = ("channel_versions", "channel_values")


class _Saved(NamedTuple):
    versions: Mapping[str, Any]
    values: Mapping[str, Any]
    fields: Mapping[str, Serialized]
    size: int


class LastCheckpoints:
    """The last one of each graph that is running, by its thread's name and its id."""

    def __init__(self) -> None:
        self._saved: dict[tuple[str, str], _Saved] = {}

    def unchanged(
        self, name: str, parent: str | None, checkpoint: Mapping[str, Any]
    ) -> dict[str, Serialized]:
        before = self._saved.pop((name, str(parent)), None)
        # No node follows a final checkpoint, so whatever it holds is its own.
        if before is None or not _may_go_on(checkpoint):
            return {}
        versions = checkpoint.get("channel_versions", {})
        return {
            channel: before.fields[channel]
            for channel, value in checkpoint.get("channel_values", {}).items()
            if channel in versions
            and versions[channel] == before.versions.get(channel)
            and channel in before.values
            and value is before.values[channel]
        }

    def add(
        self, name: str, checkpoint: Mapping[str, Any], fields: Mapping[str, Serialized]
    ) -> None:
        if not _may_go_on(checkpoint):
            return
        versions, values = (dict(checkpoint.get(k, {})) for k in _PARTS)
        size = sum(len(field.data) for field in fields.values())
        self._saved[name, str(checkpoint["id"])] = _Saved(versions, values, fields, size)
        self._evict()

    def _evict(self) -> None:
        """A graph that was interrupted leaves its checkpoint here."""
        size = 0
        for count, (key, saved) in enumerate(reversed(self._saved.copy().items())):
            size += saved.size
            if count and (size > _MAX_BYTES or count >= _MAX_GRAPHS):
                self._saved.pop(key, None)


def _may_go_on(checkpoint: Mapping[str, Any]) -> bool:
    updated = checkpoint.get("updated_channels")
    return updated is None or layout.starts_tasks(updated)
