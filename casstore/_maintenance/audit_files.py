"""Searches the files of stored folders for canaries, for an audit."""

from collections.abc import Sequence

from .._folders.contents import read_file
from .._values.listing import Entry
from ..backends import Backend


class FileSearch:
    def __init__(self, backend: Backend, canaries: Sequence[bytes]) -> None:
        self._backend = backend
        self._canaries = canaries
        self._found: dict[bytes, set[int]] = {}  # by a file's chunks

    def canaries_in(self, entry: Entry) -> set[int]:
        """Their numbers, from 1. A sealed file is searched as it is stored."""
        if self._canaries and entry.chunks not in self._found:
            found, tail, overlap = set[int](), b"", max(map(len, self._canaries))
            for block in read_file(self._backend, None, entry):
                text = tail + block
                found.update(n for n, canary in enumerate(self._canaries, 1) if canary in text)
                tail = text[-overlap:]
            self._found[entry.chunks] = found
        return self._found.get(entry.chunks, set())
