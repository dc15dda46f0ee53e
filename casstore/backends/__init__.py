"""The protocol that a storage backend implements. See docs/internals/backends.md."""

from .._format.rows import Row
from ._protocol import Backend, Change, Conflict, Usage

__all__ = ["Backend", "Change", "Conflict", "Row", "Usage"]
