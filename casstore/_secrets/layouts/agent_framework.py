"""Paths in an Agent Framework workflow."""

from ..._chain.notes import Note
from ..patterns import Cursor
from .place import Place


def place(root: Cursor, note: Note, name: str) -> Place:
    return Place(root.step(name), (name,))
