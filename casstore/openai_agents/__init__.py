"""Records the agents of the OpenAI Agents SDK, and keeps their sessions in a casstore."""

from .._extras import needs_extra

try:
    import agents  # noqa: F401
except ImportError as error:
    raise ImportError(needs_extra(__name__, "openai-agents")) from error

from ._runner import recorded
from ._session import CasstoreSession

__all__ = ["CasstoreSession", "recorded"]
