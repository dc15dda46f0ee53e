"""A stored folder, and how the log finds the chunks that the folders in a value need."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import ormsgpack

from .._errors import Corrupt
from .chunks import ID_BYTES
from .framing import parsing
from .tags import PACKED_TAGS, Tag

MARK = "casstore folder"  # spares parsing a value that has no folder in it
_MARK_BYTES = ormsgpack.packb(MARK)

DIRECTORY, FILE, EXECUTABLE, LINK = "d", "f", "x", "l"


class StoredFolder(NamedTuple):
    """The payload of `Tag.FOLDER`."""

    mark: str
    path: bytes
    ignore: list[bytes]
    rules: list[list[Any]]  # the contract's that reach into it: action, pattern, parts to match
    stamps: bytes  # eight for each entry
    listing: bytes  # a msgpack array of the entries, parents first
    chunks: bytes  # the ids of all its files' chunks, joined in order

    @classmethod
    def of(cls, payload: Any) -> "StoredFolder":
        with parsing("a stored folder"):
            folder = cls._make(payload if type(payload) in (list, cls) else ())
        is_typed = list(map(type, folder)) == [str, bytes, list, list, bytes, bytes, bytes]
        is_typed = is_typed and all(type(rule) is list for rule in folder.rules)
        if not is_typed or folder.mark != MARK or not folder.path.startswith(b"/"):
            raise Corrupt("a stored folder is malformed")
        return folder


def split_ids(joined: bytes) -> list[bytes]:
    return [joined[at : at + ID_BYTES] for at in range(0, len(joined), ID_BYTES)]


def chunks_in(value: bytes | bytearray) -> bytes:
    """Their ids, joined. A sealed value lists those of the folders inside it, in clear."""
    with parsing("a stored folder"):
        joined = b"".join([payload[-1] for _, payload in marked_nodes(value)])
    if len(joined) % ID_BYTES:
        raise Corrupt("a stored folder is malformed")
    return joined


def marked_nodes(value: bytes | bytearray) -> Iterator[tuple[int, Any]]:
    """The tag and payload of each folder in an encoded value, and of each seal around some."""
    pending: list[tuple[int | None, bytes | bytearray]] = [(None, value)]
    while pending:
        tag, data = pending.pop()
        if (tag is None or tag in PACKED_TAGS) and _MARK_BYTES in data:
            payload = ormsgpack.unpackb(
                data, ext_hook=lambda *ext: pending.append(ext), option=ormsgpack.OPT_NON_STR_KEYS
            )
            if tag == Tag.FOLDER or (tag == Tag.SEALED and payload[4:5] == [MARK]):
                yield tag, payload
