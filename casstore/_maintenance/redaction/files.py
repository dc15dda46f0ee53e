"""Replaces a text in a stored folder: in its path, and in its files and their names."""

import io
from collections.abc import Iterator
from typing import Any

import ormsgpack

from ..._errors import MissingKey
from ..._folders.contents import ContentWriter, read_file
from ..._folders.resealing import StoredFile
from ..._format.folders import FILE, StoredFolder
from ..._log.chunk_io import ChunkSink
from ..._secrets.sealing import Sealer
from ..._values.listing import Entry, join_entries, read_entries, with_packed
from ...backends import Backend
from .replacement import Replacement

_UNOPENED = ormsgpack.packb([b"", FILE, 0, b""])  # how a sealed entry reads without its key


class FileRedactor:
    """With no sink, nothing is stored. `holds_text` remembers the contents that have been read."""

    def __init__(
        self,
        backend: Backend,
        sealer: Sealer | None,
        replacement: Replacement,
        sink: ChunkSink | None,
        holds_text: dict[bytes, bool],
    ) -> None:
        self._backend = backend
        self._sealer = sealer
        self._replacement = replacement
        self._writer = ContentWriter(sink, sealer, set())
        self._holds_text = holds_text
        self.changed: dict[tuple[object, ...], Entry] = {}  # a step mostly repeats the one before

    def redact(self, payload: Any) -> tuple[StoredFolder, bool]:
        """Also says whether some of its entries stay as they are, for want of their key."""
        folder, in_bytes = StoredFolder.of(payload), self._replacement.in_bytes
        folder = folder._replace(path=in_bytes(folder.path), ignore=[*map(in_bytes, folder.ignore)])
        old = read_entries(folder, self._unseal)
        new = list(map(self._entry, old))
        if new != old:
            # An earlier redaction may have left an entry with the name that this one gives.
            distinct = {entry.name or at: with_packed(entry) for at, entry in enumerate(new)}
            stamps, listing, chunks = join_entries(list(distinct.values()))
            folder = folder._replace(stamps=stamps, listing=listing, chunks=chunks)
        return folder, not all(entry.name for entry in old)

    def _unseal(self, seal: Any) -> bytes:
        try:
            return self._sealer.unseal(seal) if self._sealer else _UNOPENED
        except MissingKey:
            return _UNOPENED

    def _entry(self, entry: Entry) -> Entry:
        if not entry.name:
            return entry
        target = b"" if entry.is_file else entry.extra
        if not (self._replacement.is_in(entry.name + b"\0" + target) or self._has_text(entry)):
            return entry
        if (key := entry[:5]) not in self.changed:
            self.changed[key] = self._rewritten(entry, target)
        return self.changed[key]

    def _has_text(self, entry: Entry) -> bool:
        if entry.chunks not in self._holds_text:
            blocks = read_file(self._backend, self._sealer, entry)
            self._holds_text[entry.chunks] = self._replacement.is_in_blocks(blocks)
        return self._holds_text[entry.chunks]

    def _rewritten(self, entry: Entry, target: bytes) -> Entry:
        """It has no stamp, since the file on disk is no longer the stored one."""
        in_bytes, rule = self._replacement.in_bytes, entry.seal[1] if entry.seal else None
        bare = Entry(in_bytes(entry.name), entry.kind, extra=in_bytes(target))
        if not entry.is_file:
            return self._writer.add(bare, None, rule)
        stored = _RedactedFile(self._backend, self._sealer, entry, self._replacement)
        with io.BufferedReader(stored) as file:
            return self._writer.add(bare, file, rule)


class _RedactedFile(StoredFile):
    def __init__(
        self, backend: Backend, sealer: Sealer | None, entry: Entry, replacement: Replacement
    ) -> None:
        self._replacement = replacement
        super().__init__(backend, sealer, entry)

    def blocks(self) -> Iterator[bytes]:
        return self._replacement.in_blocks(super().blocks())
