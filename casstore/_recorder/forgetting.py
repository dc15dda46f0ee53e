"""Marks logged calls to run again."""

from collections.abc import Iterable, Iterator

from .._call_drafts import call_draft
from .._engine import Engine
from .._errors import InvalidInput, NotFound
from .._format import positions
from .._log.notes import Note
from . import entries
from .corrections import correction, holding
from .ledger import family_effects
from .misses import warn
from .slots import Slot, read_slots
from .timeline import FORGOTTEN, Line, Timeline

_KEPT_KEYS = ("call", "type", "ticket", "within", "early")


def forget(engine: Engine, run: str, ids: Iterable[str]) -> list[str]:
    """All of them or none. Returns their ids, and those of the calls around them."""
    with holding(engine, run) as key:
        timeline = Timeline(engine, key)
        lines = [_forgettable(engine, timeline, call_id) for call_id in ids]
        # With a new id for its run, an agent would apply its effects again.
        lines = [line for line in lines if line.record.note["call"] != entries.AGENT_RUN]
        if not lines:
            return []
        slots = read_slots(timeline.view.scan(0, timeline.head.last), has_failed=False)
        notes: dict[int, Note] = {}
        for line in lines:
            notes[line.record.position] = line.record.note
            notes |= {slot.outcome: slot.note for slot in _hiding(line, slots)}
        guard = engine.guard.under(timeline.head.contract)
        drafts = [call_draft(guard, _forgetting(*item), {}) for item in sorted(notes.items())]
        engine.log.append(correction(key, drafts))
        return list(map(positions.entry_id, sorted(notes)))


def _forgettable(engine: Engine, timeline: Timeline, call_id: str) -> Line:
    try:
        line = timeline.call(call_id)
        name, kind = line.record.note["call"], line.record.note["type"]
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
    return line


def _hiding(line: Line, slots: dict[int, Slot]) -> Iterator[Slot]:
    """The calls around it whose outcomes would replay in its place."""
    slot = slots.get(line.record.note.get("ticket", 0))
    if slot is None or slot.outcome != line.record.position:
        return  # it has run again since
    while slot.within in slots:
        slot = slots[slot.within]
        if slot.note.get("type") == entries.EFFECT:
            warn(
                f"call {line.id} was made inside the effect {slot.note['call']!r}, so it runs again"
                " only if that was not applied"
            )
            return
        if slot.outcome:
            yield slot


def _forgetting(position: int, note: Note) -> Note:
    kept = {key: note[key] for key in _KEPT_KEYS if key in note}
    return kept | {"status": entries.RETRY, "forgets": position, "key": FORGOTTEN}
