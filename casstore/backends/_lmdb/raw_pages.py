"""Reads the pages of a data file without LMDB, and trusts no number in them.

The layout is that of LMDB 0.9 on 64-bit machines.
"""

import errno
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

META_PAGES = 2
NO_PAGE = (1 << 64) - 1

META = struct.Struct("=16xI20xIH2x3Q8xQ4xH2x3Q8xQQQ")
_HEADER = struct.Struct("=Q2xHHH")
_NODE = struct.Struct("=IHH")
_MAGIC = 0xBEEFC0DE
_BRANCH, _LEAF = 1, 2
_ON_OWN_PAGES = 1
_PAGE_SIZES = [4096 << shift for shift in range(5)]
_MAX_KEY_BYTES = 511
_MAX_VALUE_BYTES = 64 << 20


class Meta(NamedTuple):
    magic: int
    page_size: int
    free_flags: int
    free_branches: int
    free_leaves: int
    free_overflows: int
    free_root: int
    flags: int
    branches: int
    leaves: int
    overflows: int
    root: int
    last_page: int
    transaction: int

    @classmethod
    def parse(cls, page: bytes) -> "Meta":
        return cls._make(META.unpack_from(page.ljust(META.size, b"\0")))

    @property
    def has_magic(self) -> bool:
        return self.magic == _MAGIC

    @property
    def free_pages(self) -> int:
        """Those that no tree uses."""
        in_free_list = self.free_branches + self.free_leaves + self.free_overflows
        in_tree = self.branches + self.leaves + self.overflows
        return self.last_page + 1 - META_PAGES - in_free_list - in_tree


class Node(NamedTuple):
    """A key, and where its value is in the file. In a branch, `at` is the child's page."""

    key: bytes
    at: int
    size: int


class Page(NamedTuple):
    is_leaf: bool
    nodes: list[Node]
    is_whole: bool  # its nodes fill it without a gap, so none is missing


class PageFile:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        second = (size for size in _PAGE_SIZES if self._meta_at(size).has_magic)
        stated = self._meta_at(0).page_size
        self.page_size = next(second, stated if stated in _PAGE_SIZES else _PAGE_SIZES[0])
        self._size = os.fstat(fd).st_size
        self.pages = -(-self._size // self.page_size)

    def metas(self) -> list[Meta]:
        return [self._meta_at(0), self._meta_at(self.page_size)]

    def value(self, node: Node) -> bytes:
        """As much of it as the file has."""
        size = min(node.size, _MAX_VALUE_BYTES, self._size - node.at)
        return self._read(node.at, size) if size > 0 else b""

    def pages_of(self, node: Node) -> range:
        end = min(node.at + node.size, self._size)
        return range(node.at // self.page_size, -(-end // self.page_size))

    def leaves(self) -> Iterator[tuple[int, Page]]:
        """Every page that looks like a leaf, in use or not."""
        for number in range(META_PAGES, self.pages):
            header = self._read(number * self.page_size, _HEADER.size).ljust(_HEADER.size, b"\0")
            is_leaf = _HEADER.unpack(header)[:2] == (number, _LEAF)
            if is_leaf and (page := self.page(number)) and page.is_leaf and page.nodes:
                yield number, page

    def page(self, number: int) -> Page | None:
        """None if it is neither a leaf nor a branch."""
        if not META_PAGES <= number < self.pages:
            return None
        start = number * self.page_size
        data = self._read(start, self.page_size).ljust(self.page_size, b"\0")
        stated, flags, lower, upper = _HEADER.unpack_from(data)
        count = max(0, min(lower, len(data)) - _HEADER.size) // 2
        pointers = list(struct.unpack_from(f"={count}H", data, _HEADER.size))
        for is_leaf in (flags != _BRANCH, flags == _BRANCH):
            # The pointers and the start of the nodes are two witnesses to where the nodes are.
            pointed = _back_to_back(data, min(pointers, default=0), is_leaf)
            if pointed != sorted(pointers):
                pointed = []
            walked = [] if pointed[:1] == [upper] else _back_to_back(data, upper, is_leaf)
            if places := pointers if len(pointed) > len(walked) else walked:
                nodes = [self._node(data, start, at, is_leaf) for at in places]
                nodes = nodes if places is pointers else sorted(nodes)
                return Page(is_leaf, nodes, start + len(data) <= self._size)
        if stated != number or flags not in (_BRANCH, _LEAF):
            return None
        places = [at for at in pointers if at >= upper and _node_bytes(data, at, flags == _LEAF)]
        nodes = [self._node(data, start, at, flags == _LEAF) for at in places]
        return Page(flags == _LEAF, nodes, is_whole=False)

    def _node(self, data: bytes, start: int, at: int, is_leaf: bool) -> Node:
        size, flags, key_bytes = _NODE.unpack_from(data, at)
        end = at + _NODE.size + key_bytes
        key = data[at + _NODE.size : end]
        if not is_leaf:
            return Node(key, size | flags << 32, 0)
        if flags & _ON_OWN_PAGES:
            (page,) = struct.unpack("=Q", data[end : end + 8].ljust(8, b"\0"))
            return Node(key, page * self.page_size + _HEADER.size, size)
        return Node(key, start + end, min(size, max(0, len(data) - end)))

    def _meta_at(self, at: int) -> Meta:
        return Meta.parse(self._read(at, META.size))

    def _read(self, at: int, size: int) -> bytes:
        try:
            return os.pread(self._fd, size, at)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return b""  # a bad sector is damage like any other


def _node_bytes(data: bytes, at: int, is_leaf: bool) -> int:
    """0 if no node can start here."""
    if not _HEADER.size <= at <= len(data) - _NODE.size:
        return 0
    size, flags, key_bytes = _NODE.unpack_from(data, at)
    if key_bytes > _MAX_KEY_BYTES or not (key_bytes if is_leaf else size):
        return 0
    value_bytes = 0 if not is_leaf else 8 if flags & _ON_OWN_PAGES else size
    return int(_NODE.size + (key_bytes + value_bytes + 1) // 2 * 2)


def _back_to_back(data: bytes, at: int, is_leaf: bool) -> list[int]:
    """The places of the nodes from `at` on, if they end exactly where the page does."""
    places = []
    while size := _node_bytes(data, at, is_leaf):
        places.append(at)
        at += size
    return places if at == len(data) else []
