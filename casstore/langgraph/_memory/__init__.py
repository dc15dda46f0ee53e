"""LangGraph's store for long-term memory."""
