"""Checkpoint storage for Microsoft Agent Framework. Needs the extra `casstore[agent-framework]`."""

try:
    from ._storage import CasstoreCheckpointStorage
except ModuleNotFoundError as error:
    if error.name != "agent_framework":
        raise
    raise ModuleNotFoundError(
        "this needs Microsoft Agent Framework; install casstore[agent-framework]", name=error.name
    ) from None

__all__ = ["CasstoreCheckpointStorage"]
