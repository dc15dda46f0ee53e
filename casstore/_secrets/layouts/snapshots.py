"""Paths in plain snapshots, and in the recorder's log."""

from ..._chain.notes import Note
from ..patterns import Cursor
from .place import Place

_NO_RULES = Cursor.root([], allow_all=True)


def place(root: Cursor, note: Note, name: str) -> Place:
    if "call" not in note:
        return Place(root.step(name), (name,))
    # A method answers both to `search` and to `Agent.search`.
    *owners, function = note["call"].split(".")
    if name == "key":  # a digest, which a rule such as `**.key` is not about
        return Place(_NO_RULES, (function, name))
    cursor = root.at(function, name)
    if owners:
        cursor |= root.at(*owners, function, name)
    return Place(cursor.permitted() if name == "id" else cursor, (function, name))
