"""Puts the rows and summaries in a damaged file's leaves together, run by run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from ..._errors import Corrupt
from ..._format.rows import Row, decode_block
from .raw_pages import Node, PageFile
from .tables import ROWS, RUN_NUMBER_BYTES, SUMMARIES, _split_row

_PREFIX_BYTES = 1 + RUN_NUMBER_BYTES
KEY_BYTES = _PREFIX_BYTES + 8  # a further part of a row has one more


@dataclass
class RunNodes:
    live: list[list[Node]] = field(default_factory=list)  # each is a row's parts
    possible: list[Node] = field(default_factory=list)
    summaries: dict[int, Node] = field(default_factory=dict)
    pages: set[int] = field(default_factory=set)  # that hold nothing but its possible rows

    def rows(self, file: PageFile) -> list[Row]:
        firsts = (parts for parts in self.live if len(parts[0].key) == KEY_BYTES)
        return [_row(parts[0], b"".join(map(file.value, parts))) for parts in firsts]

    def possible_rows(self, file: PageFile) -> Iterator[Row]:
        """A key may have several versions here, so only a checksum tells where a row ends."""
        versions: dict[bytes, list[Node]] = defaultdict(list)
        for node in self.possible:
            versions[node.key].append(node)
        begun = {key[:KEY_BYTES] for key in versions}
        for node in (node for parts in self.live for node in parts):
            if node.key[:KEY_BYTES] in begun:
                versions[node.key].append(node)
        for key in sorted(begun):
            for first in versions.get(key, ()):
                yield _longest(file, first, versions)


def nodes_by_run(live: list[Node], possible: Iterable[Node]) -> dict[int, RunNodes]:
    """`live` is in the order of the tree."""
    runs: dict[int, RunNodes] = defaultdict(RunNodes)
    for node in possible:
        run = runs[run_number(node.key)]
        if node.key.startswith(SUMMARIES):
            run.summaries[_position(node)] = node
        else:
            run.possible.append(node)
    for prefix, parts in _in_place(_grouped(live)):
        if prefix.startswith(SUMMARIES):
            runs[run_number(prefix)].summaries[_position(parts[0])] = parts[0]
        elif prefix.startswith(ROWS):
            runs[run_number(prefix)].live.append(parts)
    return runs


def run_number(key: bytes) -> int:
    return int.from_bytes(key[1:_PREFIX_BYTES])


def _position(node: Node) -> int:
    return int.from_bytes(node.key[_PREFIX_BYTES:KEY_BYTES])


def _row(first: Node, value: bytes) -> Row:
    return Row(_position(first), None, *_split_row(value))


def _longest(file: PageFile, first: Node, versions: dict[bytes, list[Node]]) -> Row:
    values = [file.value(first)]
    for number in range(256):
        for value in values:
            with suppress(Corrupt):
                decode_block(row := _row(first, value))
                return row
        if not (parts := {*map(file.value, versions.get(first.key + bytes([number]), ()))}):
            break
        values = [value + part for value in values[:4] for part in sorted(parts)]
    return _row(first, values[0])


def _grouped(nodes: list[Node]) -> list[list[Node]]:
    """A part follows its row, even if a bit of either's key has flipped."""
    groups: list[list[Node]] = []
    for node in nodes:
        if len(node.key) > KEY_BYTES and groups:
            ours, theirs = (int.from_bytes(each.key[:KEY_BYTES]) for each in (node, groups[-1][0]))
            if (ours ^ theirs).bit_count() <= 1:
                groups[-1].append(node)
                continue
        groups.append([node])
    return groups


def _in_place(groups: list[list[Node]]) -> Iterator[tuple[bytes, list[Node]]]:
    """With the table and run of each. No checksum covers those, so the order of keys must vouch."""
    keys = [b"", *(parts[0].key for parts in groups), b"\xff"]
    for at, parts in enumerate(groups):
        before, key, after = keys[at : at + 3]
        left, own, right = (each[:_PREFIX_BYTES] for each in (before, key, after))
        # Of two keys out of order, one is innocent if the order is still wrong without it.
        if before < key < after or before >= after:
            yield own, parts
        elif left == right:
            yield left, parts
        elif (own == left and before < key) or (own == right and key < after):
            yield own, parts  # it is in order within its run
