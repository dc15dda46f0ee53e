"""Fields, and the lists of pieces that say where their bytes are."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

from blake3 import blake3

from .._errors import Corrupt
from .._format.records import Piece, Source, body_digest, decode_pieces, header_length

_MERGED_IN_TURN = 32  # that takes quadratic time, so more are halved first

_source, _length = itemgetter(0), itemgetter(2)


def total_length(pieces: Sequence[Piece]) -> int:
    return sum(map(_length, pieces))


class Layout:
    """Finds the pieces that make up any range of a body."""

    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces = pieces
        self._ends = list(accumulate(map(_length, pieces)))

    def slice(self, offset: int, length: int) -> list[Piece]:
        ends, end = self._ends, offset + length
        first, last = bisect_right(ends, offset), bisect_right(ends, end - 1)
        if last == len(ends):
            raise Corrupt("a record copies from past the end of a value")
        part = self._pieces[first : last + 1]
        source, start, size = part[-1]
        part[-1] = source, start, size - (ends[last] - end)
        source, start, size = part[0]
        skipped = offset - (ends[first - 1] if first else 0)
        part[0] = source, start + skipped, size - skipped
        return part

    def substitute(self, pieces: list[Piece], source: Source = None) -> list[Piece]:
        """Replace the pieces that come from `source`, which is the body laid out here."""
        result: list[Piece] = []
        most = len(self._pieces) + len(pieces)
        for piece in pieces:
            if piece[0] == source:
                result += self.slice(piece[1], piece[2])
                if len(result) > most:
                    raise Corrupt("a record copies the same bytes twice")
            else:
                result.append(piece)
        return result


class Inline:
    """A small field, held whole in its record."""

    __slots__ = ("_line", "name", "value")

    def __init__(self, name: bytes, value: bytes) -> None:
        self.name = name
        self.value = value
        self._line: tuple[bytes, bytes, bytes] | None = None

    @property
    def size(self) -> int:
        return len(self.value)

    @property
    def line(self) -> tuple[bytes, bytes, bytes]:
        """What the record's id covers of this field."""
        if self._line is None:
            skip = header_length(self.value)
            self._line = self.name, self.value[:skip], body_digest(self.value[skip:])
        return self._line


class Located:
    """A field whose body is a list of pieces, some perhaps copied from its `base`."""

    __slots__ = ("_flat", "_own", "_table", "base", "hasher", "line", "value")

    def __init__(
        self, line: tuple[bytes, bytes, bytes], own: list[Piece] | None, base: "Located | None"
    ) -> None:
        self.line = line
        self.base = base
        self._own = own
        self._flat: list[Any] = []
        self._table: Sequence[bytes] = ()
        # Kept only by a writer, to compare with the next value and to hash an append cheaply.
        self.value: bytes | bytearray | None = None
        self.hasher: blake3 | None = None

    @classmethod
    def stored(cls, field: list[Any], table: Sequence[bytes], base: "Field | None") -> "Located":
        """Its pieces are decoded only if they turn out to be needed."""
        name, header, digest, flat = field
        located = cls((name, header, digest), None, base if type(base) is Located else None)
        located._flat, located._table = flat, table
        return located

    @property
    def own(self) -> list[Piece]:
        if self._own is None:
            self._own = decode_pieces(self._flat, self._table)
        return self._own

    @property
    def size(self) -> int:
        return len(self.line[1]) + total_length(self.own)

    def move(self, pieces: list[Piece]) -> None:
        self._own, self.base = pieces, None

    def resolve(self) -> list[Piece]:
        """The pieces, with none that is copied from a base."""
        edits, field, pieces = [], self, self.own
        while field.base is not None and None in map(_source, pieces):
            edits.append(pieces)
            field = field.base
            pieces = field.own
        if edits:
            # The short lists are merged first, so that the long one is walked only once.
            pieces = Layout(pieces).substitute(_merged(edits[::-1]))
        self.move(pieces)
        return pieces


def _merged(edits: list[list[Piece]]) -> list[Piece]:
    if len(edits) > _MERGED_IN_TURN:
        half = len(edits) // 2
        return Layout(_merged(edits[:half])).substitute(_merged(edits[half:]))
    merged = list(edits[0])
    size = total_length(merged)
    for edit in edits[1:]:
        if len(edit) == 2 and edit[0] == (None, 0, size) and edit[1][0] is not None:
            merged.append(edit[1])  # an append, which is most edits
            size += edit[1][2]
        else:
            merged, size = Layout(merged).substitute(edit), total_length(edit)
    return merged


Field = Inline | Located
