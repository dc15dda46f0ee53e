"""Finds, before gc changes anything, the runs that it must leave alone and whether it may sweep."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from .._errors import Corrupt, NotFound, TooNew, problem_of
from .._format import heads
from .._format.chunks import ID_BYTES
from .._format.header import HEADER_KEY
from .._format.heads import Head, decode_head
from .._format.rows import Row, decode_block
from .._kinds import kind_named
from .._log.view import View, stored_heads
from .._reports import Damage
from ..backends import Backend
from .verify import ChunkCheck, damage_in
from .whole_run import BATCH_CHUNKS, Segments, Tick, alias_keys, read_whole

_PARTS = {heads.ALIASES: "an alias", heads.EFFECTS: "an effect", heads.MEMBERS: "a membership"}
_WINDOW_SEGMENTS = 8


class Survey:
    """A run is skipped if it is damaged or too new, or if a part that belongs to it is."""

    def __init__(self, backend: Backend, tick: Tick) -> None:
        self._backend = backend
        self._tick = tick
        self._chunks = ChunkCheck(backend)
        self._faulty_parts: dict[bytes, tuple[bytes, str]] = {}  # each one's head and problem
        self._skipped_heads = bytearray()
        self.skipped: dict[bytes, Damage] = {}
        self.uncompacted: set[bytes] = set()  # keys whose last segment has several rows
        self.why_no_sweep: str | None = None

    def read_store(self) -> None:
        for key, stored in stored_heads(self._backend, b""):  # the parts sort before the runs
            self._tick()
            if key != HEADER_KEY:
                with suppress(NotFound):  # deleted meanwhile
                    self._read(key, stored)
        if self.skipped and (problems := self._backend.check()):
            self.why_no_sweep = f"the database's own structure is damaged: {problems[0]}"

    def skip(self, key: bytes, stored: bytes, problem: str) -> None:
        view = View(self._backend, key)
        found = damage_in(view, self._chunks, self._tick)
        steps = sorted({step for damage in found for step in damage.steps})
        self.skipped[key] = Damage(view.head.name, steps, found[0].problem if found else problem)
        self._skipped_heads += stored
        self._check_rows(key, f"run {view.head.name!r}")

    def spares(self, family: bytes) -> bool:
        """Whether a skipped run has this family. Even a head that cannot be decoded shows that."""
        return family in self._skipped_heads

    def _read(self, key: bytes, stored: bytes) -> None:
        if not stored:  # the backend cannot tell whose head this is, nor where its rows are
            self.why_no_sweep = "the list of runs is damaged"
        try:
            head = decode_head(key, stored)
            kind_named(head.kind)
            if key.startswith((heads.RUNS, heads.EFFECTS)):
                read_whole(View(self._backend, key), partial(self._read_segments, key))
        except (Corrupt, TooNew) as error:
            if key[:1] in _PARTS:
                self._faulty_parts[key] = stored, problem_of(error)
            else:
                self.skip(key, stored, problem_of(error))
            return
        for part in self._faulty_parts_of(key, head):
            what = _PARTS[part[:1]]
            if key not in self.skipped:
                self.skip(key, stored, f"{what} of it is unreadable: {self._faulty_parts[part][1]}")
            self._check_rows(part, f"{what} of run {head.name!r}")

    def _read_segments(self, key: bytes, segments: Segments) -> None:
        last_rows = 0
        for segment, rows in segments:
            self._tick()
            self._chunks.check(segment.chunks)
            last_rows = len(rows)
        if last_rows > 1:
            self.uncompacted.add(key)

    def _faulty_parts_of(self, key: bytes, head: Head) -> list[bytes]:
        """A part that belongs to no run is garbage, damaged or not."""
        if not self._faulty_parts or not key.startswith(heads.RUNS):
            return []
        has_aliases = kind_named(head.kind).has_aliases
        aliases = alias_keys(View(self._backend, key)) if has_aliases else set()
        return [
            part
            for part, (stored, _) in self._faulty_parts.items()
            if part in aliases or head.family in part + stored
        ]

    def _check_rows(self, key: bytes, owner: str) -> None:
        with suppress(Corrupt):
            if _names_all_its_chunks(self._backend, key):
                return
        self.why_no_sweep = self.why_no_sweep or f"there is no telling which chunks {owner} needs"


def _names_all_its_chunks(backend: Backend, key: bytes) -> bool:
    """Whether a sweep, which keeps what rows name, would keep all that a damaged run may need.

    A damaged id names no stored chunk. A list that was cut short leaves an id in the row's data.
    """
    head = None
    with suppress(Corrupt, TooNew):
        head = View(backend, key).find_head()
    last: int | None = 0  # the position that the rows have reached; None after a damaged one
    named: set[bytes] = set()
    for row in _stored_rows(backend, key):
        named.update(row.chunks)
        try:
            block = decode_block(row)
        except Corrupt:
            if backend.chunks([row.data[:ID_BYTES]]):
                return False
            last = None
            continue
        if last not in (None, row.position - block.gap):
            return False
        last = row.position + block.span
    if head and last is not None and last < head.last:
        return False
    ids = sorted(named)
    batches = (ids[at : at + BATCH_CHUNKS] for at in range(0, len(ids), BATCH_CHUNKS))
    return all(len(backend.chunks(batch)) == len(batch) for batch in batches)


def _stored_rows(backend: Backend, key: bytes) -> Iterator[Row]:
    """Unlike a view, this needs no sound head."""
    done = 0
    while rows := [r for r in backend.read(key, done, _WINDOW_SEGMENTS)[1] if r.position > done]:
        yield from rows
        done = max(row.position for row in rows)
