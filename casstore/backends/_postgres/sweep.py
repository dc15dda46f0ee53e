"""Erases chunks beside writers: marks without a lock, then erases in short, locked batches.

Each batch spares what was committed since the mark, and moves the mark up to its own moment.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ..._format.chunks import ID_BYTES
from .patience import Patience
from .pool import Pool
from .statements import blobs

_PAGE_ITEMS = 1000
_TIGHTEN_CHUNKS = 32
_ERASE_CHUNKS, _ERASE_RUNS = 128, 32  # a writer waits for one such batch at most
# New commits queue behind a sweep that is waiting for an old one, so it waits in short spells.
_FIRST_WAIT_MS, _LONGEST_WAIT_MS = 25, 800


def split_ids(joined: bytes) -> tuple[bytes, ...]:
    return tuple(joined[at : at + ID_BYTES] for at in range(0, len(joined), ID_BYTES))


class Sweep:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._query = pool.query
        self._live: set[bytes] = set()
        self._marked = 0  # the chunks of rows up to this serial are in `_live`

    def run(self, tighten: Callable[[bytes, bytes], bytes]) -> int:
        self._erase([])
        # Tightening checks the chunks, so damage stops the sweep before anything is erased.
        for ids in _groups(sorted(self._live), _TIGHTEN_CHUNKS):
            self._tighten(ids, tighten)
        unnamed = [address for address in self._listing("chunk_ids") if address not in self._live]
        spare = list(self._listing("keys_with_spare_slots"))
        self._erase([])  # leaves the first batch little to catch up with under its lock
        erased = sum(map(self._erase, _groups(unnamed, _ERASE_CHUNKS)))
        for keys in _groups(spare, _ERASE_RUNS):
            self._erase([], keys)
        self._query("clear_stale")
        self._query("vacuum")
        return erased

    def _listing(self, query: str) -> Iterator[bytes]:
        after = b""
        while page := self._query(query, after, _PAGE_ITEMS):
            yield from (name for (name,) in page)
            after = page[-1][0]

    def _tighten(self, ids: list[bytes], tighten: Callable[[bytes, bytes], bytes]) -> None:
        changed = {
            address: tight
            for address, data in self._query("chunks", blobs(ids))
            if (tight := tighten(address, data)) != data
        }
        if changed:
            self._query("tighten", blobs(changed), blobs(changed.values()))

    def _erase(self, ids: list[bytes], keys: Sequence[bytes] = ()) -> int:
        unnamed = blobs(address for address in ids if address not in self._live)
        wait_ms = _FIRST_WAIT_MS
        patience = Patience(
            self._pool.address.timeout_seconds, partial(self._pool.diagnose, "erase")
        )
        while True:
            [(newest, erased)] = self._query("erase", blobs(keys), unnamed, self._marked, wait_ms)
            if newest is not None:
                self._mark(newest)
                return int(erased)
            patience.tick()
            time.sleep(wait_ms / 1000)
            wait_ms = min(2 * wait_ms, _LONGEST_WAIT_MS)

    def _mark(self, newest: int) -> None:
        while self._marked < newest:
            page = self._query("named_chunks", self._marked, newest, _PAGE_ITEMS)
            for _, joined in page:
                self._live.update(split_ids(joined))
            self._marked = page[-1][0] if page else newest


def _groups(ids: list[bytes], size: int) -> Iterator[list[bytes]]:
    return (ids[at : at + size] for at in range(0, len(ids), size))
