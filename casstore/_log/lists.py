"""Joins encoded lists without decoding their items."""

from .._errors import InvalidInput
from .._format.framing import from_utf8
from .._format.records import header_length
from .._values.encode import container_header
from .matching import Buffer

_SHORT_LIST, _LONG_LISTS = 0x90, (0xDC, 0xDD)


def header_with_items(name: bytes, value: Buffer, items: bytes) -> bytes:
    """The header of the two lists joined. Of `value`, only its header is needed."""
    if not value or not (value[0] & 0xF0 == _SHORT_LIST or value[0] in _LONG_LISTS):
        raise InvalidInput(f"cannot append to {from_utf8(name)!r}: it is not a list")
    return container_header(_SHORT_LIST, _length(value) + _length(items))


def with_items(name: bytes, value: Buffer, items: bytes) -> bytes:
    bodies = (memoryview(part)[header_length(part) :] for part in (value, items))
    return b"".join([header_with_items(name, value, items), *bodies])


def _length(value: Buffer) -> int:
    size = header_length(value)
    return value[0] & 0x0F if size == 1 else int.from_bytes(value[1:size])
