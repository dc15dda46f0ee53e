"""The backend for many machines: one schema of a PostgreSQL database."""

from .backend import PostgresBackend

__all__ = ["PostgresBackend"]
