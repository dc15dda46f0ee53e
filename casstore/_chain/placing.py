"""Decides where each byte of one new record goes: nowhere, inline, or into chunks."""

from collections.abc import Mapping
from operator import attrgetter

from blake3 import blake3

from .._format.records import DIGEST_BYTES, Piece, header_length
from .chunk_io import ChunkSink
from .matching import Buffer, Match, find_matches, gaps
from .pieces import Field, Layout, Located, total_length
from .shelf import Shelf

Part = tuple[Match, list[Piece]]  # a stretch of a new value, and where its bytes are

MAX_RECORD_PIECES = 1 << 18  # keeps a record well under its limit in bytes
_CHUNK_FROM_BYTES = 16 << 10  # below this, new bytes compress better beside their neighbours
_FIRST_CHUNK_FROM_BYTES = 4 << 10  # a run's first step tends to be a prompt that others share
_MAX_LITERAL_BYTES = 64 << 10
_KEEP_HASHER_FROM_BYTES = 16 << 10


class Placer:
    def __init__(
        self,
        index: int,
        sink: ChunkSink,
        shelf: Shelf,
        current: Mapping[bytes, Field],
        *,
        starts_run: bool,
    ) -> None:
        self._index = index  # of the record in its segment
        self._sink = sink
        self._shelf = shelf
        self._current = current
        self._chunk_from = _FIRST_CHUNK_FROM_BYTES if starts_run else _CHUNK_FROM_BYTES
        self._literal = bytearray()
        self._placed: list[Located] = []
        self._pieces_left = MAX_RECORD_PIECES

    def place(self, name: bytes, value: Buffer, base: Located | None) -> Located:
        skip, view = header_length(value), memoryview(value)
        matches: list[Match] = []
        parts: list[Part] = []
        if base is not None and base.value is not None:
            matches = find_matches(base.value, len(base.line[1]), value, skip)
            parts = self._affordable(_copies(base, matches), len(value))
        for start, end in list(gaps([match for match, _ in parts], skip, len(value))):
            others = (f for f in self._current.values() if type(f) is Located and f is not base)
            shared = self._affordable(self._shelf.find(value, start, end, others), end - start)
            parts += shared
            for at, until in gaps([match for match, _ in shared], start, end):
                parts.append((Match(at, 0, until - at), self._store(view[at:until])))
        parts.sort()

        hasher = self._hash(view, skip, base, matches)
        line = name, bytes(view[:skip]), hasher.digest(DIGEST_BYTES)
        field = Located(
            line, [piece for _, part in parts for piece in part], base if matches else None
        )
        field.value = value
        if len(value) >= _KEEP_HASHER_FROM_BYTES:
            field.hasher = hasher
        self._placed.append(field)
        return field

    def _affordable(self, parts: list[Part], size: int) -> list[Part]:
        """Nothing, if `size` bytes are better stored anew than described by these."""
        count = sum([len(pieces) for _, pieces in parts])
        if count > len(parts) + piece_allowance(size) or count + len(parts) > self._pieces_left:
            return []
        self._pieces_left -= count + len(parts)  # each part can also open a gap
        return parts

    @staticmethod
    def _hash(value: memoryview, skip: int, base: Located | None, matches: list[Match]) -> blake3:
        if matches and base and base.hasher and base.value:
            base_skip = len(base.line[1])
            if matches[0] == (skip, base_skip, len(base.value) - base_skip):
                hasher, base.hasher = base.hasher, None
                return hasher.update(value[skip + matches[0].length :])
        return blake3(value[skip:])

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


def is_worn(field: Located) -> bool:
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
