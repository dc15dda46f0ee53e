"""The calls that a run made after its boundary, waiting to be asked for again."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from .._chain.notes import Note
from .._chain.reader import Reader, Values
from .._chain.segment import Manifest
from .._engine import Engine
from .._errors import NotFound
from .._format.framing import parsing
from . import entries
from .identity import argument_digests, differing, identity_of


@dataclass(slots=True)
class Slot:
    """One earlier call, finished or not."""

    ticket: int
    within: int | None
    identity: bytes | None = None
    outcome: int = 0  # the position of the entry that says how it ended
    note: Note = field(default_factory=dict)
    retry: bool = False
    positions: list[int] = field(default_factory=list)  # of its entries, and its descendants'
    applied: list[bytes] = field(default_factory=list)  # the effects among them with a result
    outlived: list[bytes] = field(default_factory=list)  # those of restartables that raised


def call_digests(engine: Engine, values: dict[str, Any]) -> dict[str, bytes]:
    digests = argument_digests(values.get("args"), engine.guard.unseal)
    return digests | argument_digests(values.get("check"), engine.guard.unseal)


class Replay:
    """Not safe for threads; the session's lock guards it."""

    def __init__(
        self,
        engine: Engine,
        key: bytes,
        ranges: Iterable[tuple[int, int]],
        skip: Collection[int] = (),
    ) -> None:
        """`ranges` are of positions, and `skip` has the tickets of calls that are accounted for."""
        self._engine = engine
        self._reader = engine.reader(key)
        self._cached: dict[int, Manifest] = {}
        self._positions: list[int] = []
        # Runs of indexes into `_positions` whose calls have not been asked for.
        self._untaken: list[tuple[int, int]] = []
        slots: dict[int, Slot] = {}
        for low, high in ranges:
            first = len(self._positions)
            for manifest in self._reader.scan(low, high):
                if not manifest.is_step and "ticket" in manifest.note:
                    with parsing("a log entry"):
                        self._add(manifest, slots)
            if len(self._positions) > first:
                self._untaken.append((first, len(self._positions) - 1))
        self._queues: dict[tuple[int | None, bytes], deque[Slot]] = {}
        for _, slot in sorted(slots.items(), reverse=True):
            if slot.retry or slot.note.get("status") != entries.ERROR:
                slot.outlived = []
            elif slot.note.get("type") == entries.RESTARTABLE:
                slot.outlived = slot.applied
            if slot.within in slots:
                outer = slots[slot.within]
                outer.positions += slot.positions
                outer.applied += slot.applied
                outer.outlived += slot.outlived
        self.awaited: set[int] = set()  # the tickets of the calls that have not been asked for
        for ticket, slot in sorted(slots.items()):
            if ticket in skip or slot.identity is None:
                self._account_for(slot)
            else:
                self._queues.setdefault((slot.within, slot.identity), deque()).append(slot)
                self.awaited.add(ticket)

    def _add(self, manifest: Manifest, slots: dict[int, Slot]) -> None:
        note, position = manifest.note, manifest.position
        ticket, status = int(note["ticket"]), note["status"]
        slot = slots.get(ticket) or slots.setdefault(ticket, Slot(ticket, note.get("within")))
        slot.positions.append(position)
        self._positions.append(position)
        # A placeholder may be committed just after the outcome that it stands in for.
        if not (slot.note and "placeholder" in note):
            slot.retry = status == entries.RETRY
            if not slot.retry:
                slot.outcome, slot.note = 0 if status == entries.BEGUN else position, note
        effect = note.get("effect", b"")
        if effect and status == entries.OK:
            slot.applied.append(effect)
        if slot.identity is None and status != entries.RETRY:
            digests = call_digests(self._engine, _arguments(self._reader, manifest))
            slot.identity = identity_of(note["call"], note.get("version"), digests) + effect

    def take(self, within: int | None, identity: bytes) -> Slot | None:
        """The earliest call like this one that has not been asked for."""
        queue = self._queues.get((within, identity))
        if not queue:
            return None
        slot = queue.popleft()
        self.awaited.remove(slot.ticket)
        self._account_for(slot)
        return slot

    def _account_for(self, slot: Slot) -> None:
        for position in slot.positions if slot.within is None else ():
            index = bisect_left(self._positions, position)
            at = bisect_right(self._untaken, (index, len(self._positions))) - 1
            first, last = self._untaken[at]
            halves = (first, index - 1), (index + 1, last)
            self._untaken[at : at + 1] = [half for half in halves if half[0] <= half[1]]

    def untaken_bounds(self) -> list[int]:
        return [self._positions[index] for run in self._untaken for index in run]

    def outcome(self, slot: Slot, name: str) -> tuple[Manifest, Values]:
        """Calls are mostly asked for in order, so the last segment that was read is kept."""
        if slot.outcome not in self._cached:
            segment = self._reader.segment(slot.outcome)
            found = self._reader.manifests(segment, 0, segment.last) if segment else ()
            self._cached = {manifest.position: manifest for manifest in found}
        manifest = self._cached.get(slot.outcome) or self._reader.at(slot.outcome)
        return manifest, self._reader.load(manifest, {name}.intersection(manifest.names))


def _arguments(reader: Reader, manifest: Manifest) -> Values:
    return reader.load(manifest, {"args", "check"}.intersection(manifest.names))


def explain_miss(
    engine: Engine, key: bytes, name: str, version: object, digests: dict[str, bytes]
) -> str:
    """Compares with the nearest recorded call, and names arguments but never their values."""
    reader = engine.reader(key)
    nearest: list[str] | None = None
    try:
        for manifest in reader.scan():
            note = manifest.note
            if note.get("call") == name and "args" in manifest.names:
                theirs = call_digests(engine, _arguments(reader, manifest))
                unlike = [f"the argument {argument!r}" for argument in differing(digests, theirs)]
                unlike += ["the version"] if note.get("version") != version else []
                if nearest is None or len(unlike) < len(nearest):
                    nearest = unlike
    except NotFound:
        pass
    if nearest is None:
        return "the log has no call with this name"
    if nearest:
        return f"the nearest recorded call differs in {' and '.join(nearest)}"
    return "it was recorded with these arguments, but not this often, or not to its end"
