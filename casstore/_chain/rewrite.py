"""Drops records from a run, re-encoding those after them so that none of their bytes stay."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

from .._errors import Corrupt, NotFound, StorageError
from .._format import positions
from .._format.chunks import TIGHT_LEVEL
from .._format.heads import Head, new_epoch
from ..backends import Backend, Conflict
from .chunk_io import ChunkSink, ChunkSource
from .composer import Composer
from .notes import Note
from .reader import Reader, SequentialLoader
from .segment import Manifest
from .tail import Tail
from .writer import OPTIMISTIC_ATTEMPTS, change_to

T = TypeVar("T")

_ATTEMPTS = 3
_DEPENDENCIES = {"needs", "open"}  # the parts of a note that point at earlier records


class Item(NamedTuple):
    """What there is to go by when choosing records."""

    position: int
    time: int
    note: Note
    size: int
    names: Sequence[str]  # of the fields, for a step that has a key

    @classmethod
    def of(cls, manifest: Manifest) -> "Item":
        names = manifest.names if manifest.is_step and "key" in manifest.note else ()
        return cls(manifest.position, manifest.time, manifest.note, manifest.size, names)

    @property
    def is_step(self) -> bool:
        return positions.is_step(self.position)


Choose = Callable[[Head, Sequence[Item]], set[int]]  # returns the positions to drop


def list_items(reader: Reader) -> tuple[Head, list[Item]]:
    return between_rewrites(
        reader, lambda head: (head, [Item.of(manifest) for manifest in reader.scan(0, head.last)])
    )


def drop_records(backend: Backend, key: bytes, choose: Choose) -> list[Item]:
    """Returns what was dropped. Writers wait only if they keep overtaking the rewrite."""
    for attempt in range(_ATTEMPTS + 1):
        reader = Reader(backend, key)
        try:
            with backend.exclusive(key) if attempt == _ATTEMPTS else nullcontext():
                return _Rewrite(reader, choose).run()
        except Conflict:
            continue
        except NotFound:
            if reader.find_head() is None:
                return []
    raise StorageError("a run kept changing while its records were being dropped")


def between_rewrites(reader: Reader, read: Callable[[Head], T]) -> T:
    """Read a whole run, and start again if gc dropped some of it meanwhile."""
    while True:
        head = reader.read_head()
        try:
            result = read(head)
        except NotFound:
            if reader.read_head().epoch == head.epoch:
                raise
        else:
            if reader.head.epoch == head.epoch:
                return result


def composer_before(reader: Reader, stop: int) -> Composer:
    """One that continues the run from its records up to `stop`, and writes their segment anew."""
    segment = reader.segment(stop)
    if segment is None or segment.position > stop:
        return Composer(Tail(0, 0), TIGHT_LEVEL)
    if segment.damage and segment.last < stop:
        raise reader.damaged(segment.damage)
    try:
        return Composer.continuing(segment, stop, TIGHT_LEVEL)
    except Corrupt as damage:
        raise reader.damaged(damage) from None


def with_totals(head: Head, items: Sequence[Item], tail: Tail) -> Head:
    """The head of a run that has just these records."""
    steps = [item for item in items if item.is_step]
    safe = (step.position for step in reversed(steps) if not step.note.get("unsafe"))
    return head._replace(
        epoch=new_epoch(),
        last=tail.last,
        segment=tail.position,
        latest=steps[-1].position if steps else 0,
        steps=len(steps),
        logical_bytes=sum(step.size for step in steps),
        boundary=next(safe, 0),
    )


def copy_record(
    manifest: Manifest,
    loader: SequentialLoader,
    composer: Composer,
    sink: ChunkSink,
    source: ChunkSource,
) -> None:
    """It keeps its id. `source` has the chunks of the run that `composer` continues."""
    position, time, note = manifest.position, manifest.time, manifest.encoded_note
    values = loader.load(manifest)
    if manifest.is_step:
        composer.add_step(position, time, manifest.parent, note, values, sink, source)
    else:
        composer.add_entry(position, time, note, values, sink, source)


class _Rewrite:
    def __init__(self, reader: Reader, choose: Choose) -> None:
        self._reader = reader
        self._choose = choose
        self._head, self._items = list_items(reader)
        self._stored_head = b""
        self._dropped = choose(self._head, self._items)
        self._loader = SequentialLoader(reader)
        self._sink = ChunkSink(reader.backend)

    def run(self) -> list[Item]:
        if not self._dropped:
            return []
        reader, first = self._reader, min(self._dropped)
        composer = composer_before(reader, first - 1)
        cut = composer.tail.position
        for manifest in reader.scan(first, self._head.last):
            if manifest.position not in self._dropped:
                copy_record(manifest, self._loader, composer, self._sink, reader.source)
        self._sink.send()
        for _ in range(OPTIMISTIC_ATTEMPTS):
            if not self._catch_up(composer):
                break
        with reader.backend.exclusive(reader.key):
            self._catch_up(composer)
            kept = [item for item in self._items if item.position not in self._dropped]
            head = with_totals(self._head, kept, composer.tail)
            change = change_to(reader.key, self._stored_head, head)
            _, rows = composer.take_rows(whole=True)
            reader.backend.commit([change._replace(rows=rows, cut=cut)], self._sink.pending)
        return [item for item in self._items if item.position in self._dropped]

    def _catch_up(self, composer: Composer) -> bool:
        """Take in what was written meanwhile, and say whether there was anything."""
        before, reader = self._head, self._reader
        head = self._head = reader.read_head()
        self._stored_head = reader.stored_head  # the scan below may see a newer one
        if head.epoch != before.epoch:
            raise Conflict("another process rewrote the run")
        if head.last == before.last:
            return False
        known = len(self._items)
        for manifest in reader.scan(before.last + 1, head.last):
            self._items.append(Item.of(manifest))
            copy_record(manifest, self._loader, composer, self._sink, reader.source)
        may_need_more = any(item.note.keys() & _DEPENDENCIES for item in self._items[known:])
        if may_need_more and not self._dropped <= self._choose(head, self._items):
            raise Conflict("a new record needs one that was to be dropped")
        return True
