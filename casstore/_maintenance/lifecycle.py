"""Forking and deleting runs."""

from contextlib import suppress
from itertools import chain, takewhile

from .._chain.reader import Reader, Rewritten
from .._chain.rewrite import Item, composer_before, with_totals
from .._chain.writer import MAX_ATTEMPTS, change_to, now
from .._engine import Engine
from .._errors import AlreadyExists, Corrupt, InvalidInput, NotFound, StorageError
from .._format.heads import AGENT_FRAMEWORK, Head, member_key, run_key
from .._format.rows import Row
from ..backends import Backend, Change, Conflict
from .gathering import stored_segments


def fork_run(engine: Engine, source: bytes, name: str, step: int | None) -> None:
    """The fork shares the source's chunks, and its history up to `step`; with None, all of it."""
    engine.require("write")
    backend, key = engine.backend, run_key(name)
    for _ in range(MAX_ATTEMPTS):
        if backend.read(key, None, 0)[0] is not None:
            raise AlreadyExists(f"there is already a run named {name!r}")
        try:
            head, rows = _prefix(engine.reader(source), step)
            if head.kind == AGENT_FRAMEWORK:  # its checkpoints' ids and content name the source
                raise InvalidInput(
                    f"run {head.name!r} is an Agent Framework workflow, which cannot be forked;"
                    " to branch it, resume the workflow from an earlier checkpoint"
                )
            head = head._replace(name=name, updated=now(), copied=0, status="")
            members = [membership(backend, head.family, run) for run in (source, key)]
            # Had the source gone before its membership was read, gc could have taken its effects.
            if engine.reader(source).read_head().family != head.family:
                continue
            backend.commit([change_to(key, None, head)._replace(rows=rows), *members], {})
        except (Conflict, Rewritten):
            continue
        return
    raise StorageError("the run kept changing while it was being forked")


def _prefix(reader: Reader, step: int | None) -> tuple[Head, list[Row]]:
    if step is None:
        head = reader.read_head()
        stop = head.last
    else:
        last = reader.step(step)
        stop = last.position
        head = reader.head._replace(clock=stop, parent=last.id)
    items = [Item.of(manifest) for manifest in reader.scan(0, stop)]
    composer = composer_before(reader, stop)
    closed = takewhile(
        lambda rows: rows[0].position < composer.tail.position, stored_segments(reader)
    )
    rows = list(chain.from_iterable(closed))
    if reader.head.epoch != head.epoch:
        raise Rewritten
    head = head._replace(contract_since=min(head.contract_since, stop))
    return with_totals(head, items, composer.tail), rows + composer.take_rows(whole=True)[1]


def membership(backend: Backend, family: bytes, run: bytes) -> Change:
    """Writing it anew also stops a gc that has just found it stale."""
    key = member_key(family, run)
    return change_to(key, backend.read(key, None, 0)[0], Head("", family=family))


def delete_run(engine: Engine, name: str) -> None:
    engine.require("write")
    for _ in range(MAX_ATTEMPTS):
        with suppress(Conflict):
            return _delete(engine, name)
    raise StorageError("the run kept changing while it was being deleted")


def _delete(engine: Engine, name: str) -> None:
    backend, reader = engine.backend, engine.reader(run_key(name))
    with backend.exclusive(reader.key):
        stored, _ = backend.read(reader.key, None, 0)
        if stored is None:
            raise NotFound(f"there is no run named {name!r}")
        with suppress(Corrupt):  # deleting is how a damaged run is cleared away
            engine.check_not_held(reader.key, reader.read_head())
        backend.commit([Change(reader.key, stored, None)], {})
    engine.forget(reader.key)
