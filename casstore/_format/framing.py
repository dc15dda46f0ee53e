"""Checksummed msgpack, the envelope of heads, rows and summaries."""

from typing import Any, TypeVar
from zlib import crc32

import ormsgpack
import zstandard

from .._errors import Corrupt, Error

V = TypeVar("V")

_MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    zstandard.ZstdError,
)


def frame(value: object, context: bytes) -> bytes:
    """The checksum covers `context`, so that bytes found under the wrong key do not pass."""
    packed = ormsgpack.packb(value)
    return crc32(packed, crc32(context)).to_bytes(4) + packed


def unframe(data: bytes, context: bytes, what: str) -> Any:
    packed = data[4:]
    if crc32(packed, crc32(context)).to_bytes(4) != data[:4]:
        raise Corrupt(f"{what} fails its checksum")
    try:
        return ormsgpack.unpackb(packed)
    except ValueError as error:
        raise Corrupt(f"{what} is malformed") from error


class parsing:
    """Reports stored bytes of the wrong shape as damage. A class, as that is cheaper to enter."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _MALFORMED) and not isinstance(error, Error):
            raise Corrupt(f"{self._what} is malformed") from error


class StoredMap(dict[str, V]):
    """A record's note or fields. If a reader needs a key that it lacks, the record is damaged."""

    __slots__ = ()

    def __missing__(self, key: str) -> V:
        raise Corrupt(f"a record lacks its {key!r}")


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def from_utf8(data: bytes | memoryview) -> str:
    return str(data, "utf-8", "surrogatepass")
