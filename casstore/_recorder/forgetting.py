"""Marks logged calls to run again."""

from collections.abc import Iterable, Iterator

from .._call_drafts import call_draft
from .._engine import Engine
from .._errors import InvalidInput, NotFound
from .._format import positions
from .._log.notes import Note
from .._log.segment import Manifest
from . import entries
from .corrections import correction, holding
from .ledger import family_effects
from .misses import warn
from .slots import Slot, read_slots
from .timeline import FORGOTTEN, Timeline

_KEPT_KEYS = ("call", "type", "ticket", "within", "early")


def forget(engine: Engine, run: str, ids: Iterable[str]) -> list[str]:
    """All of them or none. Returns their ids, and those of the calls around them."""
    with holding(engine, run) as key:
        timeline = Timeline(engine, key)
        records = [_forgettable(engine, timeline, call_id) for call_id in ids]
        # With a new id for its run, an agent would apply its effects again.
        records = [record for record in records if record.note["call"] != entries.AGENT_RUN]
        if not records:
            return []
        notes = {record.position: record.note for record in records}
        # The calls around one may have ended, or run again, anywhere in the log.
        if nested := [record for record in records if "within" in record.note]:
            slots = read_slots(timeline.view.scan(0, timeline.head.last), has_failed=False)
            notes |= {s.outcome: s.note for record in nested for s in _hiding(record, slots)}
        guard = engine.guard.under(timeline.head.contract)
        drafts = [call_draft(guard, _forgetting(*item), {}) for item in sorted(notes.items())]
        engine.log.append(correction(key, drafts))
        return list(map(positions.entry_id, sorted(notes)))


def _forgettable(engine: Engine, timeline: Timeline, call_id: str) -> Manifest:
    try:
        record = timeline.last_entry(call_id)
        name, kind = record.note["call"], record.note["type"]
    except NotFound:
        if not any(e.label == call_id for e in family_effects(engine, timeline.head.family)):
            raise
        name, kind = call_id, entries.EFFECT
    if kind == entries.EFFECT:
        raise InvalidInput(
            f"cannot forget {name!r}: it is an effect, which must never run twice. If it is in"
            " doubt, resolve it"
        )
    if kind == entries.QUESTION:
        raise InvalidInput(
            f"cannot forget {name!r}: it is a question, which is answered once; ask a new one"
        )
    return record


def _hiding(record: Manifest, slots: dict[int, Slot]) -> Iterator[Slot]:
    """The calls around it whose outcomes would replay in its place."""
    slot = slots.get(record.note.get("ticket", 0))
    if slot is None or slot.outcome != record.position:
        return  # it has run again since
    for _ in slots:  # stored calls could lie inside each other
        if slot.within not in slots:
            return
        slot = slots[slot.within]
        if slot.note.get("type") == entries.EFFECT:
            warn(
                f"call {positions.entry_id(record.position)} was made inside the effect"
                f" {slot.note['call']!r}, so it runs again only if that was not applied"
            )
            return
        if slot.outcome:
            yield slot


def _forgetting(position: int, note: Note) -> Note:
    kept = {key: note[key] for key in _KEPT_KEYS if key in note}
    return kept | {"status": entries.RETRY, "forgets": position, "key": FORGOTTEN}
