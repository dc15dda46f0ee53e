"""One rule object for each kind of run, so that gc, copy and audit import no framework."""

from .._errors import TooNew
from .agent_framework import AgentFramework
from .kind import Kind
from .langgraph import LangGraph
from .memories import Memory
from .snapshots import Snapshots

_KINDS = {kind.name: kind for kind in (Snapshots(), LangGraph(), AgentFramework(), Memory())}


def kind_named(name: str) -> Kind:
    if name not in _KINDS:
        raise TooNew(f"runs of the kind {name!r} need a newer casstore")
    return _KINDS[name]
