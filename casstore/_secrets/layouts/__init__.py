"""The path at which a contract sees each field of each kind of run.

These live here, and not in the adapters, so that copy and audit need no framework.
"""

from ..._errors import StorageError
from ..._format import heads
from . import agent_framework, langgraph, snapshots
from .place import Layout, Place, label_place

__all__ = ["Layout", "Place", "label_place", "layout_of"]

_LAYOUTS: dict[str, Layout] = {
    heads.SNAPSHOTS: snapshots.place,
    heads.LANGGRAPH: langgraph.place,
    heads.AGENT_FRAMEWORK: agent_framework.place,
}


def layout_of(kind: str) -> Layout:
    if kind not in _LAYOUTS:
        raise StorageError(f"runs of the kind {kind!r} need a newer casstore")
    return _LAYOUTS[kind]
