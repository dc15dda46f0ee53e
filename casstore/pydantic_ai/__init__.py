"""A durable execution engine for Pydantic AI, which logs an agent's calls in a recording."""

from .._extras import needs_extra

try:
    import pydantic_ai.durable_exec  # noqa: F401
except ImportError as error:
    raise ImportError(needs_extra(__name__, "pydantic-ai")) from error

from ._durability import CasstoreDurability

__all__ = ["CasstoreDurability"]
