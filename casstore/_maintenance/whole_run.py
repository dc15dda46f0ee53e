"""Reads whole runs, with their effects and chunks, for a copy, an export, a check or gc."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from .._errors import Corrupt, InvalidInput, NotFound
from .._format import heads
from .._format.chunks import decode_chunk
from .._format.heads import Head
from .._format.rows import Row
from .._limits import check_name
from .._log.notes import read_note
from .._log.segment import Segment, split_segments
from .._log.view import View, stored_heads
from ..backends import Backend, Conflict

T = TypeVar("T")
Tick = Callable[[], None]  # called now and then, for a progress display
Segments = Iterator[tuple[Segment, list[Row]]]

BATCH_CHUNKS = 64
_WINDOW_SEGMENTS = 8


def chosen_keys(backend: Backend, names: Iterable[str] | None) -> list[bytes]:
    if names is None:
        return [key for key, _ in stored_heads(backend, heads.RUNS)]
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InvalidInput("runs must be a list of names")
    keys = {}
    for name in names:
        check_name(name, "run name")
        keys[heads.run_key(name)] = name
    for key, name in keys.items():
        if backend.read(key, None, 0)[0] is None:
            raise NotFound(f"there is no run named {name!r}")
    return list(keys)


def effect_keys(backend: Backend, family: bytes) -> Iterator[bytes]:
    return (key for key, _ in stored_heads(backend, heads.effect_key(family, b"")))


def alias_keys(view: View) -> set[bytes]:
    """Those of the outside ids that a run holds."""
    notes = (read_note(record.note) for segment in view.segments() for record in segment.records)
    return {heads.alias_key(note["key"]) for note in notes if "key" in note}


def has_members(backend: Backend, family: bytes) -> bool:
    """gc removes a family's effects only after its last member."""
    return bool(backend.heads(heads.member_key(family, b""), b"", 1))


def may_have_effects(backend: Backend, key: bytes, head: Head) -> bool:
    """For a run that was just read. Raises `NotFound` if gc may have taken them since."""
    if has_members(backend, head.family):
        return True
    if View(backend, key).read_head().family != head.family:
        raise NotFound(f"run {head.name!r} was deleted")
    return False


def read_effects(backend: Backend, family: bytes, read: Callable[[bytes], object]) -> None:
    """Call `read` with the key of each. Raises `Conflict` if gc may have taken some."""
    try:
        for key in effect_keys(backend, family):
            read(key)
    except NotFound:
        raise Conflict("gc removed an effect") from None
    if not has_members(backend, family):
        raise Conflict("gc may have removed effects")


def stored_segments(view: View) -> Iterator[list[Row]]:
    """For a consistent read: every segment's rows, unchecked. They end as `view.head` says."""
    done = 0
    while True:
        groups = split_segments(view.rows(done, _WINDOW_SEGMENTS))
        head, stored_head = view.head, view.stored_head
        fresh = [rows for rows in groups if rows[0].position > done]
        yield from fresh
        if len(groups) < _WINDOW_SEGMENTS or not fresh or fresh[-1][0].position >= head.segment:
            view.head, view.stored_head = head, stored_head
            return
        done = fresh[-1][0].position


def read_whole(view: View, read: Callable[[Segments], T]) -> T:
    """Hand `read` a run's checked segments, and start again if gc rewrites it meanwhile."""
    try:
        return view.consistently(lambda: read(_checked_segments(view)))
    except Corrupt as damage:
        raise view.damaged(damage) from None


def _checked_segments(view: View) -> Segments:
    last = 0
    for rows in stored_segments(view):
        segment = view.decode(rows)
        if segment.damage or segment.previous != last:
            raise segment.damage or Corrupt("records are missing")
        yield segment, rows
        last = segment.last
    if last != view.head.last:
        raise Corrupt("its newest records are missing")


def whole_run(view: View, take_chunks: Callable[[list[bytes]], None]) -> tuple[Head, list[Row]]:
    """A run as of one moment, with its rows checked and its chunks handed to `take_chunks`."""

    def gather(segments: Segments) -> tuple[Head, list[Row]]:
        gathered = []
        for segment, rows in segments:
            take_chunks(segment.chunks)
            gathered += rows
        return view.head, gathered

    return read_whole(view, gather)


def checked_chunks(backend: Backend, addresses: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
    for at in range(0, len(addresses), BATCH_CHUNKS):
        batch = addresses[at : at + BATCH_CHUNKS]
        found = backend.chunks(batch)
        for address in batch:
            decode_chunk(address, found.get(address))
            yield address, found[address]
