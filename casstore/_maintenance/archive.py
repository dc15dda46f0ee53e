"""Exports runs to one portable file, and imports such a file without trusting it."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from .._disk import flush, flush_parents
from .._engine import Engine
from .._errors import (
    AlreadyExists,
    Corrupt,
    DiskFull,
    InvalidInput,
    NotFound,
    StorageError,
    problem_of,
)
from .._format import heads
from .._format.archive import MAGIC, ArchiveWriter, ChunkItem, RunItem, read_archive
from .._format.chunks import decode_chunk
from .._format.heads import decode_head, encode_head
from .._guard import Guard
from .._kinds import kind_named
from .._limits import check_name
from .._log.chunk_io import ChunkSink
from .._reports import CopyReport
from .._secrets.contract import stored_contract
from ..backends import Backend, Change, Conflict
from ..backends._lmdb import LmdbBackend
from .fork import membership
from .transfer import copy_runs, using_tmpdir
from .verify import verify_store
from .whole_run import (
    Tick,
    checked_chunks,
    chosen_keys,
    may_have_effects,
    read_effects,
    whole_run,
)

_ATTEMPTS = 5
_BATCH_RUNS = 1000
_BATCH_BYTES = 8 << 20
_INCONSISTENT = "it repeats a run, or lacks a chunk"


def export_runs(
    engine: Engine, path: Path, names: Iterable[str] | None, tick: Tick = lambda: None
) -> CopyReport:
    keys = chosen_keys(engine.backend, names)
    for _ in range(_ATTEMPTS):
        with suppress(Conflict):
            return _export(engine, path, keys, tick)
    raise StorageError("the store kept changing during the export")


def _export(engine: Engine, path: Path, keys: list[bytes], tick: Tick) -> CopyReport:
    backend = engine.backend
    written: set[bytes] = set()

    def write_chunks(addresses: list[bytes]) -> None:
        tick()
        new = [address for address in dict.fromkeys(addresses) if address not in written]
        for address, stored in checked_chunks(backend, new):
            archive.add_chunk(address, stored)
            written.add(address)

    def write_effect(key: bytes) -> None:
        head, rows = whole_run(engine.log.view(key), write_chunks)
        archive.add_run(key, encode_head(key, head), rows)

    found = filter(None, (engine.log.view(key).find_head() for key in keys))
    features = {name for head in found for name in head.features}
    runs, families = [], set()
    with _new_file(path, features) as archive:
        for key in keys:
            with suppress(NotFound):  # deleted meanwhile
                head, rows = whole_run(engine.log.view(key), write_chunks)
                if may_have_effects(backend, key, head):
                    families.add(head.family)
                archive.add_run(key, encode_head(key, head), rows)
                runs.append(head.name)
        for family in families:
            read_effects(backend, family, write_effect)
    return CopyReport(runs, [], len(written), archive.size)


@contextmanager
def _new_file(path: Path, features: Iterable[str]) -> Iterator[ArchiveWriter]:
    """The file appears whole or not at all, and replaces only an earlier export."""
    try:
        if path.exists() and not _is_replaceable(path):
            raise AlreadyExists(f"{str(path)!r} exists and is not a casstore export")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".casstore-") as scratch:
            new = Path(scratch, "export")
            new.touch(mode=0o600)
            with new.open("wb") as file:
                archive = ArchiveWriter(file, features)
                yield archive
                archive.finish()
            flush(new)
            new.replace(path)
        flush_parents(path)
    except OSError as error:
        raise StorageError(f"cannot write {str(path)!r}: {error.strerror}") from None


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():  # opening a pipe would wait for ever
        return False
    with path.open("rb") as old:
        return old.read(len(MAGIC)) in (MAGIC, b"")


def import_file(engine: Engine, path: Path, tick: Tick = lambda: None) -> CopyReport:
    """The file is unpacked into a scratch store and verified there, before anything is added."""
    with using_tmpdir(), ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="casstore-")))
        try:
            backend = stack.enter_context(closing(LmdbBackend(scratch)))
            staged = Engine(backend, Guard(None, engine.guard.sealer))
            staged.log.require("write")
            _stage(path, backend, tick)
        except DiskFull:
            raise DiskFull(
                f"the temporary directory {str(scratch.parent)!r} is too full to unpack"
                f" {str(path)!r}, so nothing was imported; set TMPDIR to another"
            ) from None
        return copy_runs(staged, engine, None, atomic=True, tick=tick)


def _stage(path: Path, backend: Backend, tick: Tick) -> None:
    try:
        with path.open("rb") as file:
            _unpack(read_archive(file), backend, tick)
        if damage := verify_store(backend, tick).damage:
            raise Corrupt(f"in run {damage[0].run!r}, {damage[0].problem}")
    except OSError as error:
        raise InvalidInput(f"cannot read {os.fspath(path)!r}: {error.strerror}") from None
    except (Corrupt, Conflict) as found:
        problem = problem_of(found) if isinstance(found, Corrupt) else _INCONSISTENT
        raise Corrupt(
            f"{str(path)!r} is damaged, so nothing was imported: {problem}; run `casstore verify`"
            " on the store that it came from, then `casstore export` again"
        ) from None


def _unpack(items: Iterator[ChunkItem | RunItem], backend: Backend, tick: Tick) -> None:
    sink = ChunkSink(backend)
    changes: dict[bytes, Change] = {}
    size = 0
    families: dict[bytes, list[bytes]] = {}
    with_effects = set()
    for item in items:
        tick()
        if isinstance(item, ChunkItem):
            decode_chunk(*item)
            sink.add_encoded(*item)
            continue
        key, stored, rows = item
        head = _checked_head(key, stored)
        if key.startswith(heads.RUNS):
            families.setdefault(head.family, []).append(key)
        else:
            with_effects.add(heads.family_in_key(key))
        if key in changes:
            raise Corrupt(_INCONSISTENT)
        changes[key] = Change(key, None, stored, rows, bookmark=head.latest)
        size += len(stored) + sum(len(row.data) for row in rows)
        if len(changes) >= _BATCH_RUNS or size > _BATCH_BYTES:
            sink.send()
            backend.commit(changes.values(), {})
            changes, size = {}, 0
    sink.send()
    members = [
        membership(backend, family, key)
        for family in with_effects
        for key in families.get(family, ())
    ]
    backend.commit([*changes.values(), *members], {})


def _checked_head(key: bytes, stored: bytes) -> heads.Head:
    head = decode_head(key, stored)
    kind_named(head.kind)
    numbers = [value for value in head if type(value) is int]
    try:
        stored_contract(head.contract)
        check_name(head.name, "run name", allow_empty=not key.startswith(heads.RUNS))
    except InvalidInput as error:
        raise Corrupt(str(error)) from None
    own_effects = heads.effect_key(head.family, b"")
    if (
        len(head.family) != heads.FAMILY_BYTES
        or not (key == heads.run_key(head.name) or (key.startswith(own_effects) and len(key) < 64))
        or not all(doubt.startswith(own_effects) and len(doubt) < 64 for doubt in head.doubts)
        or not all(0 <= number < 1 << 62 for number in numbers)
        or head.attempt >> 30
    ):
        raise Corrupt("a run's head is malformed")
    return head
