"""The remains of a directory store, read page by page. LMDB never sees the file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast
from zlib import crc32

from ..._errors import Corrupt, NotFound, StorageError
from ..._format.chunks import ID_BYTES
from ..._format.header import HEADER_KEY
from ..._format.heads import decode_head
from ..._interrupts import Watched, watched_exit
from ..._stalls import LOOK_SECONDS, Stall
from .._mending import mended
from .._remains import RunRemains
from . import packing
from .descriptors import Descriptor
from .directory import DATA_FILE
from .failures import translate
from .mapping import Transaction
from .raw_pages import Node, Page, PageFile
from .raw_rows import KEY_BYTES, RunNodes, nodes_by_run, run_number
from .raw_tree import sort_leaves, stamp_in
from .syscalls import SHARED
from .tables import _HEAD_AT, HEADS, ROWS, RUN_NUMBER_BYTES, SUMMARIES
from .waiting import wait_for_lock


class _Entry(NamedTuple):
    """A head as the tree holds it."""

    key: bytes  # empty if it is damaged
    number: int | None  # of its run's rows
    head: bytes  # empty if it is damaged


def read_directory(path: Path) -> AbstractContextManager["FileRemains"]:
    """Writers wait until the block ends."""
    return _Reading(path)


class _Reading(Watched):
    """Not a generator, which Ctrl-C can leave suspended with the lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._directory, self._file = Descriptor(), Descriptor()

    def __enter__(self) -> "FileRemains":
        self._watch(self._close)
        path, data_file = self._path, self._path / DATA_FILE
        try:
            self._directory.open(str(path), os.O_RDONLY | os.O_DIRECTORY)
            stall = Stall(f"the lock of store {str(path)!r}", path, data_file, data_file)
            wait_for_lock(self._directory, SHARED, LOOK_SECONDS, stall.check)
            return FileRemains(PageFile(self._file.open(str(data_file))))
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound(f"there is no store at {str(path)!r}") from None
        except OSError as error:
            raise translate(error, path) from error

    @watched_exit
    def __exit__(self, *exc_info: object) -> None:
        self._close()
        self._unwatch()

    def _close(self) -> None:
        self._file.close()
        self._directory.close()


