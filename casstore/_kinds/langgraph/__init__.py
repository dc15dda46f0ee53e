"""The rules for a LangGraph thread."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..._format import heads
from ..._format.tags import Tag
from ..._log.notes import Note
from ..._log.segment import Item
from ..._secrets.enforcing import Enforcer
from ..._secrets.patterns import Cursor
from ..checkpoints import Checkpoints
from ..kind import Place
from . import paths, subgraphs
from .contract_filter import ContractFilter


class LangGraph(Checkpoints):
    name = heads.LANGGRAPH

    def place(self, root: Cursor, note: Note, name: str) -> Place:
        return paths.place(root, note, name)

    def encode(
        self, enforcer: Enforcer, root: Cursor, note: Note, values: Mapping[str, Any]
    ) -> Iterator[bytes | None]:
        if "exact" in note:  # such fields are not searched, so they count as holding any tag
            enforcer.encoder.tags.update(Tag)
        return map(ContractFilter(enforcer, root, note).encode, values, values.values())

    def without_finished(self, steps: Sequence[Item], kept: set[int]) -> set[int]:
        return subgraphs.without_finished(steps, kept)

    def reflects(self, step: Note, call: Note) -> bool:
        if step["lane"] == call["lane"]:
            return bool(step.get("superstep", -1) >= call["superstep"])
        return bool(not step["lane"] and step["key"] > call["root"])  # its subgraph is over

    def judged_values(self, root: Cursor, note: Note, name: str, tree: Any) -> list[Any]:
        return paths.judged_values(root, note, name, tree)

    def shown_name(self, note: Note, name: str) -> str:
        return paths.channel_of(note, name)
