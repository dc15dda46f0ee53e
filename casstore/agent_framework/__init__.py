"""Checkpoint storage for Microsoft Agent Framework."""

from .._extras import needs_extra

try:
    import agent_framework  # noqa: F401
except ImportError as error:
    raise ImportError(needs_extra(__name__, "agent-framework")) from error

from ._storage import CasstoreCheckpointStorage

__all__ = ["CasstoreCheckpointStorage"]
