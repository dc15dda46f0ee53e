"""A record's note: a small map of bookkeeping that is readable without its fields or a key.

    label   the step's label, the only value here that comes from the user
    dropped the contract's drop rules that matched
    lane    which of a run's independent histories the record belongs to
    key     the step's outside id; a log entry with the same lane and key is attached to that step
    rank    orders the steps of a lane, if their keys do not
    parent  the key of the step that this one continues
    needs   fields that this step lacks and inherits from its nearest ancestor that has them
    exact   fields of a LangGraph record that hold tags which its serializer does not know

A step saved by a recording also says how it relates to the log:

    unsafe  it is no boundary to resume from
    since   the position of the last record when the state was captured
    open    ranges of earlier positions whose calls the state does not reflect yet
    start   the attempt that saved it, if that went through the run again from its start
    handling  an exception was being handled, which a replay of the run may never meet

The first record of each later attempt, be it a step or an entry, has:

    restart the status in which the attempt before it left the run; "running" after a crash

The recorder's entries are described in `_recorder/entries.py`.
"""

from collections.abc import Iterable
from typing import Any

from .._errors import Corrupt
from .._format.framing import StoredMap, from_utf8, parsing, utf8
from .._format.positions import END, is_step
from .._format.records import Record
from .._format.rows import Summary, marks_of
from .._format.tags import Tag
from .._values.encode import Encoder
from .._values.tree import Tagged, Unpacker

Note = dict[str, Any]

# The types of the keys that readers compute with. Any other is only tested or shown.
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(
        ("lane", "key", "rank", "parent", "task", "path", "checkpoint", "root"), (str,)
    ),
    **dict.fromkeys(("call", "type", "status", "failure", "stream", "restart"), (str,)),
    **dict.fromkeys(("since", "start", "superstep", "ticket", "within", "took"), (int,)),
    **dict.fromkeys(("forgets", "cause", "receiver"), (int,)),
    "effect": (bytes,),
    "run": (str, bytes),
}
_ITEM_TYPES: dict[str, type] = {
    **dict.fromkeys(("dropped", "needs", "exact", "nodes", "raised"), str),
    **dict.fromkeys(("open", "unused", "folders", "absent"), int),
}


class _NoteUnpacker(Unpacker):
    def build(self, tag: int, payload: Any) -> Any:
        return from_utf8(payload) if tag == Tag.SURROGATE_TEXT else Tagged(tag, payload)


def encode_note(note: Note) -> bytes:
    """A label that the contract seals is in it as a fragment of msgpack."""
    return Encoder().encode(dict(note), ("note",)) if note else b""


def read_note(data: bytes) -> Note:
    if not data:
        return StoredMap()
    with parsing("a record's note"):
        note: Note = _NoteUnpacker().unpack(data)
        for key, value in note.items():
            if type(value) not in _TYPES.get(key, ()) and not _is_sound(key, value):
                raise Corrupt(f"a record's note has a malformed {key!r}")
    return StoredMap(note)


def _is_sound(key: str, value: Any) -> bool:
    if key in _ITEM_TYPES:
        is_typed = type(value) is list and set(map(type, value)) <= {_ITEM_TYPES[key]}
        return is_typed and bool(value or key != "raised")
    if key == "scope":
        return type(value) is list and list(map(type, value)) == [str, int]
    return key not in _TYPES


def rank_of(note: Note) -> bytes:
    return utf8(note["rank"] if "rank" in note else note["key"])


def unapplied_ranges(position: int, note: Note) -> list[tuple[int, int]]:
    """The parts of the log that a resume from this step replays. The last one has no end."""
    with parsing("a record's note"):
        bounds = [*map(int, note.get("open", ())), int(note.get("since", position)) + 1, END]
        return list(zip(bounds[::2], bounds[1::2], strict=True))


def lane_term(lane: str) -> str:
    return f"lane {lane}"


def key_term(key: str) -> str:
    return f"key {key}"


def summarize(previous: int, records: Iterable[Record]) -> Summary:
    terms, top_rank = set(), b""
    for record in records:
        note = read_note(record.note)
        if "key" in note:
            terms.add(key_term(note["key"]))
            if is_step(record.position):
                terms.add(lane_term(note.get("lane", "")))
                top_rank = max(top_rank, rank_of(note))
    return Summary(previous, True, top_rank, marks_of(terms))
