"""Compares a live call with one whose arguments have lost a text to `redact`.

The job may give the marker, from its restored state, or the text, from its own input.
"""

from collections.abc import Iterable, Iterator, Mapping

from .._format.framing import from_utf8, parsing, utf8
from .._log.notes import Note
from .._maintenance.redaction.replacement import MARKS, Replacement, stands_for
from .._maintenance.redaction.spellings import unescaped
from .._values.encode import encode_in_memory
from .._values.tree import Encoded, Unseal, read_tree

Marks = Mapping[str, int]  # from each marker to the check of its text

_CONTEXT_BYTES = 3
_NO_ARGUMENTS = b"\x80"


def marks_in(note: Note) -> Marks:
    with parsing("a record's note"):
        return dict(note.get(MARKS, {}))


def holds_marker(data: Encoded, marks: Marks) -> bool:
    return any(marker.encode() in bytes(data) for marker in marks)


def in_clear(values: Mapping[str, Encoded], unseal: Unseal) -> dict[str, bytes]:
    return {name: encode_in_memory(read_tree(data, unseal)) for name, data in values.items()}


def replacements_in(live: bytes, stored: Iterable[bytes], marks: Marks) -> list[Replacement]:
    """The texts that `live` has, perhaps escaped, after the same few bytes as their markers."""
    ours, theirs = _texts([live]), unescaped(_texts(stored))
    found: dict[str, Replacement] = {}
    while True:  # the bytes before a text may be the end of another
        forms = set(zip(unescaped(ours), theirs, strict=True))
        unknown = {marker: check for marker, check in marks.items() if marker not in found}
        if not (new := [each for pair in forms for each in _recognised(*pair, unknown)]):
            return list(found.values())
        for replacement in new:
            found[replacement.marker] = replacement
            ours = replacement.in_bytes(ours)


def _recognised(live: bytes, stored: bytes, marks: Marks) -> Iterator[Replacement]:
    for marker, check in marks.items():
        contexts = {part[-_CONTEXT_BYTES:] for part in stored.split(marker.encode())[:-1]}
        texts = {live[at : at + len(marker)] for each in contexts for at in _ends_of(each, live)}
        for text in texts:
            if stands_for(marker, check, text) and _is_text(text):
                yield Replacement(from_utf8(text), marker)


def _texts(values: Iterable[bytes]) -> bytes:
    """All their strings and bytes. The encoding's own bytes would change with a text's length."""
    pending, texts = list(map(read_tree, values)), [b""]
    while pending:
        if type(value := pending.pop()) in (str, bytes):
            texts.append(utf8(value) if type(value) is str else value)
        elif isinstance(value, list | tuple | dict):
            pending += value.items() if isinstance(value, dict) else value
    return bytes(_CONTEXT_BYTES).join(texts)


def masked(values: Mapping[str, bytes], replacements: list[Replacement]) -> dict[str, bytes]:
    from .._maintenance.redaction.values import ValueRedactor  # slow to load, and seldom needed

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
    one, other = (side.get("args", _NO_ARGUMENTS) for side in (live, stored))
    found = replacements_in(one, [other], marks) + replacements_in(other, [one], marks)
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
