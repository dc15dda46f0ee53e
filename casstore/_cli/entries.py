"""The entries of a run's log as plain data. Their keys are those of `log --json`."""

from collections.abc import Iterator
from typing import Any

from .._engine import Engine
from .._format.heads import SNAPSHOTS
from .._kinds import kind_named
from .._log.segment import Manifest
from .._log.view import View
from .._recorder.timeline import CallLine, StepLine, step_line, timeline
from .._reports import moment
from .._snapshots import unsealer
from .._values.plain import to_plain
from .._values.tree import read_tree

Entry = dict[str, Any]


def log_entries(engine: Engine, key: bytes, *, reveal: bool) -> Iterator[Entry]:
    view = engine.log.view(key)
    head = view.read_head()
    if head.kind == SNAPSHOTS:
        lines = timeline(engine, key, reveal=reveal)
        return (_step(line) if isinstance(line, StepLine) else _call(line) for line in lines)
    # No later record of an adapter's changes an earlier entry, so these stream.
    return (
        _checkpoint(found) if found.is_step else _writes(engine, view, found, reveal)
        for found in view.scan(0, head.last)
    )


def _step(line: StepLine) -> Entry:
    return {
        "type": "step",
        "time": line.time,
        "step": line.step,
        "id": line.id,
        "logical_bytes": line.size,
        "label": line.label,
        "safe": line.safe,
    }


def _call(line: CallLine) -> Entry:
    keys = "type", "time", "name", "status", "seconds", "depth", "args", "error"
    return {key: getattr(line, key) for key in keys}


def _checkpoint(manifest: Manifest) -> Entry:
    return _step(step_line(manifest, None)) | _belonging(manifest)


def _writes(engine: Engine, view: View, manifest: Manifest, reveal: bool) -> Entry:
    """What a LangGraph task added to a checkpoint. It can write to one channel several times."""
    kind = kind_named(view.head.kind)
    note, unseal = manifest.note, unsealer(engine, reveal)
    writes = [
        {"channel": kind.shown_name(note, name), "value": to_plain(read_tree(data, unseal))}
        for name, data in view.load(manifest).items()
    ]
    entry = {"type": "writes", "time": moment(manifest.time), "task": str(note.get("path", ""))}
    return entry | _belonging(manifest) | {"writes": writes}


def _belonging(manifest: Manifest) -> Entry:
    return {"checkpoint_id": manifest.note.get("key"), "lane": manifest.note.get("lane")}
