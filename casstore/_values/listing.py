"""The entries of a stored folder."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import ormsgpack

from .._errors import Corrupt
from .._format.chunks import ID_BYTES
from .._format.folders import DIRECTORY, EXECUTABLE, FILE, LINK, StoredFolder
from .._format.framing import parsing
from .._format.tags import Tag
from .tree import Unseal

_KINDS = (DIRECTORY, FILE, EXECUTABLE, LINK)
_FORBIDDEN = (b"", b".", b"..", b".git")


class Entry(NamedTuple):
    name: bytes  # its path below the folder; empty if it is sealed and was not opened
    kind: str
    size: int = 0
    extra: bytes = b""  # a link's target, or the salt of a sealed file
    chunks: bytes = b""  # ids, joined
    seal: Any = None  # the payload of the seal around the first four
    stamp: int = 0  # of the file's status when it was read; 0 if that proves nothing
    packed: bytes = b""  # as the listing holds it

    @property
    def is_file(self) -> bool:
        return self.kind in (FILE, EXECUTABLE)

    @property
    def content(self) -> tuple[bool, int, bytes, bytes]:
        """The same for two entries of which one is a copy of the other, but for its mode."""
        return self.kind == DIRECTORY, self.size, self.extra, self.chunks


def with_packed(entry: Entry) -> Entry:
    count = len(entry.chunks) // ID_BYTES
    sealed = entry.seal and [ormsgpack.Ext(Tag.SEALED, ormsgpack.packb(entry.seal))]
    return entry._replace(packed=ormsgpack.packb([*(sealed or entry[:4]), count]))


def join_entries(entries: Sequence[Entry]) -> tuple[bytes, bytes, bytes]:
    """The stamps, listing and chunks of a `StoredFolder`."""
    return (
        array("q", [entry.stamp for entry in entries]).tobytes(),
        b"".join([b"\xdd", len(entries).to_bytes(4), *[entry.packed for entry in entries]]),
        b"".join([entry.chunks for entry in entries]),
    )


def read_entries(folder: StoredFolder, unseal: Unseal | None) -> list[Entry]:
    """They have no `packed`."""
    entries, at = [], 0
    with parsing("a stored folder"):
        listed = ormsgpack.unpackb(folder.listing, ext_hook=lambda _, data: ormsgpack.unpackb(data))
        for (*parts, count), stamp in zip(listed, array("q", folder.stamps), strict=True):
            seal = list(parts[0]) if len(parts) == 1 else None
            if seal:
                parts = ormsgpack.unpackb(unseal(seal)) if unseal else [b"", FILE, 0, b""]
            name, kind, size, extra = parts
            is_typed = type(name) is type(extra) is bytes and type(size) is type(count) is int
            if not is_typed or kind not in _KINDS or min(size, count) < 0:
                raise Corrupt("a stored folder is malformed")
            start, at = at, at + count * ID_BYTES
            entries.append(Entry(name, kind, size, extra, folder.chunks[start:at], seal, stamp))
    if at != len(folder.chunks):
        raise Corrupt("a stored folder is malformed")
    return entries


def check_names(entries: Iterable[Entry]) -> None:
    """Each must lie in a directory that is listed before it, so none leads out of the folder."""
    kinds = {b"": DIRECTORY}
    for name, kind, size, extra, chunks, *_ in entries:
        parent, _, own = name.rpartition(b"/")
        is_placed = kinds.get(parent) == DIRECTORY and name not in kinds and name[:1] != b"/"
        is_bad_link = kind == LINK and (not extra or b"\0" in extra)
        has_stray_content = kind in (DIRECTORY, LINK) and (size or chunks)
        if not is_placed or own in _FORBIDDEN or b"\0" in own or is_bad_link or has_stray_content:
            raise Corrupt(f"a stored folder has the impossible entry {name!r}")
        kinds[name] = kind
