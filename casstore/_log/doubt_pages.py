"""Keeps a head small, however many effects and questions its run has left open.

Once a head lists many, they move to a page: a head without rows among the family's effects. The
run's head then lists that page, and the changes since. A page lists the one before it in the same
way. Pages never change, so forks share them.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

from .._errors import Corrupt, NotFound
from .._format import heads
from .._format.header import DOUBT_PAGES
from .._format.heads import Head, decode_head, encode_head
from ..backends import Backend, Change

Doubts = tuple[bytes, ...]

_MAX_LISTED = 256
_PAGE, _SETTLED = b"+", b"-"  # follow the key of a page, and of a doubt that a page may still list


def has_pages(head: Head) -> bool:
    return _page_of(head.doubts) is not None


def changed(doubts: Doubts, opened: Collection[bytes], settled: Collection[bytes]) -> Doubts:
    listed = dict.fromkeys([*doubts, *opened])
    for key in opened:
        listed.pop(key + _SETTLED, None)
    for key in settled:
        listed.pop(key, None)
    if _page_of(doubts):  # a page may list it too, even if the head did
        listed |= dict.fromkeys(key + _SETTLED for key in settled)
    return tuple(listed)


def all_doubts(backend: Backend, head: Head) -> list[bytes]:
    """The keys of the effects and questions that a run has left open, oldest first."""
    found: dict[bytes, None] = {}
    for doubts in reversed(list(_newest_first(backend, head))):
        for entry in doubts:
            if _has_mark(entry, _SETTLED):
                found.pop(entry[:-1], None)
            elif not _has_mark(entry, _PAGE):
                found[entry] = None
    return list(found)


def lists_doubt(backend: Backend, head: Head, key: bytes) -> bool:
    for doubts in _newest_first(backend, head):
        if key in doubts or key + _SETTLED in doubts:
            return key in doubts
    return False


class DoubtSet:
    """A run's doubts as of one head. Its pages are read only if they are needed."""

    def __init__(self, backend: Backend, head: Head) -> None:
        self._backend, self._head = backend, head
        self._changes: dict[bytes, bool] = {}

    def __contains__(self, key: bytes) -> bool:
        return self._changes[key] if key in self._changes else key in self._stored  # noqa: SIM401

    def add(self, key: bytes) -> None:
        self._changes[key] = True

    def discard(self, key: bytes) -> None:
        self._changes[key] = False

    @cached_property
    def _stored(self) -> set[bytes]:
        return set(all_doubts(self._backend, self._head))


def spilled(backend: Backend, head: Head) -> tuple[Head, list[Change]]:
    """A head with a short list, and the page to commit with it if it needs a new one."""
    if len(head.doubts) <= _MAX_LISTED:
        return head, []
    doubts, settled = head.doubts, sum(_has_mark(entry, _SETTLED) for entry in head.doubts)
    # The balance is the entries in all pages, less three for each that is marked as settled.
    # It falls to 0 once half of the doubts are settled, so a rewrite costs each of them little.
    balance = len(doubts) - 3 * settled
    with suppress(Corrupt):  # a damaged page must not stop the run
        if previous := _page_of(doubts):
            balance += _read_page(backend, head, previous).logical_bytes
        if balance <= 0:
            doubts = tuple(all_doubts(backend, head))
            balance = len(doubts)
    if len(doubts) <= _MAX_LISTED:
        return head._replace(doubts=doubts), []
    key = heads.effect_key(head.family, os.urandom(heads.TOKEN_BYTES) + _PAGE)
    page = Head("open effects", family=head.family, doubts=doubts, features=(DOUBT_PAGES,))
    page = page._replace(logical_bytes=max(balance, 0))
    features = tuple(sorted({*head.features, DOUBT_PAGES}))
    change = Change(key, None, encode_head(key, page))
    return head._replace(doubts=(key,), features=features), [change]


def _newest_first(backend: Backend, head: Head) -> Iterator[Doubts]:
    doubts, seen = head.doubts, set()
    yield doubts
    while key := _page_of(doubts):
        if key in seen:
            raise _damaged(head)
        seen.add(key)
        doubts = _read_page(backend, head, key).doubts
        yield doubts


def _read_page(backend: Backend, head: Head, key: bytes) -> Head:
    with suppress(Corrupt):
        if page := _find_head(backend, key):
            return page
    run = _find_head(backend, heads.run_key(head.name))
    if run is None or run.family != head.family:
        raise NotFound(f"run {head.name!r} was deleted")
    raise _damaged(head)


def _find_head(backend: Backend, key: bytes) -> Head | None:
    stored, _ = backend.read(key, None, 0)
    return None if stored is None else decode_head(key, stored)


def _damaged(head: Head) -> Corrupt:
    return Corrupt(f"run {head.name!r} is damaged: part of its list of open effects is lost")


def _page_of(doubts: Doubts) -> bytes | None:
    return doubts[0] if doubts and _has_mark(doubts[0], _PAGE) else None


def _has_mark(entry: bytes, mark: bytes) -> bool:
    return entry[heads.EFFECT_KEY_BYTES :] == mark
