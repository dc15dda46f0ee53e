"""How a thread stands, by its root graph's latest checkpoint and the writes of its tasks.

A subgraph's error or question is also that of the task which called it, so no other lane is read.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ..._format import heads
from ..._format.framing import parsing
from ..._format.heads import Head
from ..._log.index import Index
from ..._log.segment import Manifest
from ..._log.view import View
from ..._values.plain import to_plain
from ..._values.tree import read_tree
from . import paths

UNFINISHED = "unfinished"  # it is running, was killed, or is paused by `interrupt_before`

_NODE, _SENT = "~__pregel_pull, ", "~__pregel_push, "  # how the path of a task begins
_FUNCTION = _SENT + "~"  # a functional task, whose caller passes on its error or question
_NULL_TASK = "00000000-0000-0000-0000-000000000000"
_ROUTES = ("branch:", paths.START, paths.SENDS)  # present only until their tasks have run
_JOIN = "join:"
_ROUTED_FROM_VERSION = 3  # before that, each node had a channel of its own


class Stop(NamedTuple):
    """A task's error or interrupts."""

    node: str
    entry: Manifest
    field: str


class Standing(NamedTuple):
    status: str | None = None  # None if it cannot be told, as for a graph with its own triggers
    checkpoint: Manifest | None = None
    errors: tuple[Stop, ...] = ()
    interrupts: tuple[Stop, ...] = ()


def is_known_finished(head: Head) -> bool:
    """The saver marks a graph's end in the head. Any record after that makes the mark void."""
    return head.status == heads.FINISHED and head.latest == head.clock


def read_standing(view: View, lane: str = "") -> Standing:
    with parsing("a checkpoint"):
        return view.consistently(_read, view, lane)


def task_name(path: str) -> str:
    """A node's name. LangGraph gives only a number to a task that `Send` started."""
    if path.startswith(_SENT) and (number := path.split(", ")[1]).isdigit():
        return f"Send {int(number)}"
    return path.removeprefix(_NODE)


def _read(view: View, lane: str) -> Standing:
    index = Index(view)
    key = index.latest_key(lane)
    step, entries = (None, []) if key is None else index.find(lane, key)
    if step is None:
        return Standing(UNFINISHED if view.head.last > view.head.latest else None)
    # A task that ran again has several entries, of which the last counts.
    last = {entry.note["task"]: entry for entry in entries if "task" in entry.note}
    last.pop(_NULL_TASK, None)
    tasks = [entry for entry in last.values() if not entry.note["path"].startswith(_FUNCTION)]
    errors, interrupts = _stops(tasks, paths.ERROR), _stops(tasks, paths.INTERRUPT)
    if errors or interrupts:
        return Standing(heads.FAILED if errors else heads.WAITING, step, errors, interrupts)
    return Standing(_progress(view, step), step)


def _progress(view: View, step: Manifest) -> str | None:
    if _has_later_calls(view, step):
        return UNFINISHED
    checkpoint = _value(view, step, paths.CHECKPOINT)
    is_opaque = "id" not in checkpoint  # the user's own serializer wrote it
    if is_opaque and view.head.status == heads.FINISHED and step.position == view.head.latest:
        return heads.FINISHED
    if _has_tasks(view, step, checkpoint):
        return UNFINISHED
    versions = checkpoint.get("channel_versions", ())
    is_routed = checkpoint.get("v", 0) >= _ROUTED_FROM_VERSION
    return heads.FINISHED if is_routed and paths.START in versions else None


def _stops(tasks: Iterable[Manifest], channel: str) -> tuple[Stop, ...]:
    stops = []
    for entry in tasks:
        fields = {paths.channel_of(entry.note, name): name for name in entry.names}
        if channel in fields and paths.HANDLED_ERROR not in fields:
            stops.append(Stop(task_name(entry.note["path"]), entry, fields[channel]))
    return tuple(stops)


def _has_tasks(view: View, step: Manifest, checkpoint: dict[str, Any]) -> bool:
    if any(name.startswith(_ROUTES) for name in step.names):
        return True
    if (updated := checkpoint.get("updated_channels")) is not None:
        return paths.starts_tasks(updated)
    # `update_state` does not say which channels it updated.
    if paths.TASKS in step.names and _value(view, step, paths.TASKS):
        return True
    joins = (name for name in step.names if name.startswith(_JOIN))
    return any(_is_complete(name, _value(view, step, name)) for name in joins)


def _is_complete(join: str, seen: Any) -> bool:
    """Its name lists the nodes that it waits for. A deferred node's has a flag after those seen."""
    if type(seen) is list and seen and type(seen[0]) is list:
        seen = seen[0]
    return type(seen) is list and len(seen) > join.count("+")


def _has_later_calls(view: View, step: Manifest) -> bool:
    """Whether tasks have made calls, though a crash has lost their checkpoints."""
    later = view.scan(step.position, view.head.last) if view.head.last > step.position else ()
    return any(_is_after(record.note, step) for record in later if "call" in record.note)


def _is_after(note: dict[str, Any], step: Manifest) -> bool:
    if note.get("lane") == step.note["lane"]:
        return bool(note.get("superstep", -1) > step.note.get("superstep", -1))
    return not step.note["lane"] and note.get("root", "") > step.note["key"]


def _value(view: View, step: Manifest, name: str) -> Any:
    return to_plain(read_tree(view.load(step, [name])[name]))
