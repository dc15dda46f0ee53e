"""The only test code that knows the core's private names, so that a change there ends here.

Tests of one private algorithm, or of the stored format, import that module themselves.
"""

from collections import defaultdict
from contextlib import closing
from pathlib import Path

from casstore._format import heads, positions
from casstore._format.chunks import decode_chunk
from casstore._format.rows import decode_block
from casstore._log.index import Index
from casstore._log.operations import Draft, Write
from casstore._log.segment import Item
from casstore._log.view import View, stored_heads
from casstore._maintenance.retention import Policy
from casstore._snapshots import live_value as live_value
from casstore._values.tree import Unpacker
from casstore.backends._lmdb import LmdbBackend, packing, tables

# The modules that order, build and cache a commit.
WRITE_PATH = ("casstore._log",)

LIMITS = {
    "segment_records": "_log.open_segment._MAX_RECORDS",
    "record_bytes": "_log.open_segment.MAX_RECORD_BYTES",
    "shared_chunk_bytes": "_log.open_segment._SHARED_CHUNK_BYTES",
    "stream_memory_bytes": "_format.rows.STREAM_MEMORY_BYTES",
    "cache_bytes": "_log.run_cache.CACHE_BYTES",
    "recent_value_bytes": "_log.recent_values._MAX_BYTES",
    "literal_bytes": "_log.delta._MAX_LITERAL_BYTES",
    "field_pieces": "_log.delta.MAX_RECORD_PIECES",
    "record_pieces": "_log.record_builder.MAX_RECORD_PIECES",
    "many_fields": "_log.record_builder._MANY_FIELDS",
    "merged_fields": "_log.record_builder.MAX_FIELDS",
    "merged_state_bytes": "_log.record_builder.MAX_STATE_BYTES",
    "send_bytes": "_log.chunk_io._SEND_BYTES",
    "fetch_chunks": "_log.chunk_io._FETCH_CHUNKS",
    "pieces_merged_in_turn": "_log.pieces._MERGED_IN_TURN",
    "page_heads": "_log.view._PAGE_HEADS",
    "listed_doubts": "_log.doubt_pages._MAX_LISTED",
    "spool_memory_bytes": "_maintenance.transfer._SPOOL_MEMORY_BYTES",
    "import_batch_records": "langgraph._sqlite._BATCH_RECORDS",
}


def set_limits(monkeypatch, **limits):
    """Lower internal limits, so that a small test crosses them."""
    for name, value in limits.items():
        monkeypatch.setattr(f"casstore.{LIMITS[name]}", value)


def open_backend(location):
    """The backend that `casstore.open` would use. The built-in ones have no public name."""
    if "://" not in str(location):
        return LmdbBackend(Path(location).resolve())
    from casstore.backends._postgres import PostgresBackend  # needs an extra

    return PostgresBackend(location)


def backend_of(store):
    return store._engine.backend


def cached_bytes(store):
    """What the store believes that it holds in memory for recent runs."""
    return store._engine.log._committer.cache.memory


def forbid_decoding_states(monkeypatch, store):
    monkeypatch.setattr(store._engine.guard, "open", None)


def _view(store, name):
    return View(backend_of(store), heads.run_key(name))


def decoded_bytes(store):
    """Every head, record and chunk, decompressed, and every field put back together."""
    backend, found = backend_of(store), []
    for key, head in stored_heads(backend, heads.RUNS):
        view = View(backend, key)
        found.append(head)
        for segment in view.segments():
            found += [segment.stream, *map(view.source.chunk, segment.chunks)]
            for manifest in view.manifests(segment):
                found += view.load(manifest).values()
    return b"\n".join(found)


def everything_in(path):
    """The raw files, and also each chunk and segment decompressed, since zstd hides plain text."""
    parts = [file.read_bytes() for file in Path(path).iterdir()]
    with closing(open_backend(path)) as backend:
        prefixes = packing.CHUNKS, packing.POINTERS
        ids = backend._directory.read(
            lambda txn: [key[1:] for prefix in prefixes for key, _ in tables.scan(txn, prefix)]
        )
        parts += [decode_chunk(*item) for item in backend.chunks(ids).items()]
        for key, _ in stored_heads(backend, b""):
            if key != b"!":
                parts += [bytes(segment.stream) for segment in View(backend, key).segments()]
    return b"".join(parts)


def stored_values(store, name="r", step=-1):
    """A step's fields, still encoded and sealed."""
    return _view(store, name).load_step(step)[1]


def stored_salt(store):
    """The encoded salt of the effect ids in a store that has one family of runs."""
    backend = backend_of(store)
    [(key, _)] = backend.heads(heads.EFFECTS, b"", 1)
    return View(backend, key).load_step(-1)[1]["salt"]


def stored_records(store, name):
    """A list of `_format.records.Record` for each segment."""
    return [segment.records for segment in _view(store, name).segments()]


def piece_count(store, name, field):
    """How many ranges a field of the latest step is put together from."""
    return len(_view(store, name).step(-1).fields[field.encode()].resolve())


class _TagCollector(Unpacker):
    def __init__(self, unseal, tags):
        super().__init__(unseal)
        self.tags = tags

    def build(self, tag, payload):
        self.tags.add(tag)


def format_features(store):
    """The key spaces, row modes, chunk codecs, edits, note keys and value tags that are in use."""
    backend, found = backend_of(store), defaultdict(set)
    values = _TagCollector(store._engine.guard.unseal, found["tags"])
    for key, _ in stored_heads(backend, b""):
        found["spaces"].add(key[:1])
        if key[:1] not in b"re":
            continue
        view = View(backend, key)
        for row in view.rows(0, 1000):
            found["modes"].add(decode_block(row).mode)
            found["chunks"].update(data[0] for data in backend.chunks(row.chunks).values())
        for segment in view.segments():
            found["edits"].update(len(edit) for record in segment.records for edit in record.fields)
        for manifest in view.scan():
            found["notes"].update(manifest.note)
            for data in view.load(manifest).values():
                values.unpack(data)
    return found


def save_unchecked(store, name, values, contract):
    """Add a step of encoded values that claims to have passed `contract`."""
    draft = Draft(values, {}, contract._encoded, is_step=True)
    store._engine.log.append(Write(heads.run_key(name), [draft]))


def shared_index(store, name):
    """A listing of a run's checkpoint ids, newest first, and a search that shares its view."""
    index = Index(_view(store, name))
    return (
        step.key for step in index.descending()
    ), lambda key: index.find("", key).step is not None


def steps_dropped(notes, **policy):
    """The steps that gc would drop from a run whose steps have these notes."""
    items = [Item(positions.of_step(step), 0, note, 0, ()) for step, note in enumerate(notes)]
    head = heads.Head("flow", heads.AGENT_FRAMEWORK)._replace(latest=items[-1].position)
    return set(map(positions.step_at, Policy.parse(0, **policy).choose(head, items)))


# The command line offers these two, but with no way to interrupt them at a chosen point.


def import_sqlite(*args, **options):
    from casstore.langgraph._sqlite import import_sqlite  # needs an extra

    return import_sqlite(*args, **options)


def import_folder(*args, **options):
    from casstore.agent_framework._folder import import_folder  # needs an extra

    return import_folder(*args, **options)
