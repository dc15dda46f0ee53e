"""Spells the command that installs an extra's packages."""

import shlex
import sys

# No package named casstore is published, so a hint names what the extra requires.
_REQUIREMENTS = {
    "agent-framework": ["agent-framework-core>=1.26"],
    "http": ["httpx2>=2.18"],
    "langchain": ["langchain>=1.7", "langgraph-checkpoint>=4.4.2"],
    "langgraph": ["langgraph-checkpoint>=4.4.2"],
    "openai-agents": ["openai-agents>=0.30,<0.31"],
    "postgres": ["psycopg[binary]>=3.2.1"],
    "pydantic-ai": ["pydantic-ai-slim>=2.84,<3"],
    "ui": ["flask>=3.1"],
}


def needs_extra(subject: str, extra: str) -> str:
    """The command names this interpreter, since the shell's `pip` may belong to another."""
    command = shlex.join([sys.executable, "-m", "pip", "install", *_REQUIREMENTS[extra]])
    return f"{subject} needs the extra {extra!r}; install it with: {command}"
