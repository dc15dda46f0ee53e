"""Rebuilds one run from what is left of it."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._errors import Corrupt
from ..._format import heads, positions
from ..._format.framing import from_utf8
from ..._format.header import LOST_LATEST
from ..._format.heads import Head, decode_head
from ..._format.rows import Row
from ..._kinds.memories import DELETED
from ..._log.operations import now
from ..._reports import Damage
from ...backends._remains import RunRemains
from ..whole_run import Tick
from .chunks import DamagedChunks
from .losses import Losses, is_later_start
from .records import Proven, proven_records
from .rows import in_segments, one_history
from .writing import Destination, RunWriter

_SKIPPED_STEPS = 1_000_000  # where nothing tells how far a run had come
_FRAMEWORKS = (heads.LANGGRAPH, heads.AGENT_FRAMEWORK)
_TICKET_BITS = 32


class Found(NamedTuple):
    remains: RunRemains
    head: Head | None  # perhaps an older one
    is_newest: bool

    @classmethod
    def of(cls, remains: RunRemains) -> "Found":
        with suppress(Corrupt):
            return cls(remains, decode_head(remains.key, remains.head), remains.is_newest)
        return cls(remains, None, is_newest=False)

    def records(self, chunks: DamagedChunks) -> Iterator[Proven]:
        remains, head = self.remains, self.head if self.is_newest else None
        # A framework can delete a checkpoint, which then lingers in free pages.
        has_deleted = head and head.kind in _FRAMEWORKS and _lacks_steps(head)
        stored = [*remains.rows, *(() if has_deleted else remains.possible_rows)]
        last = head.last if head else positions.END // 4
        segments = in_segments(one_history(stored, last), remains.summaries, head and head.segment)
        position = 0
        for record in proven_records(segments, chunks):
            if position < record.position <= last:
                position = record.position
                yield record


@dataclass
class Salvaged:
    head: Head  # its doubts are still those of the source
    rows: list[Row]
    lost: list[Damage]
    had_newest_head: bool
    knows_family: bool
    may_lack_calls: bool  # one that runs again may give an effect another id
    effects: dict[bytes, Proven]  # for each that the log mentions, the entry that says the most
    outside_ids: set[str] = field(default_factory=set)


class RunSalvage:
    def __init__(self, found: Found, features: Collection[str], destination: Destination) -> None:
        """`features` are the store's, which a run without a head may use."""
        self._found = found
        own = found.head.features if found.head else ()
        self._features = own if found.is_newest else tuple(sorted({*own, *features}))
        self._destination = destination
        self._writer = RunWriter(destination, self._features)
        self._losses = Losses()
        self._kind = found.head.kind if found.head else None
        self._start: Proven | None = None  # the kept step that a job would go on from
        self._attempt = 0
        self._effects: dict[bytes, Proven] = {}
        self._outside_ids: set[str] = set()

    def run(self, name: str, tick: Tick) -> Salvaged:
        found, losses = self._found, self._losses
        for record in found.records(self._destination.damaged):
            tick()
            self._note(record)
            losses.reach(record)
            if self._add(record):
                losses.keep(record)
            else:
                losses.lose(record)
        if found.head:
            losses.skip_to(found.head.last)
        if found.head and found.head.status == DELETED and self._has_lost_start:
            # A deleted memory's old value must not become its last step.
            self._writer = RunWriter(self._destination, ())
        head, rows = self._writer.finish(self._head(name))
        lost = self._report(head)
        lost_calls = bool(losses.entries or losses.gaps) or not found.is_newest
        knows_family = bool(found.head or self._effects)
        return Salvaged(
            head,
            rows,
            lost,
            found.is_newest,
            knows_family,
            lost_calls,
            self._effects,
            self._outside_ids,
        )

    def _note(self, record: Proven) -> None:
        note = record.note
        self._kind = _kind_of(record) if self._kind is None else self._kind
        if "ticket" in note and "lane" not in note:
            self._attempt = max(self._attempt, note["ticket"] >> _TICKET_BITS)
        if key := note.get("effect"):
            self._effects[key] = more_telling(self._effects.get(key), record)

    def _add(self, record: Proven) -> bool:
        if record.values is None or self._losses.lacks_history(record) or self._is_stray(record):
            return False
        try:
            self._writer.add(record)
        except Corrupt:
            return False
        if record.is_step and "key" in record.note:
            self._outside_ids.add(record.note["key"])
        if record.is_step and is_later_start(self._kind or "", record, self._start):
            self._start = record._replace(values=None)
        return True

    def _is_stray(self, record: Proven) -> bool:
        """An id does not cover the run's name, so only the chain shows a step of another run."""
        if not record.is_step:
            return False
        writer, head, step = self._writer, self._found.head, positions.step_at(record.position)
        is_last = head and self._found.is_newest and step == positions.step_at(head.clock)
        if head and is_last and record.id != head.parent:
            return True
        follows = writer.step_position and step == positions.step_at(writer.step_position) + 1
        return bool(follows) and record.parent != writer.step_id

    def _head(self, name: str) -> Head:
        found, losses = self._found, self._losses
        family = heads.family_in_key(next(iter(self._effects))) if self._effects else os.urandom(16)
        head = found.head or Head(name, self._kind or heads.SNAPSHOTS, family)
        if head.kind == heads.MEMORY and not name.startswith(heads.MEMORY_PREFIX):
            head = head._replace(kind=heads.SNAPSHOTS, status="", contract=b"")
        head = head._replace(name=name, features=self._features)
        if not found.is_newest:
            step = positions.step_at(max(head.clock, losses.last))
            head = head._replace(
                clock=positions.of_step(step + _SKIPPED_STEPS),
                updated=now(),
                attempt=max(head.attempt, self._attempt),
                parent=self._writer.step_id,
                status="",
            )
        elif head.status == DELETED or not self._has_lost_start:
            return head
        # The clock must be past the latest step, or nothing would show when a new one is saved.
        clock = max(
            head.clock, positions.of_step(positions.step_at(self._writer.step_position) + 1)
        )
        status = head.status if head.status in (heads.WAITING, heads.FAILED) else ""
        features = tuple(sorted({*head.features, LOST_LATEST}))
        return head._replace(clock=clock, status=status, features=features)

    @property
    def _has_lost_start(self) -> bool:
        return self._losses.has_step_after(self._start.position if self._start else 0)

    def _report(self, head: Head) -> list[Damage]:
        losses, problems = self._losses, []
        if not self._found.is_newest:
            problems.append("its head is lost, with any steps after those kept")
            if self._found.head is None:
                problems.append("so is its contract, if it had one")
        elif self._has_lost_start:
            problems.append("its latest step is lost")
        elif losses.has_step_after(0):
            problems.append("older steps are lost")
        if losses.entries:
            problems.append(f"log entries lost: {len(losses.entries):,}")
        if losses.gaps and (head.attempt or head.kind in _FRAMEWORKS or not problems):
            problems.append("part of its log is lost")
        return [Damage(head.name, losses.step_numbers(), "; ".join(problems))] if problems else []


def name_of(found: Found) -> str | None:
    """None if it is lost, or longer than its key holds."""
    if found.head:
        return found.head.name
    with suppress(UnicodeError):
        name = from_utf8(found.remains.key[1:])
        return name if name and heads.run_key(name) == found.remains.key else None
    return None


def more_telling(earlier: Proven | None, later: Proven) -> Proven:
    """Of two entries of one effect: one with its result, or else with its arguments."""

    def rank(entry: Proven) -> tuple[bool, bool]:
        return has_result(entry), entry.values is not None and "args" in entry.values

    return earlier if earlier and rank(earlier) > rank(later) else later


def has_result(entry: Proven) -> bool:
    return entry.values is not None and entry.note.get("status") == "ok"


def _lacks_steps(head: Head) -> bool:
    return head.steps <= positions.step_at(head.clock)


def _kind_of(record: Proven) -> str | None:
    if not record.is_step:
        return None
    if "memory" in record.note:
        return heads.MEMORY
    if "key" in record.note:
        return heads.AGENT_FRAMEWORK if "rank" in record.note else heads.LANGGRAPH
    return heads.SNAPSHOTS
