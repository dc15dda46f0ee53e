"""Keeps a framework's histories as the runs of one kind."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._errors import Corrupt, MissingKey, NotFound
from .._format import heads, positions
from .._format.heads import Head
from .._kinds import kind_named
from .._log.field_values import distinct_values
from .._log.head_updates import check_kind
from .._log.index import Index
from .._log.notes import Note
from .._log.operations import Draft, Expect, Receipt, Write, Written
from .._log.rewrite import drop_records
from .._log.segment import Item, Manifest
from .._log.view import Values, View
from .._maintenance.fork import fork_run
from .._store import Store
from .._values.decode import Builders
from .._values.encode import Lower
from .._values.tree import Encoded, Unseal, read_tree
from .head_scan import HeadScan


class Deleted(NotFound):
    """The run that a write was for is gone, though another may have its name."""


class Terms(NamedTuple):
    """What goes with the records of one append."""

    family: bytes | None = None  # raise `Deleted` unless the run still has it
    status: str | None = None  # the head's, from now on
    shared_text: re.Pattern[bytes] | None = None  # see `Write`


class Runs:
    """A store's runs of one kind. Using the name of another kind's run raises `InvalidInput`."""

    def __init__(self, store: Store, kind: str) -> None:
        self._engine = store._engine
        self._log = store._engine.log
        self._kind = kind_named(kind)

    def draft(
        self,
        name: str,
        fields: Mapping[str, Any],
        note: Note,
        *,
        is_step: bool = True,
        extra: Lower | None = None,
    ) -> Draft:
        """Encode a record now, under the store's contract. `extra` lowers the framework's types."""
        guard = self._engine.guard.in_run(name)
        return guard.draft(fields, note, is_step=is_step, kind=self._kind.name, extra=extra)

    def append(self, name: str, drafts: Sequence[Draft]) -> list[Written]:
        return self.commit(name, drafts, Terms()).written

    def commit(
        self, name: str, drafts: Sequence[Draft], terms: Terms, *, linger: float = 0
    ) -> Receipt:
        return self._log.append(*self._writes(name, drafts, terms), linger=linger)

    async def acommit(self, name: str, drafts: Sequence[Draft], terms: Terms) -> Receipt:
        return await self._log.aappend(*self._writes(name, drafts, terms))

    def _writes(self, name: str, drafts: Sequence[Draft], terms: Terms) -> list[Write]:
        family, status, shared_text = terms
        new, expect = Head(name, self._kind.name), []
        if family is not None:
            expect = [Expect({"family": family}, Deleted, f"run {name!r} was deleted")]
        key = heads.run_key(name)
        writes = [Write(key, drafts, new, expect, status=status, shared_text=shared_text)]
        for draft in drafts if self._kind.has_aliases else ():
            key = heads.alias_key(draft.note["key"])
            writes.append(Write(key, new=Head(name), replaces=True, cache=False))
        return writes

    def names(self) -> Iterator[str]:
        return (head.name for head in self.heads())

    def heads(self) -> Iterator[Head]:
        scan = HeadScan(self._engine.backend)
        for head in scan:
            if head.kind == self._kind.name:
                yield head
            elif head.kind == heads.MEMORY:  # there may be far more of those than of all others
                scan.skip(heads.MEMORY_PREFIX)

    def head(self, name: str) -> Head | None:
        head = self._log.view(heads.run_key(name)).find_head()
        if head is not None:
            check_kind(head, self._kind.name)
        return head

    def index(self, name: str) -> Index:
        """Raises `NotFound` if there is no such run."""
        index = Index(self._log.view(heads.run_key(name)))
        check_kind(index.view.head, self._kind.name)
        return index

    @staticmethod
    def has_dropped_steps(head: Head) -> bool:
        return head.steps <= positions.step_at(head.clock)

    def alias(self, outside_id: str) -> Head | None:
        """It names the run that last saved a step with this id, which may have been dropped."""
        return self._log.view(heads.alias_key(outside_id)).find_head()

    def load(
        self,
        view: View,
        manifest: Manifest,
        names: Iterable[str],
        decode: Callable[[Encoded, Unseal | None], Any],
    ) -> dict[str, Any]:
        """For fields that the framework's own serializer wrote."""
        try:
            stored = view.load(manifest, names)
        except Corrupt:
            self._log.forget(view.key)
            raise
        guard, values = self._engine.guard.in_run(view.head.name), {}
        for name, data in stored.items():
            guard.check(view.head, manifest, name, data)
            try:
                values[name] = decode(data, guard.unseal)
            except MissingKey as error:
                shown = self._kind.shown_name(manifest.note, name)
                raise MissingKey(f"cannot read {shown!r} of {view.head.name!r}: {error}") from None
        return values

    def field_values(self, head: Head, field: str, start: int) -> set[bytes]:
        """Of the steps from about `start` on, and perhaps more. Nothing in them is checked."""
        return distinct_values(self._log.view(heads.run_key(head.name)), field, start)

    def tree(self, stored: Encoded) -> Any:
        """Builds no object, so it is safe for any bytes."""
        return read_tree(stored, self._engine.guard.unseal)

    def decode(
        self, view: View, manifest: Manifest, values: Values, builders: Builders
    ) -> dict[str, Any]:
        return self._engine.guard.in_run(view.head.name).open(view.head, manifest, values, builders)

    def fork(self, source: str, name: str) -> None:
        heads.check_not_reserved(name, self._kind.name)
        if self.head(source):
            fork_run(self._engine, heads.run_key(source), name, None)

    def drop(self, name: str, choose: Callable[[Head, Sequence[Item]], set[int]]) -> bool:
        """Drop the records at the positions that `choose` gives. Says whether there were any."""
        self._log.require("write")
        key = heads.run_key(name)
        dropped = bool(self.head(name) and drop_records(self._engine.backend, key, choose))
        if dropped:
            self._log.forget(key)
        return dropped

    def all_but_needed(self, items: Sequence[Item], kept_steps: Iterable[int]) -> set[int]:
        return {item.position for item in items} - self._kind.needed(items, kept_steps)

    def without_finished(self, steps: Sequence[Item], kept: set[int]) -> set[int]:
        return self._kind.without_finished(steps, kept)

    def delete(self, name: str) -> None:
        with suppress(NotFound):
            self._log.append(self._deletion(name))

    async def adelete(self, name: str) -> None:
        with suppress(NotFound):
            await self._log.aappend(self._deletion(name))

    def _deletion(self, name: str) -> Write:
        return Write(heads.run_key(name), new=Head(name, self._kind.name), deletes=True)

    def delete_if_empty(self, name: str) -> None:
        is_empty = Expect({"steps": 0}, NotFound, "a save got in first")
        with suppress(NotFound):
            self._log.append(self._deletion(name)._replace(expect=[is_empty]))

    def delete_alias(self, outside_id: str, alias: Head) -> None:
        """Unless the id has been saved again since `alias` was read."""
        is_unchanged = Expect({"updated": alias.updated}, NotFound, "a save got in first")
        with suppress(NotFound):
            self._log.append(
                Write(heads.alias_key(outside_id), expect=[is_unchanged], deletes=True)
            )

    def forget(self, name: str) -> None:
        """Free the memory that makes the next write to this run quick."""
        self._log.forget(heads.run_key(name))
