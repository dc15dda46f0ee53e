"""An entry of a run's log in one line, of at most `room` characters."""

from collections.abc import Iterable
from typing import Any

from .._format.heads import LANGGRAPH
from .._kinds.langgraph import paths
from .._kinds.langgraph.standing import task_name
from .._log.segment import Manifest
from .._recorder.entries import OK
from .._recorder.timeline import FORGOTTEN
from .entries import Entry
from .text import brief, cut

_WRITE_STATUSES = {paths.ERROR: "failed", paths.INTERRUPT: "interrupted"}


def status_of(entry: Entry) -> str:
    if entry["type"] == "step":
        return "saved" if entry["safe"] else "unsafe"
    if entry["type"] == "writes":
        return _status_of_channels(write["channel"] for write in entry["writes"])
    return str(entry["status"])


def write_status(kind: str, record: Manifest) -> str | None:
    """As `status_of`, with no value read. None unless the record holds a task's writes."""
    if kind != LANGGRAPH or record.is_step or "call" in record.note:
        return None
    return _status_of_channels(paths.channel_of(record.note, name) for name in record.names)


def _status_of_channels(channels: Iterable[str]) -> str:
    return next(filter(None, map(_WRITE_STATUSES.get, channels)), "saved")


def label_text(step: Entry, room: int) -> str:
    label = step["label"]
    return "" if label is None else cut(label, room) if type(label) is str else brief(label, room)


def writes_text(entry: Entry, room: int) -> str:
    values = _assignments(((write["channel"], write["value"]) for write in entry["writes"]), room)
    task = task_name(entry["task"])
    return cut(f"{task}: {values}" if task else values, room)


def arguments_text(call: Entry, room: int) -> str:
    if (args := call["args"]) is None:
        return ""
    return f"({_assignments(args.items(), room) if type(args) is dict else brief(args, room)})"


def outcome_text(call: Entry, room: int) -> str:
    if not call["error"]:
        return f" -> {brief(call['result'], room)}" if call["status"] in (OK, FORGOTTEN) else ""
    details = call["error_details"]
    args = details.get("args") if type(details) is dict else None
    texts = (a if type(a) is str else brief(a, room) for a in (args if type(args) is list else ()))
    return f" raised {raised_text(call['error'], ', '.join(texts))}"


def raised_text(name: str, message: str) -> str:
    return f"{name}: {message}" if message else name


def _assignments(pairs: Iterable[tuple[str, Any]], room: int) -> str:
    return ", ".join(f"{name}={brief(value, room)}" for name, value in pairs)
