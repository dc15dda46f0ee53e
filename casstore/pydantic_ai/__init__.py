"""A durable execution engine for Pydantic AI, which logs an agent's calls in a recording."""

try:
    import pydantic_ai.durable_exec  # noqa: F401
except ImportError as error:
    raise ImportError(
        "casstore.pydantic_ai needs Pydantic AI: pip install 'casstore[pydantic-ai]'"
    ) from error

from ._durability import CasstoreDurability

__all__ = ["CasstoreDurability"]
