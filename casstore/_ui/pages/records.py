"""A step or a call, with a tab for each way to read it."""

from typing import Any

from flask import Blueprint, render_template, request

from ..._errors import InvalidInput, NotFound
from ..._format import positions
from ..._format.header import FOLDERS
from ..._inspection.entries import Entries
from ..._inspection.records import neighbours, parent_step
from ..._inspection.summaries import label_text, outcome_text, status_of
from ..._kinds import kind_named
from ..._kinds.langgraph.standing import task_name
from ..._maintenance.listing import IN_DOUBT
from ..._recorder.ledger import token_of
from ..._recorder.timeline import Line, Timeline
from ..changes import changes_page
from ..context import integer, offset, viewer
from ..conversation import conversation_page
from ..files import files_page
from ..rows import subgraph_of
from ..subject import Subject, requested_subject
from ..tree import level_at

pages = Blueprint("records", __name__)

_SLOW_BYTES = 2_000_000  # past this, the page is shown before its tab has been read
_ROOM = 600  # characters


@pages.get("/step")
@pages.get("/call")
def record() -> str:
    subject, tab = requested_subject(), request.args.get("tab", "values")
    head, manifest = subject.view.head, subject.record.manifest
    tabs = {"values": "State" if manifest.is_step else "Values", "messages": "Conversation"}
    tabs |= {"files": "Files"} if FOLDERS in head.features else {}
    tabs |= {"changes": "Changes"} if manifest.is_step else {}
    if tab not in tabs:
        raise NotFound("the page has no such tab")
    before, after = neighbours(subject.view, manifest) if manifest.is_step else (None, None)
    other = _other_step(subject, before) if tab == "changes" else None
    page: dict[str, Any] = {"head": head, "subject": subject, "tab": tab, "other": other}
    if "part" in request.args:
        return render_template(f"tabs/{tab}.html", **page, **_content(subject, tab, other))
    is_slow = manifest.size > _SLOW_BYTES and tab != "values"
    page |= {} if is_slow else _content(subject, tab, other)
    page |= {"tabs": tabs, "is_slow": is_slow, "before": before, "after": after}
    return render_template("record.html", **page, **_heading(subject))


def _other_step(subject: Subject, before: int | None) -> int | None:
    if request.args.get("other", "").strip():
        return subject.view.step(integer("other", 0)).step
    parent = parent_step(subject.view, subject.record.manifest)
    return before if parent is None else parent


def _content(subject: Subject, tab: str, other: int | None) -> dict[str, Any]:
    if tab == "messages":
        return conversation_page(subject)
    if tab == "files":
        return files_page(subject)
    if tab == "changes":
        return {} if other is None else changes_page(subject, other)
    return {"level": level_at(subject, (), 0, positions.END)}


def _heading(subject: Subject) -> dict[str, Any]:
    engine, manifest = viewer().engine, subject.record.manifest
    timeline, line = Timeline(engine, subject.view.key), subject.line
    if line is None and "call" in manifest.note:
        raise InvalidInput("a call is opened by its id")
    line = line or Line(manifest, manifest.position)
    entry = Entries(engine, timeline, reveal=viewer().reveal, max_bytes=_SLOW_BYTES // 10).of(line)
    effect = line.record.note.get("effect")
    return {
        "entry": entry,
        "status": status_of(entry),
        "number": positions.entry_id(line.record.position),
        "position": line.first,
        "label": label_text(entry, _ROOM) if manifest.is_step else "",
        "raised": outcome_text(entry, _ROOM) if entry.get("error") else "",
        "effect": effect and token_of(effect),
        "can_fork": manifest.is_step and not kind_named(timeline.head.kind).fork_refusal,
        "can_resolve": IN_DOUBT in (line.status, line.call_status) and not timeline.has_holder,
        "subgraph": subgraph_of(timeline.head.kind, entry),
        "task": task_name(entry.get("task", "")),
    }


@pages.get("/node")
def node() -> str:
    numbers = request.args.get("path", "").split(".") if request.args.get("path") else []
    if not all(number.isdecimal() and len(number) < 12 for number in numbers):
        raise InvalidInput("a path is numbers with dots between them")
    bounds = offset("start"), offset("stop", positions.END)
    level = level_at(requested_subject(), list(map(int, numbers)), *bounds)
    return render_template("level.html", level=level)
