"""A directory or a file of a folder in a record."""

import os
from itertools import islice
from typing import Any, NamedTuple

from .._errors import NotFound
from .._folders.contents import read_file
from .._format.folders import DIRECTORY, StoredFolder
from .._format.tags import Tag
from .._secrets.sealing import Sealer
from .._values.listing import Entry, read_entries
from .._values.tree import Tagged, leaves, path_text
from .context import integer, offset, viewer
from .subject import Subject

_PAGE_ENTRIES = 200
_MAX_FILE_BYTES = 100_000
_MAX_FOLDERS = 20


class _Listed(NamedTuple):
    number: int
    entry: Entry
    name: str  # within its directory


def files_page(subject: Subject) -> dict[str, Any]:
    """An entry is known by its number in the folder's listing, and the top directory as -1."""
    folders = _folders(subject)
    if not folders:
        return {"folders": []}
    chosen = min(offset("folder"), len(folders) - 1)
    folder = StoredFolder.of(folders[chosen][1])
    sealer = viewer().engine.guard.sealer if viewer().reveal else None
    entries, number = read_entries(folder, sealer.unseal if sealer else None), integer("entry", -1)
    if number >= len(entries):
        raise NotFound("the folder has no such entry")
    entry = entries[number] if number >= 0 else Entry(b"", DIRECTORY)
    named = [
        _Listed(n, e, os.fsdecode(os.path.basename(e.name)))
        for n, e in enumerate(entries)
        if e.name
    ]
    above = [each for each in named if (entry.name + b"/").startswith(each.entry.name + b"/")]
    page: dict[str, Any] = {
        "folders": [title for title, _ in folders],
        "chosen": chosen,
        "above": [(None, os.fsdecode(folder.path)), *((each.number, each.name) for each in above)],
        "file": entry,
        "sealed": len(entries) - len(named),
    }
    if entry.kind != DIRECTORY:
        return page | _content(entry, sealer)
    inside = [each for each in named if os.path.dirname(each.entry.name) == entry.name]
    inside.sort(key=lambda each: each.entry.kind != DIRECTORY)
    start = offset("start")
    shown = inside[start : start + _PAGE_ENTRIES]
    return page | {
        "inside": shown,
        "start": start,
        "total": len(inside),
        "page_size": _PAGE_ENTRIES,
    }


def _folders(subject: Subject) -> list[tuple[str, Any]]:
    fields = subject.record.fields
    found = (
        (path_text(path), leaf.payload)
        for field, tree in zip(fields, subject.record.trees(fields), strict=True)
        for path, leaf in leaves(tree, (field.title,))
        if type(leaf) is Tagged and leaf.tag == Tag.FOLDER
    )
    return list(islice(found, _MAX_FOLDERS))


def _content(entry: Entry, sealer: Sealer | None) -> dict[str, Any]:
    if not entry.is_file:
        return {"target": os.fsdecode(entry.extra)}
    data = b""
    for block in read_file(viewer().engine.backend, sealer, entry):
        if len(data := data + block) > _MAX_FILE_BYTES:
            break
    data = data[:_MAX_FILE_BYTES]
    text = None if b"\0" in data else data.decode(errors="backslashreplace")
    return {"text": text, "shown_bytes": len(data)}
