"""Imports the file of LangGraph's `SqliteSaver`."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

import ormsgpack

from .. import Error, InvalidInput, NotFound, Store, Unserializable
from .._adapter import (
    Draft,
    Encoded,
    MigrationReport,
    Note,
    Runs,
    Serialized,
    Terms,
    langgraph_paths,
)
from . import _records
from ._codec import MSGPACK, pack, to_field
from ._old_json import read_json

_BATCH_RECORDS = 512
_BATCH_BYTES = 32 << 20
_JOURNALS = ("-wal", "-journal")
_NODE_CHANNELS_UNTIL_VERSION = 2
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_Write = tuple[str, bytes]  # a field's name and, if a later write may replace it, its value
_Stored = dict[tuple[str, str, str | None], set[_Write]]  # by lane, key and task


def import_sqlite(
    store: Store, path: str | os.PathLike[str], progress: Callable[[int, int], None] | None = None
) -> MigrationReport:
    """Add what the store does not have yet. `progress` gets checkpoints done, and their total."""
    source = Path(path).resolve()
    if not source.is_file():
        raise NotFound(f"there is no file {os.fspath(path)!r}")
    files = [source, *_journals(source)]
    size = sum(file.stat().st_blocks * 512 for file in files)
    try:
        with _reading(files) as database:
            job = _Import(Runs(store, _records.KIND), database, progress)
            threads = database.execute(
                "SELECT thread_id FROM checkpoints UNION SELECT thread_id FROM writes"
            ).fetchall()
            for (thread_id,) in threads:
                job.thread(thread_id)
    except (sqlite3.Error, OSError) as error:
        raise InvalidInput(
            f"cannot read {os.fspath(path)!r} as a LangGraph SQLite file: {error}"
        ) from error
    return MigrationReport(len(threads), job.added, job.skipped, size)


def _journals(source: Path) -> list[Path]:
    files = (source.with_name(source.name + suffix) for suffix in _JOURNALS)
    return [file for file in files if file.is_file() and file.stat().st_size]


@contextmanager
def _reading(files: list[Path]) -> Iterator[sqlite3.Connection]:
    with ExitStack() as stack:
        uri = f"{files[0].as_uri()}?immutable=1"
        if len(files) > 1:
            # SQLite writes beside a file in order to read its journal, so it gets a private copy.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for file in files:
                shutil.copyfile(file, folder / file.name)
            uri = (folder / files[0].name).as_uri()
        database = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
        # SQLite misses whole pages, but reads zeros for the lost end of the last one.
        if files[0].stat().st_size % database.execute("PRAGMA page_size").fetchone()[0]:
            raise sqlite3.DatabaseError("it ends in the middle of a page, as if cut short")
        yield database


class _Import:
    def __init__(
        self,
        runs: Runs,
        database: sqlite3.Connection,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        self._runs = runs
        self._database = database
        self._progress = progress
        self.added = self.skipped = 0
        (self._total,) = database.execute("SELECT count(*) FROM checkpoints").fetchone()
        columns = {row[1] for row in database.execute("PRAGMA table_info(writes)")}
        self._task_path = "task_path" if "task_path" in columns else "''"

    def thread(self, thread_id: str) -> None:
        name = _records.thread_name(thread_id)
        stored = self._stored(name)
        keys = self._database.execute(
            "SELECT checkpoint_id, checkpoint_ns FROM checkpoints WHERE thread_id = ?1 UNION"
            " SELECT checkpoint_id, checkpoint_ns FROM writes WHERE thread_id = ?1 ORDER BY 1, 2",
            [thread_id],
        ).fetchall()
        batch: list[Draft] = []
        size = 0
        for key, lane in keys:
            try:
                drafts = list(self._drafts(thread_id, lane, key, stored))
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                if isinstance(error, Error):
                    raise
                raise InvalidInput(f"checkpoint {key!r} of {name!r} is malformed") from error
            batch += drafts
            size += sum(len(value) for draft in drafts for value in draft.values.values())
            if len(batch) >= _BATCH_RECORDS or size >= _BATCH_BYTES:
                self._commit(name, batch)
                batch, size = [], 0
        self._commit(name, batch)
        self._runs.forget(name)

    def _commit(self, name: str, batch: list[Draft]) -> None:
        if batch:
            self._runs.commit(name, batch, Terms(status=""))
        if self._progress:
            self._progress(self.added + self.skipped, self._total)

    def _stored(self, name: str) -> _Stored:
        stored = _Stored()
        if self._runs.head(name):
            view = self._runs.index(name).view
            for record in view.scan(0, view.head.last):
                writes = stored.setdefault(_identity(record.note), set())
                if not record.is_step:
                    values = view.load(record, filter(_is_replaceable, record.names))
                    writes.update(_writes({**dict.fromkeys(record.names, b""), **values}))
        return stored

    def _drafts(self, thread_id: str, lane: str, key: str, stored: _Stored) -> Iterator[Draft]:
        where = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
        row = self._database.execute(
            f"SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints {where}",
            [thread_id, lane, key],
        ).fetchone()
        time, has_nodes = None, False
        if row:
            parent, kind, data, metadata = row
            checkpoint = {**_read_checkpoint(kind, data, key), "id": key}
            time = _microseconds(checkpoint.get("ts"))
            has_nodes = checkpoint.get("v", 1) <= _NODE_CHANNELS_UNTIL_VERSION
            if (lane, key, None) in stored:
                self.skipped += 1
            else:
                metadata = read_json(metadata) if metadata else {}
                record = _records.checkpoint_record(lane, parent, checkpoint, metadata, _dump)
                yield self._draft(thread_id, *record, time, has_nodes)
                self.added += 1
        rows = self._database.execute(
            f"SELECT task_id, {self._task_path}, idx, channel, type, value FROM writes {where}"
            " ORDER BY 1, 2, 3",
            [thread_id, lane, key],
        )
        for task, group in groupby(rows, lambda write: write[:2]):
            writes = [(at, channel, _field(kind, data)) for *_, at, channel, kind, data in group]
            fields, note = _records.writes_record(lane, key, task[0], task[1], writes)
            draft = self._draft(thread_id, fields, note, time, has_nodes)
            if not _writes(draft.values) <= stored.get(_identity(note), set()):
                yield draft

    def _draft(
        self, thread_id: str, fields: _records.Fields, note: Note, time: int | None, has_nodes: bool
    ) -> Draft:
        # Older releases gave each node a channel, which holds only that node's name.
        nodes = [
            n
            for n in fields
            if has_nodes and fields[n].data == pack(langgraph_paths.channel_of(note, n))
        ]
        note = {**note, "nodes": nodes} if nodes else note
        return _records.draft(self._runs, str(thread_id), fields, note)._replace(time=time)


def _identity(note: Note) -> tuple[str, str, str | None]:
    return note["lane"], note["key"], note.get("task")


def _is_replaceable(field: str) -> bool:
    return field.startswith("-")  # the index of an interrupt, a resume or an error


def _writes(values: Mapping[str, Encoded]) -> set[_Write]:
    return {(name, bytes(data) if _is_replaceable(name) else b"") for name, data in values.items()}


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)


def _read_checkpoint(kind: str, data: bytes, key: str) -> Any:
    if kind == "json":
        return read_json(data)
    if kind == MSGPACK:
        return _unpack(data)
    raise Unserializable(
        f"checkpoint {key!r} is stored as {kind!r}, which only its own serializer can read"
    )


def _dump(_channel: str, value: Any) -> Serialized:
    return Serialized(pack(value))


def _field(kind: str, data: bytes | None) -> Serialized:
    data = data or b""
    if kind == "json":
        return Serialized(pack(read_json(data)))
    return Serialized(pack(_unpack(data))) if kind == MSGPACK else to_field(kind, data)


def _microseconds(timestamp: str | None) -> int | None:
    if timestamp is None:
        return None
    moment = datetime.fromisoformat(timestamp)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
