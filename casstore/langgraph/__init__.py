"""A LangGraph checkpointer and store, which keep threads and long-term memories in a casstore."""

try:
    import langgraph.checkpoint.base  # noqa: F401
except ImportError as error:
    raise ImportError(
        "casstore.langgraph needs LangGraph: pip install 'casstore[langgraph]'"
    ) from error

from ._memory.store import CasstoreStore
from ._saver import CasstoreSaver

__all__ = ["CasstoreSaver", "CasstoreStore"]
