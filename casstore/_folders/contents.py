"""From a file's bytes to chunks, and back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, TypeVar

from .._errors import Corrupt, MissingKey
from .._format.chunks import ID_BYTES, chunk_id, cut, decode_chunk, encode_file_chunk
from .._format.folders import split_ids
from .._log.chunk_io import ChunkSink
from .._secrets.file_cipher import FileCipher
from .._secrets.sealing import Sealer
from .._values.listing import Entry
from ..backends import Backend

_WHOLE_BYTES = 128 << 10  # a file up to this size is one chunk
_READ_BYTES = 4 << 20
_SEALED_BLOCK_BYTES = (256 << 10) - 1  # padding adds one byte
_FETCH_CHUNKS = 128


Progress = Callable[[int, int], None]  # bytes done, and in all
Block = TypeVar("Block", bound=bytes | memoryview)


class ByteCounter:
    def __init__(self, progress: Progress, total: int) -> None:
        self._progress = progress
        self._done, self._total = 0, total

    def counted(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            self._done = min(self._done + len(block), self._total)  # a sealed block is longer
            self._progress(self._done, self._total)
            yield block


class ContentWriter:
    """Gives the sink each chunk that is not `stored`. With no sink, it only works out the ids."""

    def __init__(
        self,
        sink: ChunkSink | None,
        sealer: Sealer | None,
        stored: set[bytes],
        counter: ByteCounter | None = None,
    ) -> None:
        self._sink = sink
        self._counter = counter
        self._sealer = sealer
        self._stored = stored

    def add(self, entry: Entry, file: IO[bytes] | None, rule: str | None) -> Entry:
        """`entry` with its size and chunks, if it is a file's, and sealed under `rule`, if any."""
        if rule is None:
            return self._with_chunks(entry, _cut(file)) if file else entry
        if self._sealer is None:
            raise MissingKey(f"the contract encrypts {rule!r}, and the store has no key for it")
        cipher = FileCipher(self._sealer, self._sealer.newest_key(), rule)
        if file:
            # The salt covers the whole file, so that no block shows what two versions share.
            salt = cipher.salt(_blocks(file))
            file.seek(0)
            sealed = cipher.seal_blocks(salt, _blocks(file))
            entry = self._with_chunks(entry, sealed)._replace(size=file.tell(), extra=salt)
        return entry._replace(seal=cipher.seal_entry(entry[:4]))

    def _with_chunks(self, entry: Entry, pieces: Iterable[bytes | memoryview]) -> Entry:
        ids, size = [], 0
        for piece in self._counter.counted(pieces) if self._counter else pieces:
            ids.append(address := chunk_id(piece))
            size += len(piece)
            if self._sink is not None and address not in self._stored and address not in self._sink:
                self._sink.add_encoded(address, encode_file_chunk(piece))
        return entry._replace(size=size, chunks=b"".join(ids))


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_SEALED_BLOCK_BYTES), b"")


def _cut(file: IO[bytes]) -> Iterator[bytes | memoryview]:
    data = file.read(_WHOLE_BYTES + 1)
    if len(data) <= _WHOLE_BYTES:
        yield from filter(None, [data])
        return
    while more := file.read(_READ_BYTES):
        *pieces, last = cut(memoryview(data + more))
        yield from pieces
        data = bytes(last)  # it ends where the read did, and not where the content says
    yield from cut(memoryview(data))


def read_contents(
    backend: Backend, sealer: Sealer | None, entries: Sequence[Entry]
) -> Iterator[tuple[Entry, Iterator[bytes]]]:
    """Each entry with its bytes, which must be read before the next entry is."""
    chunks = fetched(backend, entries)
    for entry in entries:
        blocks: Iterator[bytes] = islice(chunks, len(entry.chunks) // ID_BYTES)
        if entry.seal and entry.name and sealer:
            blocks = FileCipher.of(sealer, entry.seal).open_blocks(entry.extra, blocks)
        yield entry, _of_size(entry, blocks) if entry.name else blocks


def read_file(backend: Backend, sealer: Sealer | None, entry: Entry) -> Iterator[bytes]:
    return next(read_contents(backend, sealer, [entry]))[1]


def fetched(backend: Backend, entries: Iterable[Entry]) -> Iterator[bytes]:
    """The content of each of their chunks."""
    ids = (address for entry in entries for address in split_ids(entry.chunks))
    while batch := list(islice(ids, _FETCH_CHUNKS)):
        found = backend.chunks(batch)
        yield from (decode_chunk(address, found.get(address)) for address in batch)


def _of_size(entry: Entry, blocks: Iterator[bytes]) -> Iterator[bytes]:
    size = 0
    for block in blocks:
        size += len(block)
        yield block
    if size != entry.size:
        raise Corrupt("a stored file has another size than its folder lists")
