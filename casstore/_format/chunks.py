"""Chunks: byte strings addressed by their BLAKE3 hash, and compressed one by one."""

import threading
from collections.abc import Iterator

import zstandard
from blake3 import blake3
from pyfastcdc import FastCDC

from .._errors import Corrupt
from .framing import parsing

ID_BYTES = 32
MAX_CHUNK_BYTES = 1 << 20
_AVERAGE_BYTES = 64 << 10  # 8 KB chunks compress a third worse; larger ones share less

FAST_LEVEL = 3
_FILE_LEVEL = 6  # a file is stored once, and small ones compress badly alone
TIGHT_LEVEL = 9  # gives most of level 19's gain at a twentieth of its time

_RAW, _FAST, _TIGHT = b"\0", b"\1", b"\2"


class _Codecs(threading.local):
    """A zstd context that two threads use at once crashes the process."""

    def __init__(self) -> None:
        self.fast = zstandard.ZstdCompressor(level=FAST_LEVEL)
        self.file = zstandard.ZstdCompressor(level=_FILE_LEVEL)
        self.tight = zstandard.ZstdCompressor(level=TIGHT_LEVEL)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def cut(data: memoryview, average: int = _AVERAGE_BYTES) -> Iterator[memoryview]:
    """Cut where the content says, so that equal stretches give equal chunks."""
    for chunk in FastCDC(average).cut_buf(data):
        yield data[chunk.offset : chunk.offset + chunk.length]


def chunk_id(content: bytes | memoryview) -> bytes:
    return blake3(content).digest()


def encode_chunk(content: bytes | memoryview) -> bytes:
    return _smaller(_codecs.fast.compress(content), content)


def encode_file_chunk(content: bytes | memoryview) -> bytes:
    return _smaller(_codecs.file.compress(content), content)


def _smaller(compressed: bytes, content: bytes | memoryview) -> bytes:
    return _FAST + compressed if len(compressed) < len(content) else _RAW + content


def decode_chunk(address: bytes, stored: bytes | None) -> bytes:
    what = f"chunk {address.hex()[:16]}"
    if stored is None:
        raise Corrupt(f"{what} is missing")
    with parsing(what):
        content = stored[1:]
        if stored[:1] != _RAW:
            # zstd allocates whatever size a frame states, whatever max_output_size says.
            if not 0 <= zstandard.frame_content_size(content) <= MAX_CHUNK_BYTES:
                raise Corrupt(f"{what} states an impossible size")
            content = _codecs.decompressor.decompress(content)
    if chunk_id(content) != address:
        raise Corrupt(f"{what} does not match its hash")
    return content


def tighten_chunk(address: bytes, stored: bytes) -> bytes:
    """Check a chunk, and compress it harder unless that was tried before."""
    content = decode_chunk(address, stored)
    if stored[:1] != _FAST:
        return stored
    return _TIGHT + min(_codecs.tight.compress(content), stored[1:], key=len)
