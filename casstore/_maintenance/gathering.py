"""Reads whole runs, with their effects and chunks, for a copy, an export or gc."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from .._chain.notes import read_note
from .._chain.reader import Reader, Rewritten, stored_heads
from .._errors import Corrupt, InvalidInput, NotFound
from .._format import heads
from .._format.chunks import decode_chunk
from .._format.heads import Head
from .._format.rows import Row
from .._limits import check_name
from ..backends import Backend
from .verify import stored_segments

BATCH_CHUNKS = 64


def chosen_keys(backend: Backend, names: Iterable[str] | None) -> list[bytes]:
    if names is None:
        return [key for key, _ in stored_heads(backend, heads.RUNS)]
    if isinstance(names, str):
        raise InvalidInput("runs must be a list of names")
    keys = {}
    for name in names:
        check_name(name, "run name")
        keys[heads.run_key(name)] = name
    for key, name in keys.items():
        if backend.read(key, None, 0)[0] is None:
            raise NotFound(f"there is no run named {name!r}")
    return list(keys)


def effect_keys(backend: Backend, family: bytes) -> Iterator[bytes]:
    return (key for key, _ in stored_heads(backend, heads.effect_key(family, b"")))


def alias_keys(reader: Reader) -> set[bytes]:
    """Those of the outside ids that a run holds."""
    notes = (read_note(record.note) for segment in reader.segments() for record in segment.records)
    return {heads.alias_key(note["key"]) for note in notes if "key" in note}


def has_members(backend: Backend, family: bytes) -> bool:
    """gc removes a family's effects only after its last member."""
    return bool(backend.heads(heads.member_key(family, b""), b"", 1))


def may_have_effects(backend: Backend, key: bytes, head: Head) -> bool:
    """For a run that was just read. Raises `NotFound` if gc may have taken them since."""
    if has_members(backend, head.family):
        return True
    if Reader(backend, key).read_head().family != head.family:
        raise NotFound(f"run {head.name!r} was deleted")
    return False


def whole_run(reader: Reader, take_chunks: Callable[[list[bytes]], None]) -> tuple[Head, list[Row]]:
    """A run as of one moment, with its rows checked and its chunks handed to `take_chunks`."""
    while True:
        rows: list[Row] = []
        last, epoch = 0, reader.read_head().epoch
        try:
            for group in stored_segments(reader):
                segment = reader.decode(group)
                if segment.damage or segment.previous != last:
                    raise segment.damage or Corrupt("records are missing")
                take_chunks(segment.table)
                rows += group
                last = segment.last
            if last != reader.head.last:
                raise Corrupt("its newest records are missing")
        except Rewritten:
            continue
        except Corrupt as damage:
            if reader.read_head().epoch == epoch:
                raise reader.damaged(damage) from None
        else:
            return reader.head, rows


def checked_chunks(backend: Backend, addresses: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
    for at in range(0, len(addresses), BATCH_CHUNKS):
        batch = addresses[at : at + BATCH_CHUNKS]
        found = backend.chunks(batch)
        for address in batch:
            decode_chunk(address, found.get(address))
            yield address, found[address]
