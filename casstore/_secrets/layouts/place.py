"""Where a stored field sits among a contract's paths."""

from collections.abc import Callable
from typing import NamedTuple

from ..._chain.notes import Note
from ..._values.tree import Path
from ..patterns import Cursor

LABEL = "__label__"


class Place(NamedTuple):
    cursor: Cursor
    path: Path  # as messages and audits show it


Layout = Callable[[Cursor, Note, str], Place]  # from the root, a record's note and a field's name


def label_place(root: Cursor) -> Place:
    """Like a run's name, a label needs no entry in the allowlist."""
    return Place(root.step(LABEL).permitted(), (LABEL,))
