"""Forks a run."""

import logging
from itertools import chain, takewhile

from .._engine import Engine
from .._errors import AlreadyExists, Corrupt, InvalidInput, StorageError
from .._format.heads import Head, member_key, run_key
from .._format.rows import Row
from .._kinds import kind_named
from .._log.committer import MAX_ATTEMPTS
from .._log.head_updates import change_to
from .._log.operations import now
from .._log.rewrite import builder_before, with_totals
from .._log.segment import Item
from .._log.view import View
from ..backends import Backend, Change, Conflict
from .sound_fork import sound_suffix
from .verify import ChunkCheck
from .whole_run import stored_segments

_logger = logging.getLogger("casstore")


def fork_run(engine: Engine, source: bytes, name: str, step: int | None) -> None:
    """The fork shares the source's chunks, and its history up to `step`; with None, all of it."""
    engine.log.require("write")
    backend, key = engine.backend, run_key(name)
    for attempt in range(MAX_ATTEMPTS):
        if backend.read(key, None, 0)[0] is not None:
            raise AlreadyExists(f"there is already a run named {name!r}")
        try:
            view = engine.log.view(source)
            damage = None
            try:
                # A conflict may be over a chunk that is lost, which no retry would bring back.
                head, rows = view.consistently(_prefix, view, step, attempt > 0)
            except Corrupt as error:
                if step is None:
                    raise
                damage = error
                head, rows = view.consistently(sound_suffix, view, step)
            if refusal := kind_named(head.kind).fork_refusal:
                raise InvalidInput(f"run {head.name!r} {refusal}")
            head = head._replace(name=name, updated=now(), copied=0, status="")
            members = [membership(backend, head.family, run) for run in (source, key)]
            # Had the source gone before its membership was read, gc could have taken its effects.
            if engine.log.view(source).read_head().family != head.family:
                continue
            backend.commit([change_to(key, None, head)._replace(rows=rows), *members], {})
        except Conflict:
            continue
        if damage:
            _logger.warning("the fork %r has only the steps after some damage: %s", name, damage)
        return
    raise StorageError("the run kept changing while it was being forked")


def _prefix(view: View, step: int | None, checks_chunks: bool) -> tuple[Head, list[Row]]:
    if step is None:
        head = view.read_head()
        stop = head.last
    else:
        last = view.step(step)
        stop = last.position
        head = view.head._replace(clock=stop, parent=last.id)
    items = [Item.of(manifest) for manifest in view.scan(0, stop)]
    builder = builder_before(view, stop)
    closed = takewhile(
        lambda rows: rows[0].position < builder.segment.position, stored_segments(view)
    )
    rows = list(chain.from_iterable(closed))
    rows += builder.take_rows(whole=True)[1]
    if checks_chunks:
        ChunkCheck(view.backend).check(address for row in rows for address in row.chunks)
    head = head._replace(contract_since=min(head.contract_since, stop))
    return with_totals(head, items, builder.segment), rows


def membership(backend: Backend, family: bytes, run: bytes) -> Change:
    """Writing it anew also stops a gc that has just found it stale."""
    key = member_key(family, run)
    return change_to(key, backend.read(key, None, 0)[0], Head("", family=family))
