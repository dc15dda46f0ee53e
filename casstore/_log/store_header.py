"""Checks the store's header, and adds a feature to it in the commit that first needs one."""

from collections.abc import Collection
from contextlib import suppress

from .._errors import Corrupt
from .._format.header import HEADER_KEY, Access, check_header, encode_header, with_features
from ..backends import Backend, Change, Conflict


class StoreHeader:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._added: set[str] = set()

    def require(self, access: Access) -> bytes | None:
        """Returns the header. A store that has none yet gets one, unless this is to read."""
        backend = self._backend
        header, _ = backend.read(HEADER_KEY, None, 0)
        if header is not None:
            check_header(header, access)
            return header
        if backend.heads(b"", HEADER_KEY, 1) and not backend.heads(HEADER_KEY, b"", 1):
            raise Corrupt("the store has runs but no header")
        if access == "read":
            return None
        with suppress(Conflict):  # another process wrote it first
            backend.commit([Change(HEADER_KEY, None, encode_header())], {})
        return self.require(access)

    def add(self, feature: str) -> None:
        """In a commit of its own."""
        while feature not in self._added:
            with suppress(Conflict):
                if changes := self.changes_for([feature]):
                    self._backend.commit(changes, {})
                self._added.add(feature)

    def changes_for(self, features: Collection[str]) -> list[Change]:
        """Empty if the header lists them all."""
        header = self.require("write") if features else None
        changed = header and with_features(header, features)
        return [Change(HEADER_KEY, header, changed)] if changed != header else []
