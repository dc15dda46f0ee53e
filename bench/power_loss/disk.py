"""A disk that keeps only what it was told to flush, and anything it likes of the rest.

A file's sectors, its size and each name in a directory change independently. So writes are dropped,
reordered and torn, a rename can keep both names or lose both, and flushing a file does not save its
name. The one assumption is that a sector is written whole or not at all.
"""

import os
import random
from collections import defaultdict
from typing import NamedTuple

SECTOR, PAGE = 512, 4096
ROOT = 0
_SIZE = -1  # a file's other slots are numbered by sector; a directory's are its names


class Write(NamedTuple):
    node: int
    offset: int
    data: bytes


class Resize(NamedTuple):
    node: int
    size: int


class Name(NamedTuple):
    """A name now leads to `target`, or to nothing."""

    node: int
    name: str
    target: int | None
    is_directory: bool = False


class Flush(NamedTuple):
    node: int
    began: int  # it covers the events before this one, and none that overlapped it
    call: str
    path: str
    sectors: range | None = None  # O_DSYNC flushes only what it wrote


class Disk:
    def __init__(self):
        # For each slot, the value that is safely stored and then the later ones, with their times.
        self._versions = defaultdict(dict)
        self._directories = {ROOT}
        self._latest_change = -1

    def apply(self, time, event):
        if isinstance(event, Flush):
            self._flush(event)
            return
        self._latest_change = time
        if isinstance(event, Write):
            self._write(time, *event)
        elif isinstance(event, Resize):
            cut = (self._current(event.node, _SIZE) or 0) - event.size
            self._write(time, event.node, event.size, bytes(max(0, cut)))
            self._set(time, event.node, _SIZE, event.size)
        else:
            self._set(time, event.node, event.name, event.target)
            self._directories |= {event.target} if event.is_directory else set()

    def image(self, survives):
        """Each path, with None for a directory, or a file's node and content.

        `survives(time, slot)` says whether an unflushed change reached the disk.
        """

        def stored(node):
            for slot, ((_, safe), *later) in self._versions[node].items():
                kept = [value for time, value in later if survives(time, slot)]
                yield slot, kept[-1] if kept else safe

        def content(node):
            slots = dict(stored(node))
            size = slots.get(_SIZE) or 0
            return b"".join(slots.get(n) or bytes(SECTOR) for n in sectors_of(0, size))[:size]

        image, contents, pending = {}, {}, [("", ROOT)]
        for prefix, directory in pending:
            for name, node in stored(directory):
                if node in self._directories:
                    image[prefix + name] = None
                    pending.append((f"{prefix}{name}/", node))
                elif node is not None:
                    if node not in contents:
                        contents[node] = content(node)
                    image[prefix + name] = node, contents[node]
        return image

    def ways_to_fail(self, seed):
        """Choices of `survives`: the extremes, and then seeded mixtures."""
        source, latest = random.Random(seed), self._latest_change

        def by_chance(unit):
            odds, chosen = source.uniform(0.1, 0.9), {}
            return lambda *change: chosen.setdefault(unit(*change), source.random() < odds)

        def page_of(slot):
            return slot if isinstance(slot, str) else slot * SECTOR // PAGE

        return {
            "nothing unflushed": lambda time, slot: False,
            "everything": lambda time, slot: True,
            "only the last change": lambda time, slot: time == latest,
            "only names": lambda time, slot: isinstance(slot, str),
            "all but names": lambda time, slot: not isinstance(slot, str),
            "some changes": by_chance(lambda time, slot: time),
            "some pages": by_chance(lambda time, slot: (time, page_of(slot))),
            "some sectors": by_chance(lambda time, slot: (time, slot)),
        }

    def _write(self, time, node, offset, data):
        for number in sectors_of(offset, len(data)):
            start = number * SECTOR - offset
            part, at = data[max(0, start) : start + SECTOR], max(0, -start)
            old = self._current(node, number) or bytes(SECTOR)
            self._set(time, node, number, old[:at] + part + old[at + len(part) :])
        if data and offset + len(data) > (self._current(node, _SIZE) or 0):
            self._set(time, node, _SIZE, offset + len(data))

    def _flush(self, flush):
        for slot, versions in self._versions[flush.node].items():
            if flush.sectors is None or slot in flush.sectors:
                del versions[: sum(time < flush.began for time, _ in versions) - 1]

    def _current(self, node, slot):
        return self._versions[node].get(slot, [(-1, None)])[-1][1]

    def _set(self, time, node, slot, value):
        self._versions[node].setdefault(slot, [(-1, None)]).append((time, value))


def sectors_of(offset, size):
    return range(offset // SECTOR, -(-(offset + size) // SECTOR))


def contents_of(image):
    return {path: file and file[1] for path, file in image.items()}


def write_out(image, root):
    """Two names of one node become hard links."""
    written = {}
    for path, file in image.items():
        if file is None:
            (root / path).mkdir()
        elif file[0] in written:
            os.link(written[file[0]], root / path)
        else:
            written[file[0]] = root / path
            (root / path).write_bytes(file[1])
