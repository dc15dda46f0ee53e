"""Tells the leaves of a damaged file's last commit from those that earlier commits left behind.

There are two witnesses: the tree reaches the live pages, and the free list names the others. Either
makes up for the other. Where both fail, a leaf is only possibly live.
"""

import struct
import sys
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, pairwise, product
from typing import NamedTuple, cast

from ..._errors import Error
from .mapping import Transaction
from .raw_pages import NO_PAGE, Meta, Node, Page, PageFile
from .tables import STAMP, Stamp, read_stamp

Leaves = dict[int, Page]


class Sorted(NamedTuple):
    live: list[Page]  # in order of key
    possible: Leaves
    stale: list[Page]
    free_pages: int  # at most this many pages are stale
    is_whole: bool  # the tree reaches every leaf, and none lacks a node


class _Walk(NamedTuple):
    leaves: Leaves
    pages: set[int]
    is_whole: bool


def sort_leaves(file: PageFile) -> Sorted:
    found = dict(file.leaves())
    free_lists = {n: found.pop(n) for n, page in list(found.items()) if _is_free_list(page)}
    stamps = {n: stamp.transaction for n, page in found.items() if (stamp := stamp_in(file, page))}
    (before, _), (transaction, meta) = _commits(file, found)
    told = [*stamps.values(), *map(_last_freeing, free_lists.values())]
    # A gc of 0.1.0 leaves the stamp of the file that it replaced, which is far ahead.
    written = max([0, *(n for n in told if transaction < 0 or n <= transaction + 1)])
    if transaction >= written or 0 <= before == transaction - 1:
        tree = _walk(file, meta.root, found)
        free = _free_pages(file, meta.free_root, meta.free_pages)
        is_whole = tree.is_whole and len(tree.leaves) == meta.leaves
        unreached = {n: p for n, p in found.items() if n <= meta.last_page and n not in tree.leaves}
        free_pages = meta.free_pages if meta.free_pages >= 0 else file.pages
    else:  # the last commit's meta page is lost
        transaction, tree, is_whole = written, _Walk({}, set(), False), False
        roots = [n for n, page in free_lists.items() if _last_freeing(page) == written]
        free = _free_pages(file, roots[0], None) if len(roots) == 1 else None
        unreached, free_pages = found, file.pages
    reached = {n: page for n, page in tree.leaves.items() if not _is_free_list(page)}
    is_whole &= all(stamps.get(n, transaction) == transaction for n in reached)
    live, possible = _judge(reached, unreached, free, is_whole)
    for number in stamps.keys() & (live.keys() | possible.keys()):
        page = live.pop(number, None) or possible.pop(number)
        (live if stamps[number] == transaction else possible)[number] = page
    possible = _clear_of(live, possible)
    stale = [page for n, page in found.items() if n not in live and n not in possible]
    in_order = sorted(live.values(), key=lambda page: page.nodes[len(page.nodes) // 2].key)
    is_whole &= not possible and all(page.is_whole for page in in_order)
    return Sorted(in_order, possible, stale, free_pages, is_whole)


def stamp_in(file: PageFile, page: Page) -> Stamp | None:
    if values := {node.key: file.value(node) for node in page.nodes if node.key == STAMP}:
        with suppress(Error):
            return read_stamp(cast(Transaction, values))
    return None


def _judge(
    reached: Leaves, unreached: Leaves, free: set[int] | None, is_whole: bool
) -> tuple[Leaves, Leaves]:
    """Those that are live, and those that may be."""
    if free is None:
        return reached, {} if is_whole else unreached
    disputed = {n: page for n, page in reached.items() if n in free}
    live = {n: page for n, page in reached.items() if n not in free}
    orphans = _clear_of(live, {n: page for n, page in unreached.items() if n not in free})
    if is_whole and not (disputed and orphans):
        return reached, {}
    # Either the tree points at a stale leaf, or the free list names a live one.
    if (is_whole and _clear_of(live, disputed) == disputed) or _overlap(orphans.values()):
        return live, disputed | orphans
    return live | orphans, {}


def _commits(file: PageFile, known: Leaves) -> list[tuple[int, Meta]]:
    """The two meta pages, older first, with their numbers. Those are always one apart."""
    metas = file.metas()
    told = [_commit_of(file, meta, known) for meta in metas]
    stated = [meta.transaction if n >= 0 else -1 for n, meta in zip(told, metas, strict=True)]
    pairs = product(*zip(told, stated, strict=True))
    numbers = next((pair for pair in pairs if abs(pair[0] - pair[1]) == 1), stated)
    return sorted(zip(numbers, metas, strict=True))


def _commit_of(file: PageFile, meta: Meta, known: Leaves) -> int:
    """Its number, which its stamp and its free list also tell. -1 if it is no meta page."""
    stamps = (stamp_in(file, page) for page in _walk(file, meta.root, known).leaves.values())
    told = [stamp.transaction for stamp in stamps if stamp]
    free_list = filter(_is_free_list, _walk(file, meta.free_root, {}).leaves.values())
    told += sorted(map(_last_freeing, free_list))[-1:]
    if meta.transaction in told or (meta.has_magic and len(set(told)) != 1):
        return meta.transaction
    return told[0] if told and meta.has_magic else -1


def _walk(file: PageFile, root: int, known: Leaves) -> _Walk:
    leaves, seen, is_whole = {}, set(), True
    pending = [] if root == NO_PAGE else [root]
    while pending:
        number = pending.pop()
        page = None if number in seen else known.get(number) or file.page(number)
        seen.add(number)
        if page is None or not page.nodes:
            is_whole = False
        elif page.is_leaf:
            leaves[number] = page
        else:
            is_whole &= page.is_whole
            pending += [node.at for node in page.nodes]
    return _Walk(leaves, seen, is_whole)


def _free_pages(file: PageFile, root: int, count: int | None) -> set[int] | None:
    """None unless the whole list is there."""
    walk, free = _walk(file, root, {}), set[int]()
    if not (walk.is_whole and all(p.is_whole and _is_free_list(p) for p in walk.leaves.values())):
        return None
    for node in (node for page in walk.leaves.values() for node in page.nodes):
        data = file.value(node)
        numbers = struct.unpack_from(f"={len(data) // 8}Q", data)
        if not numbers or numbers[0] >= len(numbers):
            return None
        free.update(numbers[1 : 1 + numbers[0]])
    return free if count in (None, len(free)) else None


def _is_free_list(page: Page) -> bool:
    """Its keys are the numbers of commits, and no key of ours ends in two zeros at this length."""
    return all(len(node.key) == 8 and _number(node) < 1 << 48 for node in page.nodes)


def _last_freeing(page: Page) -> int:
    return max(map(_number, page.nodes))


def _number(node: Node) -> int:
    return int.from_bytes(node.key, sys.byteorder)


def _spans(pages: Iterable[Page]) -> list[tuple[bytes, bytes]]:
    return sorted((page.nodes[0].key, page.nodes[-1].key) for page in pages)


def _overlap(pages: Iterable[Page]) -> bool:
    return any(first <= last for (_, last), (first, _) in pairwise(_spans(pages)))


def _clear_of(live: Leaves, others: Leaves) -> Leaves:
    """No two leaves of one commit share a range of keys, so those that do are stale."""
    spans = _spans(live.values())
    firsts, ends = [first for first, _ in spans], list(accumulate((e for _, e in spans), max))

    def is_clear(page: Page) -> bool:
        before = bisect_right(firsts, page.nodes[-1].key)
        return not before or ends[before - 1] < page.nodes[0].key

    return {number: page for number, page in others.items() if is_clear(page)}
