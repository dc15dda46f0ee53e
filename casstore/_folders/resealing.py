"""Stores the folders of one store in another, under that one's contract and key."""

import io
import os
from collections.abc import Iterator
from typing import Any

from .._errors import MissingKey
from .._format.folders import DIRECTORY, StoredFolder
from .._format.tags import Tag
from .._guard import Guard, StoredField
from .._log.chunk_io import ChunkSink
from .._secrets.enforcing import Captured
from .._secrets.file_rules import with_cursors
from .._secrets.patterns import Cursor
from .._secrets.sealing import Sealer
from .._values.folder import Folder, folder_of
from .._values.listing import Entry, check_names, read_entries, with_packed
from .._values.tree import Encoded, Unpacker, Unseal
from ..backends import Backend
from .capture import check_allowed, cursor_for, folder_node
from .contents import ContentWriter, read_file


class FolderCopier:
    """It takes the place of the target's folders, and reads files from the source."""

    def __init__(self, backend: Backend, source: Guard, sink: ChunkSink) -> None:
        self._backend = backend
        self._source = source
        self._sink = sink
        self._stored: dict[int, tuple[Folder, StoredFolder]] = {}  # by the folder's id
        self._copied: dict[tuple[object, ...], Entry] = {}  # a step mostly repeats the one before

    def tree(self, data: Encoded, unseal: Unseal) -> Any:
        """Like `read_tree`, with a `Folder` in place of each stored one."""
        return _Reader(self, unseal).unpack(data)

    def restore(self, guard: Guard, field: StoredField | None, payload: Any) -> Folder:
        folder = folder_of(payload)
        self._stored[id(folder)] = folder, StoredFolder.of(payload)
        return folder

    def forget_folders(self) -> None:
        self._stored.clear()

    def capture(self, guard: Guard, folder: Folder, cursor: Cursor, *, is_step: bool) -> Captured:
        entries = read_entries(self._stored[id(folder)][1], self._source.unseal)
        if not all(entry.name for entry in entries):
            raise MissingKey(f"files in {str(folder)!r} are encrypted; a new copy needs the key")
        check_names(entries)
        cursor, drops, kept = cursor_for(guard, folder, cursor), set[str](), []
        for entry, own in with_cursors(cursor, entries):
            drops.update(own.dropped_by)
            if not own.dropped_by:
                path = os.path.join(os.fsencode(folder), entry.name)
                check_allowed(own, path, is_directory=entry.kind == DIRECTORY)
                kept.append(self._copy(entry, next(iter(own.encrypted_by), None), guard))
        return Captured(folder_node(folder, cursor, kept), drops, None)

    def _copy(self, entry: Entry, rule: str | None, guard: Guard) -> Entry:
        if (key := (*entry[:5], rule)) not in self._copied:
            writer, bare = ContentWriter(self._sink, guard.sealer, set()), Entry(*entry[:2])
            if entry.is_file:
                stored = StoredFile(self._backend, self._source.sealer, entry)
                with io.BufferedReader(stored) as file:
                    self._copied[key] = with_packed(writer.add(bare, file, rule))
            else:
                self._copied[key] = with_packed(writer.add(Entry(*entry[:4]), None, rule))
        return self._copied[key]._replace(stamp=entry.stamp)


class _Reader(Unpacker):
    def __init__(self, copier: FolderCopier, unseal: Unseal) -> None:
        super().__init__(unseal)
        self._copier = copier

    def build(self, tag: int, payload: Any) -> Any:
        if tag == Tag.FOLDER:
            return self._copier.restore(self._copier._source, None, payload)
        return super().build(tag, payload)


class StoredFile(io.RawIOBase):
    """Streams a file from the store, so that what was sealed never lies on a disk in clear."""

    def __init__(self, backend: Backend, sealer: Sealer | None, entry: Entry) -> None:
        self._where = backend, sealer, entry
        self.seek(0)

    def blocks(self) -> Iterator[bytes]:
        return read_file(*self._where)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        """Only to its start."""
        self._blocks = self.blocks()
        self._rest, self._at = memoryview(b""), 0
        return 0

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self._at += size
        return size
