"""Compares a live call with one whose arguments have lost a text to `redact`.

The job may give the marker, from its restored state, or the text, from its own input.
"""

from collections.abc import Iterator, Mapping

from .._format.framing import from_utf8, parsing
from .._log.notes import Note
from .._maintenance.redaction.replacement import MARKS, Replacement, stands_for
from .._maintenance.redaction.values import ValueRedactor
from .._values.encode import encode_in_memory
from .._values.tree import Encoded, Unseal, read_tree

Marks = Mapping[str, int]  # from each marker to the check of its text

_CONTEXT_BYTES = 3


def marks_in(note: Note) -> Marks:
    with parsing("a record's note"):
        return dict(note.get(MARKS, {}))


def holds_marker(data: Encoded, marks: Marks) -> bool:
    return any(marker.encode() in bytes(data) for marker in marks)


def in_clear(values: Mapping[str, Encoded], unseal: Unseal) -> dict[str, bytes]:
    return {name: encode_in_memory(read_tree(data, unseal)) for name, data in values.items()}


def replacements_in(live: bytes, stored: bytes, marks: Marks) -> list[Replacement]:
    """The texts that `live` has after the same few bytes as `stored` has their markers."""
    found = []
    for marker, check in marks.items():
        for context in {part[-_CONTEXT_BYTES:] for part in stored.split(marker.encode())[:-1]}:
            texts = {live[at : at + len(marker)] for at in _ends_of(context, live)}
            found += [(text, marker) for text in texts if stands_for(marker, check, text)]
    return [Replacement(from_utf8(text), marker) for text, marker in set(found) if _is_text(text)]


def masked(values: Mapping[str, bytes], replacements: list[Replacement]) -> dict[str, bytes]:
    values = dict(values)
    for redactor in map(ValueRedactor, replacements):
        values = {name: redactor.redact(data)[0] for name, data in values.items()}
    return values


def masked_alike(
    ours: Mapping[str, Encoded], theirs: Mapping[str, Encoded], marks: Marks, unseal: Unseal
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Either may have the text: a stored call keeps it if it was redacted without the key."""
    live, stored = (
        in_clear({name: values[name] for name in ("args", "check") if name in values}, unseal)
        for values in (ours, theirs)
    )
    one, other = live.get("args", b""), stored.get("args", b"")
    found = replacements_in(one, other, marks) + replacements_in(other, one, marks)
    return masked(live, found), masked(stored, found)


def _ends_of(context: bytes, data: bytes) -> Iterator[int]:
    at = data.find(context) if context else -1
    while at >= 0:
        yield at + len(context)
        at = data.find(context, at + 1)


def _is_text(data: bytes) -> bool:
    try:
        from_utf8(data)
    except UnicodeDecodeError:
        return False
    return True
