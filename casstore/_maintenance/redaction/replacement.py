"""A text to erase, and the marker that takes its place.

The marker has as many bytes as the text, so files and binary values keep their layout.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping

from blake3 import blake3

from ..._errors import InvalidInput
from ..._format.framing import from_utf8, utf8
from .spellings import MAX_GROWTH, pattern_of, unescaped_part

MIN_BYTES, MAX_BYTES = 6, 64 << 10
MARKS = "redacted"  # a key of a call's note: from each marker to the check of its text
_WORD = "redacted"
_LEAST_DIGITS, _MOST_DIGITS = 4, 8
_CHECK_BITS = 20
_WIDE_ENCODINGS = ("utf-16-le", 2), ("utf-16-be", 2), ("utf-32-le", 4)  # the last is NumPy's


def check_text(text: object) -> None:
    if type(text) is not str:
        raise InvalidInput(f"the text to redact must be a str, not {type(text).__name__}")
    if len(utf8(text.strip())) < MIN_BYTES:
        raise InvalidInput(
            f"the text to redact needs at least {MIN_BYTES} bytes besides spaces around it; a"
            " shorter one would also match unrelated data"
        )
    if len(utf8(text)) > MAX_BYTES:
        raise InvalidInput(f"the text to redact has at most {MAX_BYTES:,} bytes")
    if text in f"{_WORD}-" or not text.strip("x"):
        raise InvalidInput("that text is part of the marker that would replace it")


def new_marker(text: str) -> str:
    """Random, so that two people stay apart. It is valid in JSON, a URL and a file's name."""
    size = len(utf8(text))
    word = _WORD[: size - _LEAST_DIGITS - 1]
    return f"{word}-{secrets.token_hex(_MOST_DIGITS // 2)}".ljust(size, "x")[:size]


def earlier_marker(text: str, marks: Mapping[str, int]) -> str | None:
    """A text that has come back gets the marker that its calls were logged with."""
    return next((m for m, check in marks.items() if stands_for(m, check, utf8(text))), None)


def stands_for(marker: str, check: int, text: bytes) -> bool:
    return len(text) == len(marker) and _check_of(marker, text) == check


def _check_of(marker: str, text: bytes) -> int:
    """Lets a resume recognise the text. It is too short to single out a guess among many."""
    return int.from_bytes(blake3(marker.encode() + text).digest(4)) >> 32 - _CHECK_BITS


class Replacement:
    """A text and its marker, in each spelling that programs commonly give a text."""

    def __init__(self, text: str, marker: str) -> None:
        self.text, self.marker = text, marker
        self._anchor, self._pattern = unescaped_part(text), pattern_of(text)
        self._longest = MAX_GROWTH * len(utf8(text))
        self._wide = {}
        for encoding, width in _WIDE_ENCODINGS:
            old = text.encode(encoding, "surrogatepass")
            self._wide[old] = _fitted(marker, len(old) // width).encode(encoding)

    @property
    def mark(self) -> dict[str, int]:
        return {self.marker: _check_of(self.marker, utf8(self.text))}

    def is_in(self, data: bytes | bytearray) -> bool:
        is_narrow = self._anchor in data and self._pattern.search(data)
        return bool(is_narrow) or any(old in data for old in self._wide)

    def in_bytes(self, data: bytes) -> bytes:
        """Their length stays."""
        if self._anchor in data:
            data = self._pattern.sub(lambda old: _fitted(self.marker, len(old[0])).encode(), data)
        for old, new in self._wide.items():
            data = data.replace(old, new)
        return data

    def in_text(self, text: str) -> str:
        """Each spelling becomes the bare marker, which is what a job gets if it escapes that."""
        return from_utf8(self.in_bytes(self._pattern.sub(self.marker.encode(), utf8(text))))

    def in_field_name(self, name: str) -> str:
        """A workflow's state key stands there with its dots escaped, and must become the marker."""
        escaped = self.text.replace("\\", "\\\\").replace(".", "\\.")
        return self.in_text(name.replace(escaped, self.marker))

    def in_blocks(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """The end of each block is held back, since the text may go on in the next."""
        held, overlap = b"", self._longest
        for block in blocks:
            data = self.in_bytes(held + block)
            held = data[-overlap:]
            yield from filter(None, [data[:-overlap]])
        yield from filter(None, [held])

    def is_in_blocks(self, blocks: Iterable[bytes]) -> bool:
        end, overlap = b"", self._longest
        for block in blocks:
            if self.is_in(data := end + block):
                return True
            end = data[-overlap:]
        return False


def _fitted(marker: str, size: int) -> str:
    """A shorter one keeps the end, which has the random digits."""
    return marker.ljust(size, "x")[-size:]
