"""What can be found of a damaged store, before any of it is checked."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from .._errors import Corrupt
from .._format.header import HEADER_KEY
from .._format.positions import END
from .._format.rows import Row
from ._mending import mended
from ._protocol import Backend

_PAGE_HEADS = 500


class RunRemains(NamedTuple):
    key: bytes  # empty if it is lost
    head: bytes  # it may be damaged, or empty
    rows: Sequence[Row] = ()  # in any order; `summaries` has their summaries
    summaries: Mapping[int, bytes] = {}
    possible_rows: Sequence[Row] = ()  # a later commit may have removed these
    is_newest: bool = True  # false if a later commit may have replaced the head
    is_alive: bool = True  # false if a later commit may have deleted the run
    number: int = 0  # tells apart those whose keys are lost


class Remains(Protocol):
    has_every_key: bool  # known once `runs` has ended

    def header(self) -> bytes: ...
    def runs(self) -> Iterator[RunRemains]: ...
    def chunk(self, address: bytes) -> bytes | None: ...


class BackendRemains:
    """Those of a backend that still answers, such as PostgreSQL."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.has_every_key = True

    def header(self) -> bytes:
        found = self._read(HEADER_KEY)
        return found.head if found else b""

    def runs(self) -> Iterator[RunRemains]:
        # Effects are read after the runs, so that they cover all that the runs' logs mention.
        for prefix in (b"r", b""):
            for key in self._keys(prefix):
                if (prefix or not key.startswith(b"r")) and (run := self._read(key)):
                    yield run
        try:
            self.has_every_key &= not self._backend.check()
        except Corrupt:
            self.has_every_key = False

    def chunk(self, address: bytes) -> bytes | None:
        with suppress(Corrupt):
            return self._backend.chunks([address]).get(address)
        return None

    def _keys(self, prefix: bytes) -> Iterator[bytes]:
        after = b""
        try:
            while page := self._backend.heads(prefix, after, _PAGE_HEADS):
                if page[-1][0] <= after:
                    raise Corrupt("the list of runs is out of order")
                yield from (key for key, _ in page)
                after = page[-1][0]
        except Corrupt:
            self.has_every_key = False

    def _read(self, key: bytes) -> RunRemains | None:
        for segments in (END, 0):
            with suppress(Corrupt):
                head, rows = self._backend.read(key, 0, segments)
                if head is None:
                    return None
                summaries = {row.position: row.summary for row in rows if row.summary is not None}
                return RunRemains(*(mended(key, head) or (key, head)), rows, summaries)
        return RunRemains(key, b"")
