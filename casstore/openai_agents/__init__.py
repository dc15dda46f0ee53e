"""Records the agents of the OpenAI Agents SDK, and keeps their sessions in a casstore."""

try:
    import agents  # noqa: F401
except ImportError as error:
    raise ImportError(
        "casstore.openai_agents needs the OpenAI Agents SDK: pip install 'casstore[openai-agents]'"
    ) from error

from ._runner import recorded
from ._session import CasstoreSession

__all__ = ["CasstoreSession", "recorded"]
