"""Forks a sound step that comes after damage. The fork is as if gc had dropped all before."""

from .._errors import Corrupt
from .._format import heads
from .._format.header import FOLDERS
from .._format.heads import Head
from .._format.rows import Row
from .._log.around_damage import scan_around_damage
from .._log.chunk_io import ChunkSink
from .._log.notes import unapplied_ranges
from .._log.rewrite import builder_before, copy_record, with_totals
from .._log.segment import Item, Manifest
from .._log.view import SequentialLoader, View


def sound_suffix(view: View, step: int) -> tuple[Head, list[Row]]:
    """The records from the last damage up to `step`, written anew. Their chunks are sent ahead."""
    last = view.step(step)
    head, stop = view.head, last.position
    items, damage = _after_last_damage(view, stop)
    if damage and not _is_enough_to_resume(head, items):
        raise damage
    builder, loader, sink = builder_before(view, 0), SequentialLoader(view), ChunkSink(view.backend)
    for manifest in view.scan(items[0].position, stop):
        copy_record(manifest, loader, builder, sink, view.source)
    sink.send()
    head = head._replace(clock=stop, parent=last.id, contract_since=min(head.contract_since, stop))
    return with_totals(head, items, builder.segment), builder.take_rows(whole=True)[1]


def _after_last_damage(view: View, stop: int) -> tuple[list[Item], Corrupt | None]:
    items: list[Item] = []
    damage, loader = None, SequentialLoader(view)
    for found in scan_around_damage(view, stop):
        loaded = _loaded(found, loader) if isinstance(found, Manifest) else found
        if isinstance(loaded, Corrupt):
            items, damage = [], loaded
        else:
            items.append(loaded)
    return items, damage


def _loaded(manifest: Manifest, loader: SequentialLoader) -> Item | Corrupt:
    try:
        loader.load(manifest)
    except Corrupt as damage:
        return damage
    return Item.of(manifest)


def _is_enough_to_resume(head: Head, items: list[Item]) -> bool:
    # A checkpoint can inherit from any earlier one, and a call's folder from any earlier call.
    if head.kind != heads.SNAPSHOTS or (head.attempt and FOLDERS in head.features):
        return False
    safe = [item for item in items if item.is_step and not item.note.get("unsafe")]
    if not safe:
        return False
    replayed = unapplied_ranges(safe[-1].position, safe[-1].note)
    return all(first >= items[0].position for first, _ in replayed)
