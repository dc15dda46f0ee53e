"""Middleware that keeps a LangChain agent from repeating a finished call."""

try:
    import langchain.agents  # noqa: F401
except ImportError as error:
    raise ImportError(
        "casstore.langchain needs LangChain: pip install 'casstore[langchain]'"
    ) from error

from ._middleware import CasstoreMiddleware

__all__ = ["CasstoreMiddleware"]
