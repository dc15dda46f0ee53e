"""Moves chunks to and from a backend in batches of bounded size."""

from collections.abc import Iterator, Sequence
from itertools import islice

from blake3 import blake3

from .._errors import Corrupt
from .._format.chunks import chunk_id, cut, decode_chunk, encode_chunk
from .._format.framing import from_utf8, parsing
from .._format.records import DIGEST_BYTES, Piece, Record
from .._limits import MAX_STATE_BYTES
from ..backends import Backend
from .pieces import Located

_SEND_BYTES = 8 << 20  # also bounds how long a huge save keeps other writers waiting
_FETCH_CHUNKS = 256
_CACHE_BYTES = 32 << 20


class ChunkSink:
    """Collects a commit's new chunks, and sends them ahead if they are many.

    Until the commit names them, a sweep may take those. The backend then refuses the commit.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._seen: set[bytes] = set()
        self._size = 0
        self.pending: dict[bytes, bytes] = {}

    def add(self, content: memoryview) -> bytes:
        address = chunk_id(content)
        if address not in self._seen:
            self.add_encoded(address, encode_chunk(content))
        return address

    def add_encoded(self, address: bytes, stored: bytes) -> None:
        self._seen.add(address)
        self.pending[address] = stored
        self._size += len(stored)
        if self._size > _SEND_BYTES:
            self.send()

    def send(self) -> None:
        if self.pending:
            self._backend.commit((), self.pending)
        self.pending, self._size = {}, 0

    def store(self, data: memoryview) -> list[Piece]:
        return [(self.add(content), 0, len(content)) for content in cut(data)]

    def __contains__(self, address: bytes) -> bool:
        return address in self._seen


class ChunkSource:
    """Reads fields back, and checks each against its digest."""

    def __init__(self, backend: Backend, unsent: ChunkSink | None = None) -> None:
        self._backend = backend
        self._unsent = unsent
        self._fetched: dict[bytes, bytes | None] = {}
        self._cache: dict[bytes, memoryview] = {}  # least recently used first
        self._cached_bytes = 0

    def chunk(self, address: bytes, upcoming: Sequence[Piece] = (), at: int = 0) -> memoryview:
        content = self._cache.pop(address, None)
        if content is None:
            if address not in self._fetched:
                self._fetch(address, upcoming, at)
            content = memoryview(decode_chunk(address, self._fetched.pop(address)))
            self._cached_bytes += len(content)
            while self._cached_bytes > _CACHE_BYTES:
                self._cached_bytes -= len(self._cache.pop(next(iter(self._cache))))
        self._cache[address] = content
        return content

    def _fetch(self, address: bytes, upcoming: Sequence[Piece], at: int) -> None:
        wanted = {address: None}
        for index in range(at, len(upcoming)):
            source = upcoming[index][0]
            if type(source) is bytes and source not in self._cache:
                wanted[source] = None
                if len(wanted) == _FETCH_CHUNKS:
                    break
        unsent = self._unsent.pending if self._unsent else {}
        self._fetched = {address: unsent.get(address) for address in wanted}
        self._fetched |= self._backend.chunks([a for a in wanted if a not in unsent])

    def read(self, fields: Sequence[Located], records: Sequence[Record]) -> list[bytearray]:
        values = []
        for field, parts in self._parts(fields, records):
            header = field.line[1]
            value = bytearray(field.size)
            view, at = memoryview(value), len(header)
            view[:at] = header
            for part in parts:
                view[at : at + len(part)] = part
                at += len(part)
            _check_digest(field, blake3(view[len(header) :]))
            values.append(value)
        return values

    def check(self, field: Located, records: Sequence[Record]) -> blake3:
        """Like `read`, without ever holding the value. Returns the hasher of its body."""
        hasher = blake3()
        for _, parts in self._parts([field], records):
            for part in parts:
                hasher.update(part)
        _check_digest(field, hasher)
        return hasher

    def is_intact(self, field: Located, unsent: ChunkSink) -> bool:
        """Whether the chunks that a field is made of can still be read."""
        pieces = [p for p in field.resolve() if type(p[0]) is bytes and p[0] not in unsent]
        try:
            for _ in self._slices(pieces, ()):
                pass
        except Corrupt:
            return False
        return True

    def _parts(
        self, fields: Sequence[Located], records: Sequence[Record]
    ) -> Iterator[tuple[Located, Iterator[memoryview]]]:
        with parsing("a manifest"):
            pieces = [piece for field in fields for piece in field.resolve()]
            if sum(field.size for field in fields) > MAX_STATE_BYTES:
                raise Corrupt("a manifest states an impossible size")
        parts = self._slices(pieces, records)
        for field in fields:
            yield field, islice(parts, len(field.own))

    def _slices(self, pieces: list[Piece], records: Sequence[Record]) -> Iterator[memoryview]:
        for index, (source, offset, length) in enumerate(pieces):
            if type(source) is bytes:
                content = self.chunk(source, pieces, index)
            elif type(source) is int and source < len(records):
                content = memoryview(records[source].literal)
            else:
                raise Corrupt("a manifest copies from nowhere")
            if offset + length > len(content):
                raise Corrupt("a manifest copies from past the end of a chunk")
            yield content[offset : offset + length]


def _check_digest(field: Located, hasher: blake3) -> None:
    name, _, digest = field.line
    if hasher.digest(DIGEST_BYTES) != digest:
        with parsing("a manifest"):
            raise Corrupt(f"field {from_utf8(name)!r} does not match its digest")
