"""The public handle on one run."""

from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _snapshots
from ._engine import Engine
from ._errors import Corrupt, NotFound
from ._format import heads, positions
from ._limits import check_name
from ._log.operations import Draft, Receipt, Write
from ._reports import Change, Snapshot, moment
from ._steps import (
    Label,
    Raced,
    expecting,
    field_names,
    state_draft,
    update_draft,
    with_whole_lists,
)
from ._values.diff import ABSENT
from ._values.tree import path_text

if TYPE_CHECKING:
    from ._recorder.logged_call import LoggedCall
    from ._recorder.session import Boundary, Session

Lists = Mapping[str, Sequence[Any]]

_CALLS_PER_READ = 100


class _Step(NamedTuple):
    """A captured step that is not committed yet."""

    writes: list[Write]  # empty in a replay, which writes nothing
    label: Label
    holder: "Session | None"
    items: Mapping[str, list[Any]]  # for the lists that are read, extended and stored whole


class Run:
    """A named chain of steps. Get one from `Store.run`; it exists from its first write."""

    def __init__(self, engine: Engine, name: str, sessions: dict[bytes, "Session"]) -> None:
        check_name(name, "run name")
        self._engine = engine
        self._guard = engine.guard.in_run(name)
        self._key = heads.run_key(name)
        self._name = name
        self._new_head = heads.Head(name)
        self._sessions = sessions

    @property
    def name(self) -> str:
        return self._name

    def save(self, state: Mapping[str, Any], *, label: Label = None) -> Snapshot:
        """Store `state` as the next step. Two writers of one run each get a step of their own."""
        return self._commit(self._capture(state, label))

    def update(
        self,
        fields: Mapping[str, Any] | None = None,
        *,
        append: Lists | None = None,
        remove: Iterable[str] = (),
        if_step: int | None = None,
        label: Label = None,
    ) -> Snapshot:
        """Store a step that is the latest one with some top-level fields changed.

        Updates from several threads or processes apply one after another, so none is lost.

        Args:
            fields: The fields to set. A field may be in only one of these arguments.
            append: The items to add to lists. A list that is absent is made.
            remove: The fields to take away, if they are there.
            if_step: Raise `Outdated`, and store nothing, unless this step is the latest.
            label: As for `save`.
        """
        return self._commit(self._capture_update(fields, append, remove, if_step, label))

    def latest(self) -> Snapshot | None:
        """The last step, or None if there is none."""
        with suppress(NotFound):
            step = self._engine.log.view(self._key).step(-1)
            return _snapshots.snapshot_of(step, self._guard.unseal)
        return None

    def restore(
        self, step: int | None = None, *, fields: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """A step's state, or the latest, as fresh objects. `fields` limits it to those keys.

        Negative steps count back through the steps that are kept.
        """
        names = None if fields is None else field_names(fields, "fields")
        view = self._engine.log.view(self._key)
        try:
            manifest, values = view.load_step(_snapshots.check_step(step), names)
        except Corrupt:
            self._engine.log.forget(self._key)
            raise
        return self._guard.open(view.head, manifest, values)

    def history(self) -> Iterator[Snapshot]:
        """The steps that are kept, oldest first. Damage is raised after all the sound ones."""
        return _snapshots.history(self._engine, self._key, self._guard.unseal)

    def diff(self, old: int, new: int, *, reveal: bool = False) -> list[Change]:
        """What changed from one step to another. Sealed values are masked unless revealed."""
        steps = _snapshots.check_step(old), _snapshots.check_step(new)
        found = _snapshots.step_differences(self._engine, self._key, steps, reveal=reveal)
        return [
            Change(path_text(path), *map(_snapshots.live_value, sides)) for path, *sides in found
        ]

    def fork(self, name: str, *, at: int | None = None) -> "Run":
        """A new run with this one's history up to step `at`, or up to the latest.

        The fork has the same step numbers and ids, shares the stored data, and outlives its origin.
        """
        from ._maintenance.fork import fork_run

        fork = Run(self._engine, name, self._sessions)
        fork_run(self._engine, self._key, name, _snapshots.check_step(at))
        return fork

    def calls(
        self, *, name: str | None = None, status: str | None = None
    ) -> Iterator["LoggedCall"]:
        """The logged calls, oldest first, read as they are asked for.

        A call that ran again is listed again. A tool that has not ended is left out.
        """
        from ._recorder.logged_call import list_calls

        return list_calls(self._engine, self._name, name, status)

    def forget(self, *calls: "LoggedCall | str") -> list[str]:
        """Have these calls run again, with the calls around them. Returns the ids of them all.

        A call that a snapshot reflects runs again only `from_start`. The calls inside a forgotten
        one still replay, and its old result stays readable. A call that replays does not make the
        calls inside it, so forget an inner tool's calls after you change its `version`.

        An effect cannot be forgotten. Inside a forgotten call or one around it, a new id for an
        earlier effect raises `EffectMismatch`; anywhere else, it is a new effect. This needs the
        run's lock, so it cannot be used during a recording.
        """
        from ._recorder import steering

        return steering.forget(self._engine, self._name, self._holder(), calls)

    def resolve(
        self, effect: "LoggedCall | str", *, result: Any = ABSENT, applied: bool | None = None
    ) -> str:
        """Settle an effect in doubt: give its `result`, or `applied=False`. Returns its name.

        `effect` is a call, its id, or a name such as "pay:inv-42". While a recording holds the run,
        only that recording can do this.
        """
        from ._recorder import steering

        return steering.resolve(self._engine, self._name, self._holder(), effect, applied, result)

    def answer(self, name: str, value: Any) -> None:
        """Answer a question, once. Another process may be recording the run meanwhile."""
        from ._recorder import steering

        steering.answer(self._engine, self._name, self._holder(), name, value)

    def asave(
        self, state: Mapping[str, Any], *, label: Label = None
    ) -> Coroutine[Any, Any, Snapshot]:
        """Like `save`. The state is captured by this call, before anything is awaited.

        Writes to one run keep their order. Cancelling does not stop a write that has begun.
        """
        try:
            return self._acommit(self._capture(state, label))
        except Exception as error:
            return _raising(error)

    def aupdate(
        self,
        fields: Mapping[str, Any] | None = None,
        *,
        append: Lists | None = None,
        remove: Iterable[str] = (),
        if_step: int | None = None,
        label: Label = None,
    ) -> Coroutine[Any, Any, Snapshot]:
        """Like `update`. The changes are captured by this call, before anything is awaited."""
        try:
            return self._acommit(self._capture_update(fields, append, remove, if_step, label))
        except Exception as error:
            return _raising(error)

    async def alatest(self) -> Snapshot | None:
        """Like `latest`, off the event loop."""
        from asyncio import to_thread

        return await to_thread(self.latest)

    async def arestore(
        self, step: int | None = None, *, fields: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Like `restore`, off the event loop."""
        from asyncio import to_thread

        return await to_thread(self.restore, step, fields=fields)

    async def acalls(
        self, *, name: str | None = None, status: str | None = None
    ) -> AsyncIterator["LoggedCall"]:
        """Like `calls`, off the event loop."""
        from asyncio import to_thread

        calls = self.calls(name=name, status=status)
        while batch := await to_thread(list, islice(calls, _CALLS_PER_READ)):
            for call in batch:
                yield call

    async def aforget(self, *calls: "LoggedCall | str") -> list[str]:
        """Like `forget`, off the event loop."""
        from asyncio import to_thread

        return await to_thread(self.forget, *calls)

    async def aresolve(
        self, effect: "LoggedCall | str", *, result: Any = ABSENT, applied: bool | None = None
    ) -> str:
        """Like `resolve`, off the event loop."""
        from asyncio import to_thread

        return await to_thread(self.resolve, effect, result=result, applied=applied)

    async def aanswer(self, name: str, value: Any) -> None:
        """Like `answer`, off the event loop."""
        from asyncio import to_thread

        await to_thread(self.answer, name, value)

    def _holder(self) -> "Session | None":
        """The recording of this run, if one is under way through this store."""
        return self._sessions.get(self._key)

    def _capture(self, state: object, label: Label) -> _Step:
        holder = self._holder()
        boundary = holder.boundary(merge=False) if holder else None
        draft = state_draft(self._guard, state, label)
        return _Step(self._writes(draft, holder, boundary), label, holder, {})

    def _capture_update(
        self, fields: object, append: object, remove: Iterable[str], step: int | None, label: Label
    ) -> _Step:
        holder = self._holder()
        boundary = holder.boundary(merge=True) if holder else None
        expect = [] if step is None else [expecting(step, self._name)]
        draft, items = update_draft(self._guard, fields, append, remove, label)
        if writes := self._writes(draft, holder, boundary):
            writes[0] = writes[0]._replace(expect=[*writes[0].expect, *expect])
        return _Step(writes, label, holder, items)

    def _writes(
        self, draft: Draft, holder: "Session | None", boundary: "Boundary | None"
    ) -> list[Write]:
        if holder and boundary:
            return holder.snapshot_writes(draft, boundary)
        return [Write(self._key, [draft], self._new_head)]

    def _commit(self, step: _Step) -> Snapshot:
        if not step.writes:
            return self._snapshot(step, None)
        self._engine.run_threads.wait(self._key)
        return self._snapshot(step, self._append(step))

    async def _acommit(self, step: _Step) -> Snapshot:
        if not step.writes:
            return self._snapshot(step, None)
        threads = self._engine.run_threads
        if step.items or threads.is_busy(self._key):
            return self._snapshot(step, await threads.call(self._key, lambda: self._append(step)))
        return self._snapshot(step, await self._engine.log.aappend(*step.writes))

    def _append(self, step: _Step) -> Receipt:
        first, *others = step.writes
        while step.items:
            with suppress(Raced):
                whole = with_whole_lists(self._engine, self._guard, first, step.items)
                return self._engine.log.append(whole, *others)
        return self._engine.log.append(*step.writes)

    def _snapshot(self, step: _Step, receipt: Receipt | None) -> Snapshot:
        if receipt is None:
            assert step.holder is not None
            position, step_id, time, parent = step.holder.pretend_step()
        else:
            position, step_id, time, parent = receipt.written[-1]
            if step.holder:
                step.holder.committed(step.writes[0], receipt)
        number = positions.step_at(position)
        return Snapshot(number, step_id.hex(), moment(time), step.label, parent.hex() or None)

    def __repr__(self) -> str:
        return f"<casstore.Run {self._name!r}>"


async def _raising(error: Exception) -> Snapshot:
    raise error
