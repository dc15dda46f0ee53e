"""The calls that a stretch of a run's log holds, each put together from its entries."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .._format.framing import parsing
from .._log.notes import Note
from .._log.segment import Manifest
from .._values.encode import encode_in_memory
from . import entries

IDENTIFYING = ("args", "check", "key")
TICKET_BITS = 32  # a ticket is the attempt's number, then a count

# The digests of those fields as stored. Calls with one spelling are the same call; two spellings
# may still be, such as those of one dict in two orders.
Spelling = tuple[tuple[bytes, bytes, bytes], ...]


class Place(NamedTuple):
    """All of a call's identity but its arguments."""

    within: int | None
    name: str
    version: Hashable
    effect: bytes


def version_key(version: object) -> Hashable:
    """The same for a version and its stored form, which differ if it is an enum's member."""
    return version if version is None or type(version) in (str, int) else encode_in_memory(version)


@dataclass(slots=True, eq=False)
class Slot:
    """One earlier call, finished or not."""

    ticket: int
    within: int | None
    place: Place | None = None  # None if only a verdict on its outcome is in this stretch
    arguments: int = 0  # the position of an entry that has them
    spelling: Spelling = ()
    before: int = 0  # the position of the entry that has its folders as it found them
    outcome: int = 0  # the position of the entry that says how it ended
    time: int = 0  # of that entry
    note: Note = field(default_factory=dict)
    retry: bool = False  # its outcome is not to be replayed
    was_forgotten: bool = False  # it or a call inside it, at any time
    is_taken: bool = False
    has_inner_calls: bool = False
    inner_with_folders: "list[Slot]" = field(default_factory=list)  # at any depth
    positions: list[int] = field(default_factory=list)  # of its entries, and its descendants'
    effects: list[bytes] = field(default_factory=list)  # the effects among them
    applied: list[bytes] = field(default_factory=list)  # those with a result
    outlived: list[bytes] = field(default_factory=list)  # those of restartables that raised

    @property
    def attempt(self) -> int:
        return self.ticket >> TICKET_BITS

    @property
    def failed(self) -> bool:
        return self.note.get("status") in (entries.ERROR, entries.NOT_APPLIED)

    @property
    def has_result(self) -> bool:
        is_lost = self.retry or "partial" in self.note or "volatile" in self.note
        return self.note.get("status") == entries.OK and not is_lost

    @property
    def likeness(self) -> tuple[str, Spelling]:
        """What it shares with the same call of another version."""
        return self.note.get("call", ""), self.spelling

    @property
    def is_void(self) -> bool:
        """Its outcome proved to be of no use, so a later call like it is taken first."""
        if self.has_inner_calls or "effect" in self.note:
            return False
        if self.failed:  # the job built on its error, which could not be stored whole
            return not self.retry and ("lossy" in self.note or "partial" in self.note)
        return self.retry and "cut" in self.note

    @property
    def must_not_restart(self) -> bool:
        """Its effects may be settled, so nothing would stop a restart from making new ones."""
        return self.note.get("type") == entries.RESTARTABLE and bool(self.applied)

    def add(self, entry: Manifest) -> None:
        note, status = entry.note, entry.note["status"]
        self.positions.append(entry.position)
        if "forgets" in note:
            if note["forgets"] == self.outcome:
                self.outcome, self.retry, self.was_forgotten = 0, True, True
            return
        if status == entries.RETRY or "built_on" in note:
            self.retry = status == entries.RETRY
            return
        # A placeholder may be committed just after the outcome that it stands in for.
        if not (self.note and "placeholder" in note):
            self.outcome = 0 if status == entries.BEGUN else entry.position
            self.note, self.time, self.retry = note, entry.time, bool(note.get("tentative"))
            fields = (entry.fields.get(name.encode()) for name in IDENTIFYING)
            self.spelling = tuple(field.line for field in fields if field)
            self.arguments = entry.position
        if status == entries.BEGUN and entries.FOLDERS in note:
            self.before = entry.position
        effect = note.get("effect", b"")
        self.place = Place(self.within, note["call"], version_key(note.get("version")), effect)
        if effect and status == entries.BEGUN and note["type"] == entries.EFFECT:
            self.effects.append(effect)
        if effect and status == entries.OK:
            self.applied.append(effect)


def read_slots(records: Iterable[Manifest], *, has_failed: bool) -> dict[int, Slot]:
    """By ticket, in order. `has_failed` says that an error ended the run's last attempt."""
    slots: dict[int, Slot] = {}
    progress = 0  # when the last thing began that could have built on an error
    with parsing("a log entry"):
        for record in records:
            note = record.note
            if record.is_step or note.get("status") == entries.OK or "effect" in note:
                progress = max(progress, record.time - note.get("took", 0))
            if not record.is_step and "ticket" in note:
                ticket = int(note["ticket"])
                if ticket not in slots:
                    slots[ticket] = Slot(ticket, note.get("within"))
                slots[ticket].add(record)
    slots = dict(sorted(slots.items()))
    for slot in reversed(slots.values()):
        # The first release did not mark the errors that a job built on, so the times must tell.
        if has_failed and slot.failed and "tentative" not in slot.note and slot.time > progress:
            slot.retry |= not slot.applied
        if slot.retry or slot.note.get("status") != entries.ERROR:
            slot.outlived = []
        elif slot.note.get("type") == entries.RESTARTABLE:
            slot.outlived = slot.applied
        if slot.within in slots:
            outer = slots[slot.within]
            outer.has_inner_calls = True
            outer.inner_with_folders += slot.inner_with_folders + ([slot] if slot.before else [])
            outer.positions += slot.positions
            outer.was_forgotten |= slot.was_forgotten
            outer.effects += slot.effects
            outer.applied += slot.applied
            outer.outlived += slot.outlived
    return slots


def superseded(slots: Collection[Slot]) -> set[Slot]:
    """Calls that were given up, then hidden by a snapshot, and made anew by a later attempt."""
    latest = {(slot.place, slot.spelling): slot for slot in slots}
    return {
        slot
        for slot in slots
        if (slot.retry or not slot.outcome)
        and not slot.was_forgotten
        and (twin := latest[slot.place, slot.spelling]).attempt > slot.attempt
        and min(twin.positions) > max(slot.positions)
    }
