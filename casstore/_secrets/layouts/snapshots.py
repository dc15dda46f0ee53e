"""Paths in plain snapshots, and in the recorder's log."""

from ..._chain.notes import Note
from ..patterns import Cursor
from .place import Place


def place(root: Cursor, note: Note, name: str) -> Place:
    if "call" not in note:
        return Place(root.step(name), (name,))
    # A method answers both to `search` and to `Agent.search`.
    *owners, function = note["call"].split(".")
    cursor = root.at(function, name)
    if owners:
        cursor |= root.at(*owners, function, name)
    return Place(cursor.permitted() if name == "id" else cursor, (function, name))
