"""The default backend: one LMDB file in a directory."""

from .backend import LmdbBackend

__all__ = ["LmdbBackend"]
