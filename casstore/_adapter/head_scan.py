"""Lists runs by name, for a caller that may stop early or pass over many of them."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby

from .._errors import Corrupt, TooNew
from .._format import heads
from .._format.heads import Head
from ..backends import Backend

_FIRST_PAGE, _LARGEST_PAGE = 16, 512

_logger = logging.getLogger("casstore")


@contextmanager
def passing_over_damage() -> Iterator[None]:
    """For one run in a listing of many, which must neither fail for it nor keep quiet about it."""
    try:
        yield
    except (Corrupt, TooNew) as error:
        _logger.warning("a listing leaves out what it cannot read: %s", error)


class HeadScan:
    """The heads of the runs whose names start with `prefix`, in order of name."""

    def __init__(self, backend: Backend, prefix: str = "") -> None:
        self._backend = backend
        self._prefix = prefix
        self._after = b""
        self._page_size = _FIRST_PAGE

    def __iter__(self) -> Iterator[Head]:
        # A key holds only the start of a long name, so names with one start come in any order.
        for _, alike in groupby(self._stored(), lambda stored: heads.sorted_part(stored[0])):
            found = sorted(_readable(alike))
            yield from (head for head in found if head.name.startswith(self._prefix))

    def skip(self, prefix: str) -> None:
        """Read no more names that start with this. Some that were read already may still come."""
        self._after = max(self._after, heads.key_after(prefix))

    def _stored(self) -> Iterator[tuple[bytes, bytes]]:
        prefix = heads.run_prefix(self._prefix)
        while page := self._backend.heads(prefix, self._after, self._page_size):
            if page[0][0] <= self._after:
                raise Corrupt("the list of runs is out of order")
            for key, stored in page:
                if key > self._after:
                    self._after = key
                    yield key, stored
            if len(page) < self._page_size:
                return
            was_skipped = self._after > page[-1][0]
            self._page_size = _FIRST_PAGE if was_skipped else min(2 * len(page), _LARGEST_PAGE)


def _readable(stored: Iterable[tuple[bytes, bytes]]) -> Iterator[Head]:
    for key, data in stored:
        with passing_over_damage():
            yield heads.decode_head(key, data)
