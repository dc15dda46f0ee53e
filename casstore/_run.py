"""The public handle on one run."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from typing import Any

from . import _snapshots
from ._chain.notes import Note
from ._chain.writer import Append, Written
from ._engine import Engine
from ._errors import Corrupt, InvalidInput, Unserializable
from ._format import heads, positions
from ._limits import check_name
from ._maintenance.lifecycle import fork_run
from ._reports import Change, Snapshot, moment
from ._values.secret import Secret
from ._values.tree import path_text

Label = str | Secret[str] | None


class Run:
    """A named chain of steps. Get one from `Store.run`; it exists from its first write."""

    def __init__(self, engine: Engine, name: str) -> None:
        check_name(name, "run name")
        self._engine = engine
        self._key = heads.run_key(name)
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def save(self, state: Mapping[str, Any], *, label: Label = None) -> Snapshot:
        """Store `state` as the next step. It is durable on return."""
        return self._capture(state, label, merge=False)()

    def update(self, fields: Mapping[str, Any], *, label: Label = None) -> Snapshot:
        """Store a step that is the latest one with these top-level fields set."""
        return self._capture(fields, label, merge=True)()

    def restore(
        self, step: int | None = None, *, fields: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """A step's state, or the latest, as fresh objects. Negative steps count from the end."""
        names = None if fields is None else _field_names(fields)
        reader = self._engine.reader(self._key)
        try:
            manifest, values = reader.load_step(_snapshots.check_step(step), names)
        except Corrupt:
            self._engine.forget(self._key)
            raise
        return self._engine.guard.open(reader.head, manifest, values)

    def history(self) -> Iterator[Snapshot]:
        """The steps that are kept, oldest first."""
        reader = self._engine.reader(self._key)
        if reader.find_head() is not None:
            for manifest in reader.scan(0, reader.head.latest):
                if manifest.is_step:
                    yield _snapshots.snapshot_of(manifest, self._engine.guard.unseal)

    def diff(self, old: int, new: int, *, reveal: bool = False) -> list[Change]:
        """What changed from one step to another. Sealed values are masked unless revealed."""
        steps = _snapshots.check_step(old), _snapshots.check_step(new)
        found = _snapshots.step_differences(self._engine, self._key, steps, reveal=reveal)
        return [
            Change(path_text(path), *map(_snapshots.live_value, sides)) for path, *sides in found
        ]

    def fork(self, name: str, *, at: int | None = None) -> "Run":
        """A new run with this one's history up to step `at`, or up to the latest."""
        fork = Run(self._engine, name)
        fork_run(self._engine, self._key, name, _snapshots.check_step(at))
        return fork

    def asave(
        self, state: Mapping[str, Any], *, label: Label = None
    ) -> Coroutine[Any, Any, Snapshot]:
        """Like `save`. The state is captured by this call, before anything is awaited."""
        return self._later(state, label, merge=False)

    def aupdate(
        self, fields: Mapping[str, Any], *, label: Label = None
    ) -> Coroutine[Any, Any, Snapshot]:
        """Like `update`. The fields are captured by this call, before anything is awaited."""
        return self._later(fields, label, merge=True)

    async def arestore(
        self, step: int | None = None, *, fields: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Like `restore`, off the event loop."""
        return await asyncio.to_thread(self.restore, step, fields=fields)

    def _later(
        self, state: Mapping[str, Any], label: Label, *, merge: bool
    ) -> Coroutine[Any, Any, Snapshot]:
        try:
            commit = self._capture(state, label, merge=merge)
        except Exception as error:
            return _raising(error)
        return self._engine.in_order(self._key, commit)

    def _capture(
        self, state: Mapping[str, Any], label: Label, *, merge: bool
    ) -> Callable[[], Snapshot]:
        """Encode the state now, and return what commits it."""
        if type(state) is not dict:
            raise Unserializable(
                f"a state must be a dict with str keys, not {type(state).__name__}"
            )
        note: Note = {}
        if label is not None:
            text = label.get_secret_value() if hasattr(label, "get_secret_value") else label
            check_name(text, "label", allow_empty=True)
            note["label"] = label
        write = self._prepare(state, note, merge)

        def commit() -> Snapshot:
            position, step_id, time, parent = write()
            step = positions.step_at(position)
            return Snapshot(step, step_id.hex(), moment(time), label, parent.hex() or None)

        return commit

    def _prepare(self, state: dict[str, Any], note: Note, merge: bool) -> Callable[[], Written]:
        engine = self._engine
        if prepare := engine.recorded.get(self._key):
            return prepare(state, note, merge)
        draft = engine.guard.draft(state, note, is_step=True, merge=merge)
        append = Append(self._key, engine.editor(self._key, self._name, heads.SNAPSHOTS), [draft])
        return lambda: engine.writer.write(append)[0]

    def __repr__(self) -> str:
        return f"<casstore.Run {self._name!r}>"


def _field_names(fields: Iterable[str]) -> list[str]:
    names = list(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else None
    if names is None or any(type(name) is not str for name in names):
        raise InvalidInput("fields must be a list of top-level field names")
    return names


async def _raising(error: Exception) -> Snapshot:
    raise error
