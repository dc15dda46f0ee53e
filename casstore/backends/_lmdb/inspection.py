"""Checks on a data file that must pass before LMDB maps it, since LMDB trusts what it maps."""

import os
import struct
from pathlib import Path
from typing import NamedTuple

import lmdb.verify

from ..._errors import Corrupt

# The layout of LMDB 0.9 on 64-bit machines.
_META = struct.Struct("=16xI20xI36xQ48xQQ")
_PAGE_HEADER = struct.Struct("=10xHH")
_NODE = struct.Struct("=IH2xQ")
_MAGIC = 0xBEEFC0DE
_BRANCH_PAGE = 1
_NO_PAGE = (1 << 64) - 1
_MAX_TREE_DEPTH = 32


class _Meta(NamedTuple):
    magic: int
    page_size: int
    free_root: int
    last_page: int
    transaction: int


def check_before_mapping(path: Path) -> None:
    what = f"data file {str(path)!r}"
    with path.open("rb") as file:
        fd = file.fileno()
        size = os.fstat(fd).st_size
        if not size:
            raise Corrupt(f"{what} is empty; restore it from a backup")
        try:
            older, newer = sorted(_metas(fd), key=lambda meta: meta.transaction)
            # LMDB can leave free pages at the end unwritten, so a short file may yet be whole.
            if size < (newer.last_page + 1) * newer.page_size and structural_problems(path):
                raise Corrupt(f"{what} is truncated or damaged; restore it from a backup")
            # One flipped bit in a commit's number would make LMDB serve the commit before it.
            if _last_commit(fd, older) > _last_commit(fd, newer):
                raise Corrupt(f"{what} is damaged: its last two commits are out of order")
        except (struct.error, ValueError, OverflowError):
            raise Corrupt(f"{what} is truncated, damaged or not an LMDB file") from None


def structural_problems(path: Path) -> list[str]:
    try:
        return list(lmdb.verify.verify(str(path), subdir=False))  # type: ignore[no-untyped-call]
    except lmdb.verify.VerifyError as error:
        return [str(error)]


def _metas(fd: int) -> tuple[_Meta, _Meta]:
    first = _Meta._make(_META.unpack(os.pread(fd, _META.size, 0)))
    second = _Meta._make(_META.unpack(os.pread(fd, _META.size, first.page_size)))
    if not (first.magic == second.magic == _MAGIC and first.page_size == second.page_size > 0):
        raise ValueError("bad meta page")
    return first, second


def _last_commit(fd: int, meta: _Meta) -> int:
    """A second witness to a commit's number: the last key in its list of freed pages."""
    page_number = meta.free_root
    if page_number == _NO_PAGE:
        return 0
    for _ in range(_MAX_TREE_DEPTH):
        if page_number > meta.last_page or page_number >> 40:
            break
        page = os.pread(fd, meta.page_size, page_number * meta.page_size)
        flags, pointers_end = _PAGE_HEADER.unpack_from(page)
        (last_node,) = struct.unpack_from("=H", page, pointers_end - 2)
        child_low, child_high, key = _NODE.unpack_from(page + bytes(8), last_node)
        if not flags & _BRANCH_PAGE:
            return int(key)
        page_number = child_low | child_high << 32
    raise ValueError("bad free list")
