"""Paths in a LangGraph thread."""

from ..._chain.notes import Note
from ..patterns import Cursor
from .place import Place


def place(root: Cursor, note: Note, name: str) -> Place:
    return Place(root.step(name), (name,))
