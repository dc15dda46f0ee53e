"""Reads of a run's steps that go beyond decoding one: its history, and diffs."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ._engine import Engine
from ._errors import Corrupt, InvalidInput, MissingKey, Unserializable
from ._format.framing import parsing
from ._format.heads import Head
from ._format.tags import Tag
from ._log.around_damage import scan_around_damage
from ._log.segment import Manifest
from ._log.view import Values
from ._reports import Snapshot, moment
from ._values.decode import decode
from ._values.diff import ABSENT, differences
from ._values.encode import encode_in_memory
from ._values.plain import MASK, to_plain
from ._values.tree import Path, Tagged, Unseal, is_sealed, read_tree

_MASKED = encode_in_memory(MASK)


def check_step(step: object) -> int:
    """None means the latest step."""
    if step is None:
        return -1
    if isinstance(step, bool) or not hasattr(step, "__index__"):
        raise InvalidInput(f"a step is an int, not {type(step).__name__}")
    return int(step.__index__())


def snapshot_of(manifest: Manifest, unseal: Unseal | None) -> Snapshot:
    label = manifest.note.get("label")
    if label is not None and type(label) is not str:
        try:
            with parsing("a label"):
                label = decode(encode_in_memory(label), unseal)
        except MissingKey:
            label = MASK
    parent = manifest.parent.hex() or None
    return Snapshot(manifest.step, manifest.id.hex(), moment(manifest.time), label, parent)


def history(engine: Engine, key: bytes, unseal: Unseal | None) -> Iterator[Snapshot]:
    view = engine.log.view(key)
    if view.find_head() is None:
        return
    damage = None
    for found in scan_around_damage(view, view.head.latest):
        if isinstance(found, Corrupt):
            damage = damage or found
        elif found.is_step:
            yield snapshot_of(found, unseal)
    if damage:
        raise damage


def unsealer(engine: Engine, reveal: bool) -> Unseal | None:
    if not reveal:
        return None
    return engine.guard.unseal or _no_key


def _no_key(payload: Any) -> bytes:
    raise MissingKey("revealing a sealed value needs the key")


def step_trees(
    engine: Engine, key: bytes, step: int, *, reveal: bool, fields: list[str] | None = None
) -> tuple[Manifest, dict[str, Any]]:
    """A step's fields without the user's classes."""
    view = engine.log.view(key)
    manifest, values = view.load_step(step, fields)
    return manifest, checked_trees(engine, view.head, manifest, values, reveal=reveal)


def checked_trees(
    engine: Engine, head: Head, record: Manifest, values: Values, *, reveal: bool
) -> dict[str, Any]:
    for name, data in values.items():
        engine.guard.check(head, record, name, data)
    unseal = unsealer(engine, reveal)
    return {name: read_tree(data, unseal) for name, data in values.items()}


def step_differences(
    engine: Engine, key: bytes, steps: tuple[int, int], *, reveal: bool
) -> Iterator[tuple[Path, Any, Any]]:
    view = engine.log.view(key)
    old, new = map(view.step, steps)
    same = {field.line for field in old.fields.values()} & {f.line for f in new.fields.values()}
    before, after = (
        step_trees(engine, key, side.step, reveal=reveal, fields=_names_outside(side, same))[1]
        for side in (old, new)
    )
    with parsing("a stored value"):
        for name in before | after:
            found = differences(before.get(name, ABSENT), after.get(name, ABSENT), (name,))
            for path, *sides in found:
                if all(type(side) is Tagged and side.tag == Tag.FOLDER for side in sides):
                    from ._folders.comparing import file_differences

                    sealer = engine.guard.sealer if reveal else None
                    payloads = sides[0].payload, sides[1].payload
                    yield from file_differences(engine.backend, sealer, path, payloads)
                elif not _seal_the_same(engine, *sides):
                    yield path, sides[0], sides[1]


def _seal_the_same(engine: Engine, old: Any, new: Any) -> bool:
    """One value has several sealed forms: under two keys, or as a text that grew or did not."""
    if (unseal := engine.guard.unseal) and is_sealed(old) and is_sealed(new):
        with suppress(MissingKey):
            return unseal(old.payload) == unseal(new.payload)
    return False


def _names_outside(manifest: Manifest, lines: set[tuple[bytes, bytes, bytes]]) -> list[str]:
    named = zip(manifest.names, manifest.fields.values(), strict=True)
    return [name for name, field in named if field.line not in lines]


def live_value(tree: Any) -> Any:
    """Sealed values are masked, and objects whose class is missing become plain data."""
    if tree is ABSENT:
        return tree
    try:
        return decode(encode_in_memory(tree), lambda payload: _MASKED)
    except Unserializable:
        return to_plain(tree)
