"""Writes a run's whole history anew, under another contract or key."""

from typing import Any

from .._call_drafts import (
    call_draft,
    call_part,
    failure_draft,
    key_part,
    salt_draft,
    stored_key,
    stored_salt,
)
from .._errors import MissingKey
from .._folders.resealing import FolderCopier
from .._format import heads, positions
from .._format.chunks import TIGHT_LEVEL
from .._format.framing import parsing
from .._format.header import FOLDERS, RECORD_FEATURES, REDACTIONS
from .._format.heads import Head
from .._format.rows import Row
from .._guard import Guard
from .._log.chunk_io import ChunkSink
from .._log.notes import encode_note
from .._log.open_segment import OpenSegment
from .._log.operations import Draft
from .._log.record_builder import RecordBuilder
from .._log.rewrite import with_totals
from .._log.segment import Item, Manifest
from .._log.view import SequentialLoader, View
from .._values.decode import decode
from .._values.encode import encode_in_memory
from .._values.tree import Encoded


def resealed(
    view: View, head: Head, source: Guard, target: Guard, sink: ChunkSink
) -> tuple[Head, list[Row]]:
    """Step numbers and times stay. Ids change, since they cover the stored bytes."""
    if not target.contract._encoded:
        target = target.under(head.contract)
    builder, loader = RecordBuilder(OpenSegment(0, 0), TIGHT_LEVEL), SequentialLoader(view)
    builder.has_folders = FOLDERS in head.features
    copier = FolderCopier(view.backend, source, sink)
    features = {*head.features} - (RECORD_FEATURES - {REDACTIONS})  # those that no draft brings
    target = target.in_run(head.name).with_(folders=lambda: copier)
    items, parent, contract = [], b"", b""
    for manifest in view.scan(0, head.last):
        position, time = manifest.position, manifest.time
        values = loader.load(manifest)
        for name, data in values.items():
            source.check(head, manifest, name, data)
        draft = _redraft(view, manifest, values, source, target, copier)
        copier.forget_folders()
        contract, note = draft.contract, encode_note(draft.note)
        features |= draft.features
        if manifest.is_step:
            parent = builder.add_step(position, time, parent, note, draft, sink, view.source)
        else:
            builder.add_entry(position, time, note, draft.values, sink, view.source)
        size = sum(map(len, draft.values.values()))
        items.append(Item(position, time, draft.note, size, ()))
    head = with_totals(head, items, builder.segment)
    head = head._replace(parent=parent, contract=contract, contract_since=0)
    head = head._replace(features=tuple(sorted(features)))
    return head, builder.take_rows(whole=True)[1]


def _redraft(
    view: View,
    manifest: Manifest,
    values: dict[str, Any],
    source: Guard,
    target: Guard,
    copier: FolderCopier,
) -> Draft:
    def no_key(payload: Any) -> bytes:
        where = f"{positions.describe(manifest.position)} of run {view.head.name!r}"
        raise MissingKey(f"{where} is encrypted, so changing its contract or key needs its key")

    def tree(data: Encoded) -> Any:
        with parsing("a stored value"):
            return copier.tree(data, source.unseal or no_key)

    note = dict(manifest.note)
    if view.key == heads.effect_key(heads.family_in_key(view.key), b""):
        return salt_draft(target, stored_salt(decode(values["salt"], source.unseal or no_key)))
    if "failure" in note:
        return failure_draft(target, note, {name: tree(data) for name, data in values.items()})
    if "call" in note:
        key = values.pop("key", None)
        parts = {name: call_part(target, note, name, tree(data)) for name, data in values.items()}
        if key is not None:
            digest = stored_key(decode(key, source.unseal or no_key))
            if part := key_part(target, digest, parts.get("args")):
                parts["key"] = part
        if "args" not in parts:
            parts.pop("id", None)
        return call_draft(target, note, parts)
    if "label" in note:
        note["label"] = tree(encode_in_memory(note["label"]))
    trees = {name: tree(data) for name, data in values.items()}
    return target.draft(trees, note, is_step=manifest.is_step, kind=view.head.kind)
