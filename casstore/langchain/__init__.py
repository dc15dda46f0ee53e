"""Middleware that keeps a LangChain agent from repeating a finished call."""

from .._extras import needs_extra

try:
    import langchain.agents  # noqa: F401
except ImportError as error:
    raise ImportError(needs_extra(__name__, "langchain")) from error

from ._middleware import CasstoreMiddleware

__all__ = ["CasstoreMiddleware"]
