"""Copies runs between stores, with the effects and outside ids that belong to them."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import ormsgpack

from .._engine import Engine
from .._errors import AlreadyExists, Corrupt, NotFound, StorageError, TooNew, problem_of
from .._format import heads, positions
from .._format.chunks import decode_chunk
from .._format.header import FOLDERS
from .._format.heads import Head
from .._format.rows import Row
from .._kinds import kind_named
from .._log.chunk_io import ChunkSink
from .._log.head_updates import change_to, check_not_held
from .._log.rewrite import builder_before, copy_record, with_totals
from .._log.segment import Item
from .._log.view import SequentialLoader, View
from .._reports import CopyReport
from ..backends import Change, Conflict
from .fork import membership
from .name_clashes import Renaming, is_behind, is_name_reused, other_history, renaming
from .reseal import resealed
from .whole_run import (
    BATCH_CHUNKS,
    Segments,
    Tick,
    alias_keys,
    checked_chunks,
    chosen_keys,
    may_have_effects,
    read_effects,
    read_whole,
    whole_run,
)

_ATTEMPTS = 5
_BATCH_RUNS = 100
_SPOOL_MEMORY_BYTES = 8 << 20


def copy_runs(
    source: Engine,
    target: Engine,
    names: Iterable[str] | None,
    *,
    reseal: bool = False,
    atomic: bool = False,
    tick: Tick = lambda: None,
) -> CopyReport:
    """Each run arrives whole or not at all; with `atomic`, so do all of them together."""
    keys = chosen_keys(source.backend, names)
    target.log.require("write")
    copier = _Copier(source, target, reseal, atomic, tick)
    size = len(keys) or 1 if atomic else _BATCH_RUNS
    for at in range(0, len(keys), size):
        copier.copy_batch(keys[at : at + size])
    if problems := copier.problems:
        others = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        done = f"; the other {len(copier.runs)} runs were copied" if copier.runs else ""
        raise type(problems[0])(f"{problem_of(problems[0])}{others}{done}")
    sent = copier.sent_chunks, copier.sent_bytes
    return CopyReport(copier.runs, copier.unchanged, *sent, renamed=copier.renamed)


@contextmanager
def using_tmpdir() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot use the temporary directory: {error.strerror}; set TMPDIR to another"
        ) from None


class _Spool:
    """The changes of one commit, on disk once they are many."""

    def __init__(self, file: "tempfile.SpooledTemporaryFile[bytes]") -> None:
        self._file = file

    def add(self, change: Change) -> None:
        key, expected, head, rows, cut, bookmark = change
        data = ormsgpack.packb((key, expected, head, list(map(tuple, rows)), cut, bookmark))
        self._file.write(len(data).to_bytes(8) + data)

    def __iter__(self) -> Iterator[Change]:
        self._file.seek(0)
        while size := int.from_bytes(self._file.read(8)):
            key, expected, head, rows, cut, bookmark = ormsgpack.unpackb(self._file.read(size))
            rows = [Row(at, summary, tuple(chunks), data) for at, summary, chunks, data in rows]
            yield Change(key, expected, head, rows, cut, bookmark)


class _CountingSink(ChunkSink):
    chunks = size = 0

    def add_encoded(self, address: bytes, stored: bytes) -> None:
        self.chunks += 1
        self.size += len(stored)
        super().add_encoded(address, stored)


class _Copier:
    def __init__(
        self, source: Engine, target: Engine, reseal: bool, atomic: bool, tick: Tick
    ) -> None:
        self._source = source
        self._target = target
        self._reseal = reseal
        self._atomic = atomic
        self._tick = tick
        self._sink = _CountingSink(target.backend)
        self._present: set[bytes] = set()  # chunks that the target has, or is being sent
        self._features: set[str] = set()  # that the runs sent use
        self._renamings: dict[bytes, Renaming] = {}  # by the key that each frees
        self.renamed: dict[str, str] = {}
        self.runs: list[str] = []
        self.unchanged: list[str] = []
        self.problems: list[Corrupt | AlreadyExists | TooNew] = []
        self.sent_chunks = self.sent_bytes = 0

    def copy_batch(self, keys: list[bytes]) -> None:
        for _ in range(_ATTEMPTS):
            self._sink = _CountingSink(self._target.backend)
            try:
                with using_tmpdir(), tempfile.SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as file:
                    return self._attempt(keys, _Spool(file))
            except Conflict:
                self._present.clear()  # a sweep may have taken some
            except (Corrupt, AlreadyExists, TooNew) as problem:
                if self._atomic:
                    raise
                self._present.clear()
                return self._copy_around(keys, problem)
        raise StorageError("the stores kept changing during the copy")

    def _copy_around(self, keys: list[bytes], problem: Corrupt | AlreadyExists | TooNew) -> None:
        """One run that cannot be copied does not hold back the others."""
        if half := len(keys) // 2:
            self.copy_batch(keys[:half])
            self.copy_batch(keys[half:])
        else:
            self.problems.append(problem)

    def _attempt(self, keys: list[bytes], spool: _Spool) -> None:
        source, target = self._source.backend, self._target.backend
        runs, unchanged, row_bytes = [], [], 0
        families: dict[bytes, list[bytes]] = {}
        aliases: dict[bytes, str] = {}
        renamed: dict[str, str] = {}
        for key in keys:
            with suppress(NotFound):  # deleted meanwhile
                head, change = self._change_for(key)
                has_effects = may_have_effects(source, key, head)
                aliases |= self._aliases_of(key, head) if change.rows else {}
                runs.append(head.name)
                if moved := self._renamings.pop(key, None):
                    renamed[moved.old] = moved.new
                    aliases = dict.fromkeys(moved.aliases, moved.new) | aliases
                    for kept in moved.changes:
                        spool.add(kept)
                elif change.expected and not change.rows:
                    unchanged.append(head.name)
                if has_effects:
                    families.setdefault(head.family, []).append(key)
                row_bytes += sum(len(row.data) for row in change.rows)
                spool.add(change)
        # Effects are read after their runs, so that they cover all that the runs' logs mention.
        for family, members in families.items():
            read_effects(source, family, lambda key: spool.add(self._change_for(key)[1]))
            for key in members:
                spool.add(membership(target, family, key))
        for key, name in aliases.items():
            spool.add(change_to(key, target.read(key, None, 0)[0], Head(name)))
        for change in self._target.log.header.changes_for(self._features):
            spool.add(change)
        self._sink.send()
        target.commit(spool, {})
        self.runs += runs
        self.unchanged += unchanged
        self.renamed |= renamed
        self.sent_chunks += self._sink.chunks
        self.sent_bytes += self._sink.size + row_bytes

    def _aliases_of(self, key: bytes, head: Head) -> dict[bytes, str]:
        if not kind_named(head.kind).has_aliases:
            return {}
        return dict.fromkeys(alias_keys(self._source.log.view(key)), head.name)

    def _change_for(self, key: bytes) -> tuple[Head, Change]:
        self._tick()
        ours = self._source.log.view(key)
        try:
            head, change = ours.consistently(self._change_from, ours)
        except NotFound:
            if ours.find_head() is None:
                raise
            raise Conflict("the target's run was deleted, or the source's replaced") from None
        self._features.update(head.features)
        return head, change

    def _change_from(self, ours: View) -> tuple[Head, Change]:
        key, head, theirs = ours.key, ours.read_head(), self._target.log.view(ours.key)
        existing = self._checked_head(theirs)
        rewrites = self._reseal or self._is_outside_contract(head)
        self._renamings.pop(key, None)
        is_reused = existing and key[:1] == heads.RUNS and is_name_reused(theirs, head)
        if existing and is_reused:
            check_not_held(self._target.backend, key, existing)
            self._renamings[key] = renaming(theirs, self._source.backend)
        if existing is None or is_reused or kind_named(head.kind).supersedes(head, existing):
            if rewrites:
                head, rows = resealed(
                    ours, head, self._source.guard, self._target.guard, self._sink
                )
            else:
                head, rows = whole_run(ours, self._send_missing)
            replaced = theirs.stored_head if existing else None
            change = change_to(key, replaced, head._replace(copied=head.clock))
            return head, change._replace(rows=rows, cut=0 if existing else None)
        expected = theirs.stored_head
        check_not_held(self._target.backend, key, existing)
        # Effects can have come already with another run of their family.
        is_known_effect = rewrites and key[:1] == heads.EFFECTS and existing.copied == head.clock
        if rewrites and not is_known_effect:
            raise AlreadyExists(
                f"the target already has {head.name!r}; a new contract or key needs a new store"
            )
        if is_known_effect or not is_behind(theirs, ours):
            return existing, change_to(key, expected, existing)
        if theirs.stored_head != expected:
            raise Conflict("the target's run changed while the two were compared")
        return self._extend(theirs, ours)

    def _checked_head(self, theirs: View) -> Head | None:
        """Reads all of the target's run, or a repeated backup would vouch for a damaged one."""
        try:
            read_whole(theirs, self._check_chunks)
        except NotFound:
            return None
        except Corrupt as damage:
            raise Corrupt(
                f"in the target, {problem_of(damage)}; keep what only the target has with"
                " `casstore copy --salvage TARGET NEW_STORE`, delete the run there, and copy again"
            ) from None
        return theirs.head

    def _check_chunks(self, segments: Segments) -> None:
        for segment, _ in segments:
            self._tick()
            checked = checked_chunks(self._target.backend, self._unknown(segment.chunks))
            self._present.update(address for address, _ in checked)

    def _unknown(self, addresses: list[bytes]) -> list[bytes]:
        return [address for address in dict.fromkeys(addresses) if address not in self._present]

    def _is_outside_contract(self, head: Head) -> bool:
        contract = self._target.guard.contract._encoded
        return bool(contract) and (head.contract != contract or head.contract_since > 0)

    def _send_missing(self, addresses: list[bytes]) -> None:
        self._tick()
        unknown = self._unknown(addresses)
        for at in range(0, len(unknown), BATCH_CHUNKS):
            batch = unknown[at : at + BATCH_CHUNKS]
            found = self._target.backend.chunks(batch)
            missing = [address for address in batch if not _is_sound(address, found.get(address))]
            for address, stored in checked_chunks(self._source.backend, missing):
                self._sink.add_encoded(address, stored)
            self._present.update(batch)

    def _extend(self, theirs: View, ours: View) -> tuple[Head, Change]:
        """Add the newer records. The target keeps steps that the source has since dropped."""
        old, expected = theirs.head, theirs.stored_head
        head = ours.read_head()
        builder, loader = builder_before(theirs, old.last), SequentialLoader(ours)
        cut, items = builder.segment.position, []
        for manifest in ours.scan(old.clock + 1, head.last):
            self._tick()
            # This can tell where `is_behind` cannot, since gc dropped the step that both had.
            is_next = manifest.is_step and manifest.step == positions.step_at(old.clock) + 1
            if is_next and manifest.parent != old.parent:
                raise other_history(head)
            copy_record(manifest, loader, builder, self._sink, theirs.source)
            items.append(Item.of(manifest))
        added = with_totals(head, items, builder.segment)
        head = added._replace(
            latest=added.latest or old.latest,
            boundary=added.boundary or old.boundary,
            steps=old.steps + added.steps,
            logical_bytes=old.logical_bytes + added.logical_bytes,
            copied=head.clock,
            features=tuple(sorted({*head.features, *old.features})),
            attempt=max(head.attempt, old.attempt),
        )
        rows = builder.take_rows(whole=True)[1]
        if FOLDERS in head.features:  # a record is stored anew, but its files' chunks are not
            self._send_missing([a for row in rows for a in row.chunks if a not in self._sink])
        return head, change_to(ours.key, expected, head)._replace(rows=rows, cut=cut)


def _is_sound(address: bytes, stored: bytes | None) -> bool:
    try:
        decode_chunk(address, stored)
    except Corrupt:
        return False
    return True
