"""What the rule object of every kind of run says."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._format.heads import Head
from .._log.notes import Note
from .._log.segment import Item
from .._secrets.enforcing import Enforcer
from .._secrets.patterns import Cursor
from .._values.tree import Path

LABEL = "__label__"


class Place(NamedTuple):
    """Where a stored field sits among a contract's paths."""

    cursor: Cursor
    path: Path  # as messages and audits show it


class Kind(ABC):
    name: str
    has_aliases = False  # whether an outside id leads to its run through an alias
    fork_refusal: str | None = None  # why it cannot be forked
    features: frozenset[str] = frozenset()  # of the header, which each of its records needs

    @abstractmethod
    def place(self, root: Cursor, note: Note, name: str) -> Place: ...

    @abstractmethod
    def needed(self, items: Sequence[Item], kept_steps: Iterable[int]) -> set[int]:
        """The positions that gc must keep, if it keeps these steps."""

    def without_finished(self, steps: Sequence[Item], kept: set[int]) -> set[int]:
        """`kept` are the last steps of each lane. Leaves out the lanes that nothing goes on in."""
        return kept

    def encode(
        self, enforcer: Enforcer, root: Cursor, note: Note, values: Mapping[str, Any]
    ) -> Iterator[bytes | None]:
        """Each value under the contract, or None if that drops it."""
        for name, value in values.items():
            yield enforcer.encode(value, *self.place(root, note, name))

    def judged_values(self, root: Cursor, note: Note, name: str, tree: Any) -> list[Any]:
        """The parts of a stored field that its place's rules are for."""
        return [tree]

    def shown_name(self, note: Note, name: str) -> str:
        """What its user calls a field."""
        return name

    def supersedes(self, head: Head, other: Head) -> bool:
        """Whether a copy of this run takes the place of the target's `other`, history and all."""
        return False


def label_place(root: Cursor) -> Place:
    """Like a run's name, a label needs no entry in the allowlist."""
    return Place(root.step(LABEL).permitted(), (LABEL,))
