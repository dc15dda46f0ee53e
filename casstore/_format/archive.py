"""The export file: a magic line, then items of a few byte strings, the last a hash of the rest."""

from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from blake3 import blake3

from .._errors import Corrupt, InvalidInput
from . import positions
from .chunks import ID_BYTES
from .header import check_header, encode_header
from .rows import MAX_SEGMENT_BYTES, Row

MAGIC = b"casstore export\n"

_PARTS = {b"H": 1, b"C": 2, b"W": 4, b"R": 2, b"E": 1}  # header, chunk, row, run, end
_MAX_PART_BYTES = MAX_SEGMENT_BYTES + (1 << 20)
_MAX_RUN_BYTES = 512 << 20  # of one run's rows, which are held in memory; chunks do not count
_ROW_OVERHEAD_BYTES = 256


class ChunkItem(NamedTuple):
    address: bytes
    stored: bytes


class RunItem(NamedTuple):
    key: bytes
    head: bytes
    rows: Sequence[Row]


class ArchiveWriter:
    def __init__(self, file: BinaryIO, features: Iterable[str] = ()) -> None:
        self._file = file
        self._hasher = blake3()
        self.size = file.write(MAGIC)
        self._add(b"H", encode_header(features))

    def add_chunk(self, address: bytes, stored: bytes) -> None:
        self._add(b"C", address, stored)

    def add_run(self, key: bytes, head: bytes, rows: Sequence[Row]) -> None:
        for position, summary, chunks, data in rows:
            self._add(b"W", position.to_bytes(8), summary or b"", b"".join(chunks), data)
        self._add(b"R", key, head)

    def finish(self) -> None:
        self._add(b"E", self._hasher.digest())

    def _add(self, kind: bytes, *parts: bytes) -> None:
        data = _joined(kind, parts)
        self._hasher.update(data)
        self.size += self._file.write(data)


def _joined(kind: bytes, parts: Sequence[bytes]) -> bytes:
    return kind + b"".join(len(part).to_bytes(4) + part for part in parts)


def read_archive(file: BinaryIO) -> Iterator[ChunkItem | RunItem]:
    """Only once this is exhausted is the file known to be whole."""
    if file.read(len(MAGIC)) != MAGIC:
        raise InvalidInput("the file is not a casstore export")
    kind, parts = _next_item(file)
    if kind != b"H":
        raise Corrupt("it has no header")
    check_header(parts[0], "write")
    hasher = blake3()
    rows: list[Row] = []
    row_bytes = 0
    while kind != b"E":
        hasher.update(_joined(kind, parts))
        kind, parts = _next_item(file)
        if kind == b"C":
            yield ChunkItem(*parts)
        elif kind == b"W":
            rows.append(_row(parts, rows[-1].position if rows else 0))
            row_bytes += sum(map(len, parts)) + _ROW_OVERHEAD_BYTES
            if row_bytes > _MAX_RUN_BYTES:
                raise InvalidInput(f"a run's manifests pass the limit of {_MAX_RUN_BYTES:,} bytes")
        elif kind == b"R":
            yield RunItem(parts[0], parts[1], rows)
            rows, row_bytes = [], 0
    if rows or parts[0] != hasher.digest() or file.read(1):
        raise Corrupt("it does not match its hash")


def _next_item(file: BinaryIO) -> tuple[bytes, list[bytes]]:
    kind = _read(file, 1)
    if kind not in _PARTS:
        raise Corrupt("an item is of no known kind")
    return kind, [_read(file, int.from_bytes(_read(file, 4))) for _ in range(_PARTS[kind])]


def _read(file: BinaryIO, size: int) -> bytes:
    if size > _MAX_PART_BYTES:
        raise Corrupt("an item states an impossible length")
    data = file.read(size)
    if len(data) != size:
        raise Corrupt("it is truncated")
    return data


def _row(parts: list[bytes], previous: int) -> Row:
    where, summary, ids, data = parts
    position = int.from_bytes(where)
    if not previous < position < positions.END or len(ids) % ID_BYTES or not (previous or summary):
        raise Corrupt("a row is malformed")
    chunks = tuple(ids[at : at + ID_BYTES] for at in range(0, len(ids), ID_BYTES))
    return Row(position, summary or None, chunks, data)
