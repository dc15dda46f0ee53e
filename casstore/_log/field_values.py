"""One small field of a run's steps, read far more quickly than through their manifests."""

from collections.abc import Iterator

import ormsgpack

from .._format import positions
from .._format.framing import parsing, utf8
from .segment import Segment
from .view import View

_HOLDS, _LOCATES = 0x92, 0x94  # the array header of an edit to a field
_LENGTH_BYTES = {b"\xc4": 1, b"\xc5": 2}  # of a bin


def distinct_values(view: View, name: str, start: int = 0) -> set[bytes]:
    """From the segment that holds `start`. Other bytes that look like one may be among them."""
    found: set[bytes] = set()
    for segment in view.segments(start, with_records=False):
        if (values := _search(segment.stream, name)) is None:
            whole = view.segments(start)
            return {value for one in whole for _, value in step_values(view, one, name)}
        found |= values
    return found


def _search(stream: bytearray, name: str) -> set[bytes] | None:
    """None if a record may hold the field as pieces."""
    spelled, values = ormsgpack.packb(utf8(name)), set()
    at = stream.find(spelled)
    while at > 0:
        if stream[at - 1] == _LOCATES:
            return None
        start = at + len(spelled) + 1
        if stream[at - 1] == _HOLDS and (
            size := _LENGTH_BYTES.get(bytes(stream[start - 1 : start]))
        ):
            length = int.from_bytes(stream[start : start + size])
            values.add(bytes(stream[start + size : start + size + length]))
        at = stream.find(spelled, at + 1)
    return values


def step_values(view: View, segment: Segment, name: str) -> Iterator[tuple[int, bytes]]:
    """The position of each step that has the field, and its value."""
    spelled, value = utf8(name), None
    with parsing("a manifest"):
        for record in segment.records:
            if not positions.is_step(record.position):
                continue
            for edit in record.fields:
                if edit[0] == spelled and len(edit) > 2:
                    [step] = view.manifests(segment, record.position, record.position)
                    value = bytes(view.load(step, [name])[name])
                elif edit[0] == spelled:
                    value = edit[1] if edit[1:] else None
            if value is not None:
                yield record.position, value
