"""Decides where each byte of one new record goes: nowhere, inline, or into chunks."""

from collections.abc import Mapping
from operator import attrgetter

from blake3 import blake3

from .._format.records import DIGEST_BYTES, Piece, header_length
from .chunk_io import ChunkSink
from .matching import Buffer, Match, find_matches, gaps
from .pieces import Field, Layout, Located, total_length
from .recent_values import RecentValues

Part = tuple[Match, list[Piece]]  # a stretch of a new value, and where its bytes are

MAX_RECORD_PIECES = 1 << 18  # keeps a record well under its limit in bytes
_CHUNK_FROM_BYTES = 16 << 10  # below this, new bytes compress better beside their neighbours
_FIRST_CHUNK_FROM_BYTES = 4 << 10  # a run's first step tends to be a prompt that others share
_MAX_LITERAL_BYTES = 64 << 10
_KEEP_HASHER_FROM_BYTES = 4 << 10


class DeltaEncoder:
    def __init__(
        self,
        index: int,
        sink: ChunkSink,
        recent: RecentValues,
        current: Mapping[bytes, Field],
        *,
        starts_run: bool,
    ) -> None:
        self._index = index  # of the record in its segment
        self._sink = sink
        self._recent = recent
        self._current = current
        self._chunk_from = _FIRST_CHUNK_FROM_BYTES if starts_run else _CHUNK_FROM_BYTES
        self._literal = bytearray()
        self._placed: list[Located] = []
        self._pieces_left = MAX_RECORD_PIECES

    def place(self, name: bytes, value: Buffer, base: Located | None) -> Located:
        skip, view = header_length(value), memoryview(value)
        hasher, hashed = None, skip
        if base is None or base.value is None:
            pieces, base = self._place_new(value, skip, len(value), base), None
        elif value.startswith(body := memoryview(base.value)[len(base.line[1]) :], skip):
            # An append, which is most edits.
            pieces = [
                (None, 0, len(body)),
                *self._place_new(value, skip + len(body), len(value), base),
            ]
            if base.hasher:
                hasher, hashed, base.hasher = base.hasher, skip + len(body), None
        else:
            matches = find_matches(base.value, len(base.line[1]), value, skip)
            parts = self._affordable(_copies(base, matches), len(value))
            for start, end in list(gaps([match for match, _ in parts], skip, len(value))):
                parts.append(
                    (Match(start, 0, end - start), self._place_new(value, start, end, base))
                )
            pieces, base = _in_order(parts), base if matches else None

        hasher = hasher.update(view[hashed:]) if hasher else blake3(view[skip:])
        field = Located((name, bytes(view[:skip]), hasher.digest(DIGEST_BYTES)), pieces, base)
        field.value = value
        if len(value) >= _KEEP_HASHER_FROM_BYTES:
            field.hasher = hasher
        self._placed.append(field)
        return field

    def extend(self, base: Located, header: bytes, items: bytes, hasher: blake3) -> Located:
        """A list with more `items`, which come with a header. `hasher` has seen `base`'s body."""
        skip = header_length(items)
        pieces: list[Piece] = [(None, 0, base.size - len(base.line[1]))]
        pieces += self._place_new(items, skip, len(items), base)
        digest = hasher.update(memoryview(items)[skip:]).digest(DIGEST_BYTES)
        field = Located((base.line[0], header, digest), pieces, base)
        field.hasher = hasher
        self._placed.append(field)
        return field

    def _place_new(self, value: Buffer, start: int, end: int, base: Located | None) -> list[Piece]:
        """A stretch that the field's previous value, `base`, does not hold."""
        view = memoryview(value)
        shared = self._recent.find(value, start, end, self._current.values(), base)
        if not (shared and self._affordable(shared, end - start)):
            return self._store(view[start:end]) if start < end else []
        stored = [
            (Match(at, 0, until - at), self._store(view[at:until]))
            for at, until in gaps([match for match, _ in shared], start, end)
        ]
        return _in_order(shared + stored)

    def _affordable(self, parts: list[Part], size: int) -> list[Part]:
        """Nothing, if `size` bytes are better stored anew than described by these."""
        count = sum([len(pieces) for _, pieces in parts])
        if count > len(parts) + piece_allowance(size) or count + len(parts) > self._pieces_left:
            return []
        self._pieces_left -= count + len(parts)  # each part can also open a gap
        return parts

    def _store(self, data: memoryview) -> list[Piece]:
        if len(data) >= self._chunk_from:
            return self._sink.store(data)
        self._literal += data
        return [(self._index, len(self._literal) - len(data), len(data))]

    def finish(self) -> bytes:
        """The record's literal bytes. Many small parts are chunked together instead."""
        if len(self._literal) < _MAX_LITERAL_BYTES:
            return bytes(self._literal)
        layout = Layout(self._sink.store(memoryview(self._literal)))
        for field in self._placed:
            field.own[:] = layout.substitute(field.own, self._index)
        return b""


def _in_order(parts: list[Part]) -> list[Piece]:
    return [piece for _, part in sorted(parts) for piece in part]


def _copies(base: Located, matches: list[Match]) -> list[Part]:
    """A byte of the previous body is copied once. A repeat names the place where it is stored."""
    parts: list[Part] = []
    skip, end, layout = len(base.line[1]), 0, None
    for match in sorted(matches, key=attrgetter("old")):
        _, old, length = match
        repeated = min(max(0, end - old), length)
        pieces: list[Piece] = []
        if repeated:
            layout = layout or Layout(base.resolve())
            pieces = layout.slice(old - skip, repeated)
        if repeated < length:
            pieces.append((None, old + repeated - skip, length - repeated))
            end = old + length
        parts.append((match, pieces))
    return sorted(parts)


def piece_allowance(size: int) -> int:
    return 64 + min(size // 256, 1 << 16)


def is_fragmented(field: Located) -> bool:
    """Whether a field is scattered so widely that storing it afresh beats reading it as it is."""
    pieces = field.resolve()
    size = total_length(pieces)
    reach: dict[object, int] = {}  # a lower bound on the size of each chunk
    for source, offset, length in pieces:
        reach[source] = max(reach.get(source, 0), offset + length)
    return (
        len(pieces) > piece_allowance(size) + len(reach)
        or len(reach) > 32 + size // 4096
        or sum(reach.values()) > 2 * size + (512 << 10)
    )


def copied_bytes(field: Field | None) -> int:
    if type(field) is not Located:
        return 0
    return sum(length for source, _, length in field.own if source is None)
