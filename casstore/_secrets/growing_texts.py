"""Lets a sealed text that grows keep the sealed parts of what it was before.

A text is cut only where an earlier version of it ended in the same run. Whoever could move a secret
across a cut at a fixed or computed place could guess it byte by byte.
"""

import re
import threading
from copy import copy
from typing import NamedTuple

from blake3 import blake3

from .._format.records import header_length
from .._format.tags import Tag

_LONG_BYTES = 2048  # a shorter text is sealed whole each time
_TEXT_HEADERS = b"\xc5\xc6\xda\xdb"  # of str and bytes that long
# An extension of two items, up to the header of the first, which is the short name of a class.
_SECRET_START = re.compile(b"(?:\xc8..|\xc9....)%c\x92([\xa0-\xbf])" % Tag.SECRET, re.DOTALL)
_START_BYTES = 256  # by which earlier versions are looked up
_TEXTS_WITH_ONE_START = 8
_MAX_BYTES = 64 << 20
_OVERHEAD_BYTES = 512


class Earlier(NamedTuple):
    size: int
    digest: bytes
    sealed: bytes  # the parts of its body; empty if it was sealed in one part with its header


def long_text_at(encoded: bytes, start: int = 0) -> int | None:
    """Where the header of a long text is, if the value at `start` is one, or a secret of one."""
    if len(encoded) - start <= _LONG_BYTES:
        return None
    if secret := _SECRET_START.match(encoded, start):
        start = secret.end() + (secret[1][0] & 0x1F)
    return start if encoded[start] in _TEXT_HEADERS else None


class _Memory:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.texts: dict[tuple[str, bytes, bytes], list[Earlier]] = {}  # least recently used first
        self.size = 0


class GrowingTexts:
    """Outside a run it remembers nothing."""

    def __init__(self) -> None:
        self._memory = _Memory()
        self._run: str | None = None

    def in_run(self, name: str) -> "GrowingTexts":
        texts = copy(self)
        texts._run = name
        return texts

    def start_of(self, context: bytes, body: memoryview) -> Earlier | None:
        """The longest text that was sealed before, and that `body` starts with."""
        known = self._memory.texts.get((self._run or "", context, bytes(body[:_START_BYTES])), ())
        for earlier in sorted(known, reverse=True):
            if (
                earlier.size <= len(body)
                and blake3(body[: earlier.size]).digest() == earlier.digest
            ):
                return earlier
        return None

    def remember(self, context: bytes, body: memoryview, sealed: bytes) -> None:
        memory, text = self._memory, Earlier(len(body), blake3(body).digest(), sealed)
        # Waiting could hang a forked child or a signal handler, and forgetting costs only space.
        if self._run is None or not memory.lock.acquire(timeout=0.1):
            return
        try:
            key = self._run, context, bytes(body[:_START_BYTES])
            known = memory.texts.pop(key, [])
            others = [earlier for earlier in known if earlier.digest != text.digest]
            memory.texts[key] = [*others[1 - _TEXTS_WITH_ONE_START :], text]
            memory.size += _size(memory.texts[key]) - _size(known)
            while memory.size > _MAX_BYTES and len(memory.texts) > 1:
                memory.size -= _size(memory.texts.pop(next(iter(memory.texts))))
        finally:
            memory.lock.release()

    def learn(self, context: bytes, parts: list[bytes], sealed: list[bytes]) -> None:
        """From a value that was just unsealed: a resumed run goes on from what it restores."""
        if self._run is None or sum(map(len, parts)) <= _LONG_BYTES:
            return
        at = 0
        while at < len(parts):
            size, first = _announced_text(parts[at]), at + 1
            at, total = first, 0
            while total < size and at < len(parts):
                at, total = at + 1, total + len(parts[at])
            if size and total == size:
                body = memoryview(b"".join(parts[first:at]))
                self.remember(context, body, b"".join(sealed[first:at]))
            else:
                at = first


def _announced_text(part: bytes) -> int:
    """The size of a long text whose header ends this part, or 0."""
    for header in (part[-5:], part[-3:]):
        if header and header[0] in _TEXT_HEADERS and header_length(header) == len(header):
            return int.from_bytes(header[1:])
    return 0


def _size(texts: list[Earlier]) -> int:
    return sum(len(text.sealed) + _OVERHEAD_BYTES for text in texts)
