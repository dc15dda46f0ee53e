"""A contract's paths inside a folder: the name of each directory and file is a key."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from .._errors import Corrupt, InvalidInput
from .._format.folders import DIRECTORY
from .._format.framing import parsing
from .._values.listing import Entry
from .patterns import Cursor, Rule, parse_rule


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


def stored_rules(cursor: Cursor) -> set[tuple[str, str, int]]:
    """Those that drop or encrypt, each with how many of its parts have matched."""
    hiding = ((rule, rest) for rule, rest in cursor.remaining() if rule.action != "allow")
    return {(rule.action, rule.text, len(rule.parts) - len(rest)) for rule, rest in hiding}


def cursor_of(rules: Iterable[Any]) -> Cursor:
    """The reverse of `stored_rules`."""
    with parsing("a stored folder"):
        return Cursor.partway((_rule(action, text), at) for action, text, at in rules)


def _rule(action: Any, text: str) -> Rule:
    if text == "[whole]":  # no pattern: it seals a value in a task's call
        return Rule(action, text, ())
    try:
        return parse_rule(action, text)
    except InvalidInput:
        raise Corrupt("a stored folder has a malformed rule") from None
