"""HTTP clients that record every request, for the OpenAI and Anthropic SDKs among others."""

try:
    import httpx2  # noqa: F401
except ImportError as error:
    raise ImportError("casstore.http needs httpx2: pip install httpx2") from error

from ._clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
