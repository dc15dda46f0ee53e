"""Drops records from a run, re-encoding those after them so that none of their bytes stay."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from .._errors import Corrupt, NotFound, StorageError
from .._format.chunks import TIGHT_LEVEL
from .._format.header import FOLDERS
from .._format.heads import Head, new_epoch
from ..backends import Backend, Conflict
from .chunk_io import ChunkSink, ChunkSource
from .committer import OPTIMISTIC_ATTEMPTS
from .head_updates import change_to
from .open_segment import OpenSegment
from .operations import Draft
from .record_builder import RecordBuilder
from .segment import Item, Manifest, Segment
from .view import SequentialLoader, View

_ATTEMPTS = 3
_DEPENDENCIES = {"needs", "open"}  # the parts of a note that point at earlier records


Choose = Callable[[Head, Sequence[Item]], set[int]]  # returns the positions to drop


def list_items(view: View) -> tuple[Head, list[Item]]:
    return view.consistently(_items, view)


def _items(view: View) -> tuple[Head, list[Item]]:
    head = view.read_head()
    return head, [Item.of(manifest) for manifest in view.scan(0, head.last)]


def drop_records(backend: Backend, key: bytes, choose: Choose) -> list[Item]:
    """Returns what was dropped. Writers wait only if they keep overtaking the rewrite."""
    for attempt in range(_ATTEMPTS + 1):
        view = View(backend, key)
        try:
            with backend.exclusive(key) if attempt == _ATTEMPTS else nullcontext():
                return _Rewrite(view, choose).run()
        except Conflict:
            continue
        except NotFound:
            if view.find_head() is None:
                return []
    raise StorageError("a run kept changing while its records were being dropped")


def builder_before(view: View, stop: int) -> RecordBuilder:
    """One that continues the run from its records up to `stop`, and writes their segment anew."""
    segment = view.segment(stop)
    if segment is None or segment.position > stop:
        return RecordBuilder(OpenSegment(0, 0), TIGHT_LEVEL)
    if segment.damage and segment.last < stop:
        raise view.damaged(segment.damage)
    try:
        builder = RecordBuilder.continuing(segment, stop, TIGHT_LEVEL)
    except Corrupt as damage:
        raise view.damaged(damage) from None
    name_file_chunks(view, segment, builder.segment)
    return builder


def name_file_chunks(view: View, stored: Segment, opened: OpenSegment) -> None:
    """A segment that is written anew starts with only the chunks that its pieces name."""
    if FOLDERS in view.head.features:
        loader = SequentialLoader(view)
        for manifest in view.manifests(stored, 0, opened.last):
            opened.name_files(loader.load(manifest).values())


def with_totals(head: Head, items: Sequence[Item], segment: OpenSegment) -> Head:
    """The head of a run that has just these records."""
    steps = [item for item in items if item.is_step]
    safe = (step.position for step in reversed(steps) if not step.note.get("unsafe"))
    return head._replace(
        epoch=new_epoch(),
        last=segment.last,
        segment=segment.position,
        latest=steps[-1].position if steps else 0,
        steps=len(steps),
        logical_bytes=sum(step.size for step in steps),
        boundary=next(safe, 0),
    )


def copy_record(
    manifest: Manifest,
    loader: SequentialLoader,
    builder: RecordBuilder,
    sink: ChunkSink,
    source: ChunkSource,
) -> None:
    """It keeps its id. `source` has the chunks of the run that `builder` continues."""
    position, time, note = manifest.position, manifest.time, manifest.encoded_note
    values = loader.load(manifest)
    builder.has_folders = FOLDERS in loader.view.head.features
    if manifest.is_step:
        draft = Draft(values, {}, b"", is_step=True)
        builder.add_step(position, time, manifest.parent, note, draft, sink, source)
    else:
        builder.add_entry(position, time, note, values, sink, source)


class _Rewrite:
    def __init__(self, view: View, choose: Choose) -> None:
        self._view = view
        self._choose = choose
        self._head, self._items = list_items(view)
        self._stored_head = b""
        self._dropped = choose(self._head, self._items)
        self._loader = SequentialLoader(view)
        self._sink = ChunkSink(view.backend)

    def run(self) -> list[Item]:
        if not self._dropped:
            return []
        view, first = self._view, min(self._dropped)
        builder = builder_before(view, first - 1)
        cut = builder.segment.position
        for manifest in view.scan(first, self._head.last):
            if manifest.position not in self._dropped:
                copy_record(manifest, self._loader, builder, self._sink, view.source)
        self._sink.send()
        for _ in range(OPTIMISTIC_ATTEMPTS):
            if not self._catch_up(builder):
                break
        with view.backend.exclusive(view.key):
            self._catch_up(builder)
            kept = [item for item in self._items if item.position not in self._dropped]
            head = with_totals(self._head, kept, builder.segment)
            change = change_to(view.key, self._stored_head, head)
            _, rows = builder.take_rows(whole=True)
            view.backend.commit([change._replace(rows=rows, cut=cut)], self._sink.pending)
        return [item for item in self._items if item.position in self._dropped]

    def _catch_up(self, builder: RecordBuilder) -> bool:
        """Take in what was written meanwhile, and say whether there was anything."""
        before, view = self._head, self._view
        head = self._head = view.read_head()
        self._stored_head = view.stored_head  # the scan below may see a newer one
        if head.epoch != before.epoch:
            raise Conflict("another process rewrote the run")
        if head.last == before.last:
            return False
        known = len(self._items)
        for manifest in view.scan(before.last + 1, head.last):
            self._items.append(Item.of(manifest))
            copy_record(manifest, self._loader, builder, self._sink, view.source)
        may_need_more = any(item.note.keys() & _DEPENDENCIES for item in self._items[known:])
        if may_need_more and not self._dropped <= self._choose(head, self._items):
            raise Conflict("a new record needs one that was to be dropped")
        return True
