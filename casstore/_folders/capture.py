"""Reads the files of a scanned folder that have changed since they were last read."""

import os
import stat
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from .._errors import ContractViolation, StorageError
from .._format.folders import DIRECTORY, EXECUTABLE, FILE, LINK, MARK, split_ids
from .._format.framing import utf8
from .._format.tags import Tag
from .._guard import Guard
from .._log.chunk_io import ChunkSink
from .._secrets.file_rules import cursor_of, listed_rules, stored_rules
from .._secrets.patterns import Cursor
from .._secrets.sealing import Sealer
from .._values.folder import Folder
from .._values.listing import Entry, join_entries, with_packed
from .._values.tree import Tagged
from ..backends import Backend
from .contents import ByteCounter, ContentWriter, Progress
from .scanning import Scan, reading, stamp

# What was a file at the scan may be a link or a pipe by now.
_READ_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)  # Windows has neither
_CHECKED_CHUNKS = 64


class Capture:
    """With no backend, nothing is stored. Else many new chunks are sent ahead of their record."""

    def __init__(
        self,
        scan: Scan,
        known: Mapping[bytes, Entry],
        backend: Backend | None,
        sealer: Sealer | None,
        progress: Progress | None = None,
    ) -> None:
        """The chunks of the `known` entries count as stored."""
        self.scan = scan
        self._backend = backend
        self._sealer = sealer
        self._sink = ChunkSink(backend) if backend else None
        found = [
            entry if (entry := known.get(name)) and entry.stamp == signature else None
            for name, signature in zip(scan.names, scan.signatures, strict=True)
        ]
        unread = [at for at, entry in enumerate(found) if entry is None]
        earlier = (entry.chunks for at in unread if (entry := known.get(scan.names[at])))
        total = sum(scan.statuses[at].st_size for at in unread)
        counter = ByteCounter(progress, total) if progress else None
        writer = ContentWriter(self._sink, sealer, set(split_ids(b"".join(earlier))), counter)
        for at in unread:
            found[at] = self._read(at, writer)
        self.entries = list(filter(None, found))

    def _read(self, at: int, writer: ContentWriter) -> Entry | None:
        """None if it has just gone."""
        name, status = self.scan.names[at], self.scan.statuses[at]
        path, looked_at = self.scan.root + name, time.time_ns()
        rule = next(iter(self.scan.cursors[at].encrypted_by), None)
        with reading(path), suppress(FileNotFoundError):
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb", opener=lambda p, f: os.open(p, f | _READ_FLAGS)) as file:
                    status = os.fstat(file.fileno())
                    kind = EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE
                    entry = writer.add(Entry(name, kind), file, rule)
            elif stat.S_ISLNK(status.st_mode):
                entry = writer.add(Entry(name, LINK, extra=os.readlink(path)), None, rule)
            else:
                entry = writer.add(Entry(name, DIRECTORY), None, rule)
            return with_packed(entry._replace(stamp=stamp(status, looked_at)))
        return None

    def send(self, sink: ChunkSink) -> None:
        """Adds the chunks that have not been sent ahead."""
        for address, stored in self._sink.pending.items() if self._sink is not None else ():
            sink.add_encoded(address, stored)

    def resend(self, sink: ChunkSink) -> None:
        """Reads again the files whose chunks gc has taken, as no record named them yet."""
        assert self._backend is not None
        ids = [a for entry in self.entries for a in split_ids(entry.chunks) if a not in sink]
        missing = set(ids)
        for at in range(0, len(ids), _CHECKED_CHUNKS):
            missing.difference_update(self._backend.chunks(ids[at : at + _CHECKED_CHUNKS]))
        writer = ContentWriter(sink, self._sealer, set(ids) - missing)
        places = {name: at for at, name in enumerate(self.scan.names)}
        for entry in (e for e in self.entries if not missing.isdisjoint(split_ids(e.chunks))):
            again = self._read(places[entry.name], writer)
            if again is None or again.chunks != entry.chunks:
                path = os.fsdecode(self.scan.root + entry.name)
                raise StorageError(f"{path!r} changed while it was being saved; save again")


def folder_node(folder: Folder, cursor: Cursor, entries: Sequence[Entry]) -> Tagged:
    rules = listed_rules(cursor)
    place = os.fsencode(folder), list(map(utf8, folder._ignore))
    return Tagged(Tag.FOLDER, [MARK, *place, rules, *join_entries(entries)])


def cursor_for(guard: Guard, folder: Folder, cursor: Cursor) -> Cursor:
    """Adds the rules of this contract that have reached the folder elsewhere."""
    texts = {*guard.contract.encrypt, *guard.contract.drop}
    cursor = _with_rules(cursor, frozenset(rule for rule in folder._rules if rule[1] in texts))
    folder._rules = folder._rules | stored_rules(cursor)
    return cursor


@lru_cache(maxsize=256)
def _with_rules(cursor: Cursor, rules: frozenset[Any]) -> Cursor:
    return cursor | cursor_of(rules) if rules else cursor


def check_allowed(cursor: Cursor, path: bytes, *, is_directory: bool) -> None:
    if not (cursor.encrypted_by or (cursor.may_allow if is_directory else cursor.allowed)):
        where = os.fsdecode(path)
        raise ContractViolation(f"the contract does not allow {where!r}; nothing was stored")
