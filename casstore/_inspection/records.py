"""One step, call or question, with its values as trees."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .._engine import Engine
from .._errors import Corrupt, NotFound
from .._format import heads, positions
from .._kinds import kind_named
from .._log.index import Index
from .._log.segment import Manifest
from .._log.view import View
from .._snapshots import checked_trees

_CALL_FIELDS = "args", "result", "error", "folders"  # the others only identify the call


class Field(NamedTuple):
    name: str
    title: str
    size: int


class Record:
    def __init__(self, engine: Engine, view: View, manifest: Manifest, *, reveal: bool) -> None:
        self.view, self.manifest = view, manifest
        self._engine, self._reveal = engine, reveal
        sizes = dict(zip(manifest.names, (f.size for f in manifest.fields.values()), strict=True))
        if "call" in manifest.note:
            self.fields = [Field(name, name, sizes[name]) for name in _CALL_FIELDS if name in sizes]
        else:
            kind, note = kind_named(view.head.kind), manifest.note
            self.fields = [Field(n, kind.shown_name(note, n), size) for n, size in sizes.items()]

    def trees(self, fields: list[Field]) -> list[Any]:
        values = self.view.load(self.manifest, [field.name for field in fields])
        head = self.view.head
        trees = checked_trees(self._engine, head, self.manifest, values, reveal=self._reveal)
        return list(trees.values())


def log_entry(view: View, entry_id: str) -> Manifest:
    if position := positions.of_entry_id(entry_id):
        return view.at(position)
    raise NotFound(f"run {view.head.name!r} has no entry with the id {entry_id!r}")


def effect_record(engine: Engine, family: bytes, token: bytes, *, reveal: bool) -> Record:
    """The last entry of an effect or a question."""
    view = engine.log.view(heads.effect_key(family, token))
    if len(token) != heads.TOKEN_BYTES or view.find_head() is None:
        raise NotFound("the run has no such effect or question")
    return Record(engine, view, view.at(view.head.last), reveal=reveal)


def neighbours(view: View, step: Manifest) -> tuple[int | None, int | None]:
    """The numbers of the kept steps before and after it, in its own graph if it is a checkpoint."""
    lane, latest = step.note.get("lane"), view.head.latest
    earlier, later = view.scan_back(step.position - 1), view.scan(step.position + 1, latest)
    return _first_step(earlier, lane), _first_step(later, lane)


def _first_step(records: Iterator[Manifest], lane: str | None) -> int | None:
    with suppress(Corrupt):  # a sound step is shown beside a damaged one
        return next((r.step for r in records if r.is_step and r.note.get("lane") == lane), None)
    return None


def parent_step(view: View, step: Manifest) -> int | None:
    """The checkpoint that it continues, which after time travel is not the one before it."""
    if "parent" not in step.note:
        return None
    parent = Index(view).find(step.note.get("lane", ""), step.note["parent"]).step
    return parent.step if parent else None
