"""Reads what is left of compressed bytes. The digests of the fields say which of it is right."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import cast

import zstandard

from ..._errors import Corrupt
from ..._format.chunks import MAX_CHUNK_BYTES, chunk_id, decode_chunk
from ..._format.records import Piece
from ..._log.chunk_io import ChunkSource
from ...backends import Backend
from ...backends._remains import Remains

_CACHED_CHUNKS = 64
_INPUT_BYTES = 256  # an error loses the output of its own input only
_MAX_WINDOW_BYTES = 8 << 20


class DamagedChunks(ChunkSource):
    """Gives a damaged chunk too, since a field may use only its sound part."""

    def __init__(self, remains: Remains) -> None:
        super().__init__(cast(Backend, None))  # only `chunk` would use it
        self._remains = remains
        self._read: dict[bytes, bytes] = {}  # least recently used first

    def chunk(self, address: bytes, upcoming: Sequence[Piece] = (), at: int = 0) -> memoryview:
        content = self._read.pop(address, None)
        if content is None:
            content = _content(address, self._remains.chunk(address) or b"")
            if len(self._read) >= _CACHED_CHUNKS:
                del self._read[next(iter(self._read))]
        self._read[address] = content
        return memoryview(content)

    def exact(self, address: bytes) -> memoryview:
        content = self.chunk(address)
        if chunk_id(content) != address:
            raise Corrupt(f"chunk {address.hex()[:16]} is damaged")
        return content


def _content(address: bytes, stored: bytes) -> bytes:
    with suppress(Corrupt):
        return decode_chunk(address, stored)
    frame = stored[1:]
    if not frame.startswith(zstandard.FRAME_HEADER):
        return frame
    content = decompress_prefix([frame], b"", MAX_CHUNK_BYTES)
    with suppress(zstandard.ZstdError):  # a dictionary is counted from its end
        content = content.ljust(min(zstandard.frame_content_size(frame), MAX_CHUNK_BYTES), b"\0")
    return content


def decompress_prefix(payloads: Iterable[bytes], dictionary: bytes, limit: int) -> bytes:
    """The blocks of a frame up to the first that zstd refuses. Some may be garbled."""
    raw = zstandard.DICT_TYPE_RAWCONTENT
    decompressor = zstandard.ZstdDecompressor(
        dict_data=zstandard.ZstdCompressionDict(dictionary, dict_type=raw) if dictionary else None,
        max_window_size=_MAX_WINDOW_BYTES,
    ).decompressobj()
    output = bytearray()
    with suppress(zstandard.ZstdError):
        for payload in payloads:
            for at in range(0, len(payload), _INPUT_BYTES):
                if len(output) < limit:
                    output += decompressor.decompress(payload[at : at + _INPUT_BYTES])
    return bytes(output[:limit])
