"""Checkpoint storage for Microsoft Agent Framework. Needs the extra `casstore[agent-framework]`."""

try:
    import agent_framework  # noqa: F401
except ImportError as error:
    raise ImportError(
        "casstore.agent_framework needs Microsoft Agent Framework:"
        " pip install 'casstore[agent-framework]'"
    ) from error

from ._storage import CasstoreCheckpointStorage

__all__ = ["CasstoreCheckpointStorage"]