class FileRemains:
    def __init__(self, file: PageFile) -> None:
        self._file = file
        self._leaves = leaves = sort_leaves(file)
        self._live = list(self._entries(leaves.live))
        stamp = next(filter(None, (stamp_in(file, page) for page in leaves.live)), None)
        count = len(self._live)
        is_counted = count == stamp.heads if stamp else leaves.is_whole
        self._are_newest = not stamp or count <= stamp.heads
        self.has_every_key = is_counted and all(entry.key for entry in self._live)
        self._chunks = _Chunks(file, [*leaves.stale, *leaves.possible.values()], leaves.live)

    def header(self) -> bytes:
        return next((entry.head for entry in self._live if entry.key == HEADER_KEY), b"")

    def chunk(self, address: bytes) -> bytes | None:
        return self._chunks.find(address)

    def runs(self) -> Iterator[RunRemains]:
        nodes, older = self._nodes(), self._older_entries()
        by_key = {entry.key: entry for _, entry in sorted(older.items())}
        for entry in (entry for entry in self._live if entry.key):
            number = entry.number
            if number is None and entry.key in by_key:
                number = by_key[entry.key].number
            own = RunNodes() if number is None else nodes.pop(number, RunNodes())
            earlier = older[number].head if number in older else b""
            run = self._run(entry.key, entry.head or earlier, own)
            yield run._replace(is_newest=bool(entry.head) and self._are_newest)
        named = {entry.key for entry in self._live}
        unread = {entry.number for entry in self._live if not entry.key}
        possible = {entry.number or 0 for entry in self._entries(self._leaves.possible.values())}
        for number in sorted(nodes.keys() | possible):
            own, entry = nodes.get(number, RunNodes()), older.get(number, _Entry(b"", None, b""))
            # No more than the free pages can be stale, so a run that fills more has a live one.
            is_alive = bool(own.live) or len(own.pages) > self._leaves.free_pages
            is_alive |= number in unread
            if entry.key and (entry.key in named or by_key[entry.key] != entry):
                if not is_alive:  # its name has since gone to another run
                    continue
                entry = _Entry(b"", None, b"")
            if is_alive or not (self.has_every_key or self._was_deleted(number)):
                run = self._run(entry.key, entry.head, own)
                yield run._replace(is_newest=False, is_alive=is_alive, number=number)

    def _run(self, key: bytes, head: bytes, own: RunNodes) -> RunRemains:
        file = self._file
        summaries = {position: file.value(node) for position, node in own.summaries.items()}
        return RunRemains(key, head, own.rows(file), summaries, list(own.possible_rows(file)))

    def _nodes(self) -> dict[int, RunNodes]:
        leaves = self._leaves
        live = [node for page in leaves.live for node in page.nodes if self._is_row(node)]
        possible = {n: list(filter(_has_row_key, p.nodes)) for n, p in leaves.possible.items()}
        runs = nodes_by_run(live, (node for nodes in possible.values() for node in nodes))
        for number, nodes in possible.items():
            for node in nodes:
                runs[run_number(node.key)].pages.update([number, *self._file.pages_of(node)])
        return dict(runs)

    def _is_row(self, node: Node) -> bool:
        return _has_row_key(node) or (len(node.key) == KEY_BYTES and not self._is_head(node))

    def _older_entries(self) -> dict[int, _Entry]:
        """The newest that each run number once had. They name runs, but prove none to be alive."""
        pages = [*self._leaves.possible.values(), *self._leaves.stale]
        entries = sorted({entry for entry in self._entries(pages) if entry.key}, key=_age)
        return {entry.number: entry for entry in entries if entry.number is not None}

    def _was_deleted(self, number: int) -> bool:
        return any(number < end and number not in listed for end, listed in self._earlier_lists)

    @cached_property
    def _earlier_lists(self) -> list[tuple[int, set[int | None]]]:
        """From each leaf that has every head of some commit: the next run's number, and theirs."""
        lists = []
        for page in (*self._leaves.possible.values(), *self._leaves.stale):
            if stamp := stamp_in(self._file, page):
                numbers = {entry.number for entry in self._entries([page])}
                if len(numbers - {None}) == stamp.heads:
                    lists.append((stamp.next_run, numbers))
        return lists

    def _is_head(self, node: Node) -> bool:
        key = node.key
        if key.startswith(HEADS) or _has_row_key(node) or packing.is_chunk_key(key):
            return key.startswith(HEADS)
        return self._file.value(node._replace(size=4)) == crc32(HEADS + key[1:]).to_bytes(4)

    def _entries(self, pages: Iterable[Page]) -> Iterator[_Entry]:
        for node in (node for page in pages for node in page.nodes if self._is_head(node)):
            key, value = node.key[1:], self._file.value(node)
            is_named = value[:4] == crc32(HEADS + key).to_bytes(4)
            key, head = mended(key, value[_HEAD_AT:]) or (key if is_named else b"", b"")
            place = mended(b"", value[4:_HEAD_AT])
            yield _Entry(key, place and int.from_bytes(place[1][4 : 4 + RUN_NUMBER_BYTES]), head)


def _has_row_key(node: Node) -> bool:
    return node.key[:1] in (ROWS, SUMMARIES) and len(node.key) in (KEY_BYTES, KEY_BYTES + 1)


def _age(entry: _Entry) -> tuple[int, int]:
    with suppress(Corrupt, StorageError):
        head = decode_head(entry.key, entry.head)
        return head.clock, head.updated
    return -1, -1


class _Chunks:
    """A chunk proves itself by its hash, and only those of kept records are asked for."""

    def __init__(self, file: PageFile, others: list[Page], live: list[Page]) -> None:
        self._file = file
        older = [node for page in others for node in page.nodes if packing.is_chunk_key(node.key)]
        # The last block of packed chunks only grows, so its longest version is the newest.
        self._nodes = {node.key: node for node in sorted(older, key=lambda node: node.size)}
        self._live = {n.key: n for page in live for n in page.nodes if len(n.key) == 1 + ID_BYTES}
        self._nodes |= {n.key: n for p in live for n in p.nodes if packing.is_chunk_key(n.key)}

    def get(self, key: bytes, default: bytes | None = None) -> bytes | None:
        """As a transaction's."""
        return self._file.value(self._nodes[key]) if key in self._nodes else default

    def find(self, address: bytes) -> bytes | None:
        keys = [table + address for table in (packing.POINTERS, packing.CHUNKS)]
        if self._nodes.keys().isdisjoint(keys):
            for key in keys:
                if node := next(filter(None, map(self._live.get, _with_a_bit_flipped(key))), None):
                    self._nodes[key] = node
        return packing.find(cast(Transaction, self), [address]).get(address)


def _with_a_bit_flipped(key: bytes) -> Iterator[bytes]:
    number = int.from_bytes(key)
    return ((number ^ 1 << bit).to_bytes(len(key)) for bit in range(8 * len(key)))
