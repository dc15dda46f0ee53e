"""What a checkout must change in its target."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from .._errors import AlreadyExists
from .._format.folders import DIRECTORY
from .._values.listing import Entry
from .ignoring import is_ignore_file
from .scanning import UNFINISHED, Scan


class Plan(NamedTuple):
    removed: list[Entry]  # as they are now, children first
    replaced: list[Entry]  # likewise: files and links that others are renamed over
    written: list[Entry]  # as they are to be, parents first
    leftovers: list[bytes]  # of a checkout that was killed
    removed_last: set[bytes]


def plan(
    scan: Scan,
    present: Mapping[bytes, Entry],
    wanted: Mapping[bytes, Entry],
    only: Collection[bytes] | None,
) -> Plan:
    """With `only`, other names stay as they are, but for the directories that those need."""
    skipped = [name for directory in scan.directories.values() for name in directory.skipped]
    leftovers = [name for name in skipped if UNFINISHED.fullmatch(os.path.basename(name))]
    kept = set(skipped).difference(leftovers)
    if only is not None:
        only = {*only, *_parents(name for name in only if name in wanted)}
        kept |= {name for name in present if name not in only}
    needed = _parents(kept)  # the directories that hold what must stay

    written = [
        entry
        for name, entry in wanted.items()
        if (only is None or name in only) and not _is_same(entry, present.get(name))
    ]
    for entry in written:
        if entry.name in kept or entry.name in needed:
            raise AlreadyExists(
                f"cannot write {os.fsdecode(scan.root + entry.name)!r}: what is there is or holds"
                " something that a checkout leaves alone, such as an ignored file; move it away"
            )
    changed = {entry.name: entry for entry in written}
    removed, replaced = list[Entry](), list[Entry]()
    for name, entry in present.items():
        if name in changed:
            is_swap = DIRECTORY not in (entry.kind, changed[name].kind)
            (replaced if is_swap else removed).append(entry)
        elif name not in wanted and name not in kept and name not in needed:
            removed.append(entry)
    # The target's .gitignore files change last, to spare the same files if this is run again.
    written.sort(key=_holds_patterns)
    gone = {entry.name for entry in removed}
    last = {e.name for e in removed if _holds_patterns(e) and os.path.dirname(e.name) not in gone}
    return Plan(removed[::-1], replaced, written, leftovers, last.difference(changed))


def _holds_patterns(entry: Entry) -> bool:
    return entry.is_file and is_ignore_file(entry.name)


def _is_same(wanted: Entry, present: Entry | None) -> bool:
    return present is not None and (wanted.kind, wanted.content) == (present.kind, present.content)


def _parents(names: Iterable[bytes]) -> set[bytes]:
    found: set[bytes] = set()
    for name in names:
        while (name := name.rpartition(b"/")[0]) and name not in found:
            found.add(name)
    return found
