"""The rules for a LangGraph thread."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..._format import heads
from ..._log.notes import Note
from ..._secrets.enforcing import Enforcer
from ..._secrets.patterns import Cursor
from ..checkpoints import Checkpoints
from ..kind import Place
from . import paths
from .contract_filter import ContractFilter


class LangGraph(Checkpoints):
    name = heads.LANGGRAPH

    def place(self, root: Cursor, note: Note, name: str) -> Place:
        return paths.place(root, note, name)

    def encode(
        self, enforcer: Enforcer, root: Cursor, note: Note, values: Mapping[str, Any]
    ) -> Iterator[bytes | None]:
        return map(ContractFilter(enforcer, root, note).encode, values, values.values())

    def judged_values(self, root: Cursor, note: Note, name: str, tree: Any) -> list[Any]:
        return paths.judged_values(root, note, name, tree)

    def shown_name(self, note: Note, name: str) -> str:
        return paths.channel_of(note, name)
