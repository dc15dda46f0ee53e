"""Checks on a data file that must pass before LMDB maps it, since LMDB trusts what it maps."""

import os
import shlex
import struct
from pathlib import Path

import lmdb.verify

from ..._errors import Corrupt
from .raw_pages import META, NO_PAGE, Meta

# The layout of LMDB 0.9 on 64-bit machines.
_PAGE_HEADER = struct.Struct("=10xHH2x")
_NODE = struct.Struct("=IH2xQQ")
_BRANCH_PAGE = _OVERFLOW_NODE = 1
_TREE_FLAGS, _INTEGER_KEYS = 0x7F, 0x08


def check_before_mapping(path: Path) -> None:
    what = f"data file {str(path)!r}"
    store = shlex.quote(str(path.parent))
    advice = f"restore a backup, or run `casstore copy --salvage {store} NEW_STORE`"
    with path.open("rb") as file:
        fd = file.fileno()
        size = os.fstat(fd).st_size
        if not size:
            raise Corrupt(f"{what} is empty; {advice}")
        try:
            older, newer = sorted(_metas(fd), key=lambda meta: meta.transaction)
            # LMDB can leave free pages at the end unwritten, so a short file may yet be whole.
            if size < (newer.last_page + 1) * newer.page_size and structural_problems(path):
                raise Corrupt(f"{what} is truncated or damaged; {advice}")
            last_commit, free_pages = _free_list(fd, newer)
            # One flipped bit in a commit's number would make LMDB serve the commit before it.
            if last_commit not in (0, newer.transaction) or _free_list(fd, older)[0] > last_commit:
                raise Corrupt(f"{what} is damaged: its last two commits are out of order")
            # If the last page's number were too low, the next commit would overwrite live pages.
            if newer.free_pages != free_pages and structural_problems(path):
                raise Corrupt(f"{what} is damaged: its pages do not add up")
        except (struct.error, ValueError, OverflowError):
            raise Corrupt(f"{what} is truncated, damaged or not an LMDB file") from None


def structural_problems(path: Path) -> list[str]:
    try:
        return list(lmdb.verify.verify(str(path), subdir=False))  # type: ignore[no-untyped-call]
    except lmdb.verify.VerifyError as error:
        return [str(error)]


def _metas(fd: int) -> tuple[Meta, Meta]:
    first = _read_meta(fd, 0)
    second = _read_meta(fd, first.page_size)
    for meta in (first, second):
        # LMDB aborts the process on flags that do not suit its free list.
        found = meta.has_magic, meta.page_size, meta.free_flags & _TREE_FLAGS, meta.flags
        if found != (True, first.page_size, _INTEGER_KEYS, 0) or not meta.page_size:
            raise ValueError("bad meta page")
    return first, second


def _read_meta(fd: int, at: int) -> Meta:
    return Meta._make(META.unpack(os.pread(fd, META.size, at)))


def _free_list(fd: int, meta: Meta) -> tuple[int, int]:
    """The last commit that freed pages, a second witness to its number, and the free pages."""
    last_commit = free_pages = 0
    pending = [] if meta.free_root == NO_PAGE else [meta.free_root]
    seen = set()
    while pending:
        number = pending.pop()
        if number in seen or number > meta.last_page:
            raise ValueError("bad free list")
        seen.add(number)
        page = os.pread(fd, meta.page_size, number * meta.page_size) + bytes(_NODE.size)
        flags, pointers_end = _PAGE_HEADER.unpack_from(page)
        for (node,) in struct.iter_unpack("=H", page[_PAGE_HEADER.size : pointers_end]):
            child, node_flags, commit, count = _NODE.unpack_from(page, node)
            if flags & _BRANCH_PAGE:
                pending.append(child | node_flags << 32)
                continue
            if node_flags & _OVERFLOW_NODE:  # then `count` is the page that the list is on
                at = count * meta.page_size + _PAGE_HEADER.size
                (count,) = struct.unpack("=Q", os.pread(fd, 8, at))
            last_commit, free_pages = max(last_commit, commit), free_pages + count
    return last_commit, free_pages
