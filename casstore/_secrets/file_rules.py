"""A contract's paths inside a folder: the name of each directory and file is a key."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from .._errors import Corrupt, InvalidInput
from .._format.folders import DIRECTORY
from .._format.framing import parsing
from .._values.listing import Entry
from .patterns import ANY_KEY, Cursor, Glob, Part, Rule, parse_rule


def below(cursor: Cursor, name: bytes) -> Cursor:
    """The dots in a name need no escape, so `**.pem` and `work.notes.txt` match as they read."""
    if cursor.idle:
        return cursor
    text = os.fsdecode(name)
    found, parts = cursor.at(text), list(filter(None, text.split(".")))
    return found | cursor.through(parts) if parts and parts != [text] else found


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


def stored_rules(cursor: Cursor) -> set[tuple[Any, ...]]:
    """Those that drop or encrypt: the action, the pattern, and the parts that are yet to match.

    A kind of run may have widened a rule, so those parts need not be the end of its pattern.
    """
    hiding = ((rule, rest) for rule, rest in cursor.remaining() if rule.action != "allow")
    return {(r.action, r.text, *(_stored(part, r.text) for part in rest)) for r, rest in hiding}


def listed_rules(cursor: Cursor) -> list[list[Any]]:
    return sorted(map(list, stored_rules(cursor)), key=repr)


def cursor_of(rules: Iterable[Any]) -> Cursor:
    """The reverse of `stored_rules`. It allows nothing."""
    with parsing("a stored folder"):
        found = (Rule(a, text, tuple(_part(p, text) for p in rest)) for a, text, *rest in rules)
        return Cursor.root(found, allow_all=False)


def _stored(part: Part, pattern: str) -> str | int | None:
    """A wildcard is stored by its number, so that no stored bytes are compiled as they are."""
    return _wildcards(pattern).index(part) if isinstance(part, Glob) else part


def _part(stored: str | int | None, pattern: str) -> Part:
    return _wildcards(pattern)[stored] if isinstance(stored, int) else stored


def _wildcards(pattern: str) -> list[Glob]:
    try:
        return [ANY_KEY, *(p for p in parse_rule("drop", pattern).parts if isinstance(p, Glob))]
    except InvalidInput:
        raise Corrupt("a stored folder has a malformed rule") from None
