"""The differences between two stored folders, file by file."""

import os
from collections.abc import Iterator
from typing import Any

from .._format.folders import DIRECTORY, EXECUTABLE, LINK, StoredFolder
from .._secrets.sealing import Sealer
from .._values.diff import ABSENT
from .._values.listing import Entry, read_entries
from .._values.plain import MASK
from .._values.tree import Path
from ..backends import Backend
from .contents import read_file

_MAX_TEXT_BYTES = 1 << 20


def file_differences(
    backend: Backend, sealer: Sealer | None, path: Path, payloads: tuple[Any, Any]
) -> Iterator[tuple[Path, Any, Any]]:
    """A side is a file's text, or else a dict that describes it. `sealer` reveals sealed files."""
    folders = list(map(StoredFolder.of, payloads))
    listed = [read_entries(folder, sealer.unseal if sealer else None) for folder in folders]
    if folders[0].path != folders[1].path:
        yield path, *({"path": os.fsdecode(folder.path)} for folder in folders)  # type: ignore[misc]
    olds, news = ({entry.name: entry for entry in entries if entry.name} for entries in listed)
    for name in sorted(olds.keys() | news.keys()):
        old, new, where = olds.get(name), news.get(name), (*path, os.fsdecode(name))
        if not (old and new) or old.content != new.content:
            before, after = (_shown(backend, sealer, entry) for entry in (old, new))
            if before != after or type(before) is not str:  # else only its key has changed
                yield where, before, after
        if old and new and old.is_file and new.is_file and old.kind != new.kind:
            yield where, *({"executable": e.kind == EXECUTABLE} for e in (old, new))  # type: ignore[misc]
    old_seals, new_seals = ([e.seal for e in entries if not e.name] for entries in listed)
    if old_seals != new_seals:
        yield (*path, MASK), MASK, MASK


def _shown(backend: Backend, sealer: Sealer | None, entry: Entry | None) -> Any:
    if entry is None:
        return ABSENT
    if entry.kind == DIRECTORY:
        return {"directory": True}
    if entry.kind == LINK:
        return {"link": os.fsdecode(entry.extra)}
    if entry.size <= _MAX_TEXT_BYTES:
        data = b"".join(read_file(backend, sealer, entry))
        if b"\0" not in data:
            return data.decode(errors="backslashreplace")
    return {"bytes": entry.size}
