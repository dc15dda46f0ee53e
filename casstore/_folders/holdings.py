"""Which files a run holds, so that a checkout knows what it may overwrite."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from .._errors import Corrupt, Error, MissingKey
from .._format import positions
from .._format.chunks import ID_BYTES
from .._format.folders import LINK, StoredFolder, marked_nodes, split_ids
from .._format.tags import Tag
from .._log.view import View
from .._values.listing import Entry, read_entries
from .._values.tree import Unseal
from .contents import fetched


def stored_folders(
    values: Iterable[bytes | bytearray], unseal: Unseal | None
) -> Iterator[StoredFolder]:
    pending = list(values)
    while pending:
        for tag, payload in marked_nodes(pending.pop()):
            if tag == Tag.FOLDER:
                yield StoredFolder.of(payload)
            elif unseal:
                pending.append(unseal(payload))


def unsaved(view: View, unseal: Unseal | None, entries: Iterable[Entry]) -> list[Entry]:
    """Those whose content the run cannot give back. Directories and empty files have none."""
    entries = [entry for entry in entries if entry.chunks or entry.kind == LINK]
    named = _named(view, {address for entry in entries for address in split_ids(entry.chunks)})
    held = [entry for entry in entries if named.issuperset(split_ids(entry.chunks))]
    # A link has no chunks, and known chunks in another order or number make another file.
    unlisted = _unlisted(view, unseal, [e for e in held if len(e.chunks) != ID_BYTES])
    saved = {e.name for e in _readable(view, [e for e in held if e.content not in unlisted])}
    return [entry for entry in entries if entry.name not in saved]


def _named(view: View, addresses: set[bytes]) -> set[bytes]:
    missing, stop = set(addresses), positions.END
    with suppress(Error):  # what cannot be read holds nothing
        while missing and stop and (segment := view.segment(stop)) and segment.position <= stop:
            missing.difference_update(segment.table)
            stop = segment.previous
    return addresses - missing


def _unlisted(view: View, unseal: Unseal | None, entries: list[Entry]) -> set[object]:
    """The contents that no folder in the run has."""
    missing: dict[object, Entry] = {entry.content: entry for entry in entries}
    seen = set[object]()
    with suppress(Error):
        for manifest in view.scan_back() if missing else ():
            fields = zip(manifest.names, manifest.fields.values(), strict=True)
            names = [name for name, field in fields if field.line not in seen]
            seen.update(field.line for field in manifest.fields.values())
            with suppress(MissingKey):
                for folder in stored_folders(view.load(manifest, names).values(), unseal):
                    if any(_may_hold(folder, entry) for entry in missing.values()):
                        for entry in read_entries(folder, unseal):
                            missing.pop(entry.content, None)
            if not missing:
                break
    return set(missing)


def _may_hold(folder: StoredFolder, entry: Entry) -> bool:
    """A search of its bytes is far quicker than reading its entries."""
    if entry.kind == LINK:
        return bool(entry.seal) or entry.extra in folder.listing
    return entry.chunks in folder.chunks


def _readable(view: View, entries: list[Entry]) -> list[Entry]:
    """Where a chunk is damaged, the file on the disk is the only sound copy."""
    try:
        for _ in fetched(view.backend, entries):
            pass
    except Corrupt:
        half = len(entries) // 2
        return _readable(view, entries[:half]) + _readable(view, entries[half:]) if half else []
    return entries
