"""A contract's paths inside a folder: the name of each directory and file is a key."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from .._format.folders import DIRECTORY
from .._format.framing import parsing
from .._values.listing import Entry
from .patterns import Cursor, parse_rule


def below(cursor: Cursor, name: bytes) -> Cursor:
    """The dots in a name need no escape, so `**.pem` and `work.notes.txt` match as they read."""
    if cursor.idle:
        return cursor
    text = os.fsdecode(name)
    found, dotted = cursor.at(text), cursor
    for part in filter(None, text.split(".")) if "." in text else ():
        dotted = dotted.step(part)
    return found if dotted is cursor else found | dotted


def with_cursors(cursor: Cursor, entries: Iterable[Entry]) -> Iterator[tuple[Entry, Cursor]]:
    """Leaves out the entries whose names are sealed."""
    cursors = {b"": cursor}
    for entry in entries:
        parent, _, own = entry.name.rpartition(b"/")
        if own and parent in cursors:
            found = below(cursors[parent], own)
            if entry.kind == DIRECTORY:
                cursors[entry.name] = found
            yield entry, found


def stored_rules(cursor: Cursor) -> set[tuple[str, str, int]]:
    """Those that drop or encrypt, each with how many of its parts have matched."""
    hiding = ((rule, rest) for rule, rest in cursor.remaining() if rule.action != "allow")
    return {(rule.action, rule.text, len(rule.parts) - len(rest)) for rule, rest in hiding}


def cursor_of(rules: Iterable[Any]) -> Cursor:
    """The reverse of `stored_rules`."""
    with parsing("a stored folder"):
        return Cursor.partway((parse_rule(action, text), at) for action, text, at in rules)
