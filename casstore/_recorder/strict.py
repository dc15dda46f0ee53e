"""The checks of `Store.replay`: every logged call is made, and every saved state is as recorded."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from .._errors import ReplayMiss
from .._format import positions
from .._format.framing import utf8
from .._format.heads import Head
from .._log.operations import Draft
from .._log.pieces import Inline
from .._log.segment import Manifest
from .._values.comparable import Comparer
from .._values.diff import ABSENT, differences
from .._values.encode import encode_in_memory
from .._values.tree import Encoded, Path, path_text, read_tree
from . import entries
from .identity import no_key
from .log_reader import LogReader
from .slots import Slot

_SHOWN = 3


class _Step(NamedTuple):
    position: int
    digest: int  # of its fields as stored
    is_optional: bool  # a crash, an error or another writer may be why it is there
    is_unsafe: bool


class StrictReplay:
    """Not safe for threads; the session's lock guards it."""

    def __init__(self, log: LogReader, head: Head, *, checks_states: bool) -> None:
        if checks_states and head.steps <= positions.step_at(head.latest):
            raise ReplayMiss(
                f"gc has dropped steps of run {head.name!r}, so its states cannot be compared;"
                " replay it with states=False"
            )
        self._log = log
        self._run = head.name
        self._checks_states = checks_states
        self._unseal = log.guard.unseal or no_key
        self._comparer = Comparer("lenient")
        self._steps: list[_Step] = []
        self._unused: list[int] = []
        self._read(log.scan(0, head.last))
        # The indexes of the steps that may come next. A job with no `resume` saves its first
        # state again after each crash, so the steps from any such one may be the whole run.
        first = next((step.digest for step in self._steps if not step.is_optional), None)
        self._next = {0} | {at for at, step in enumerate(self._steps) if step.digest == first}
        self._required = [at for at, step in enumerate(self._steps) if not step.is_optional]
        self._difference = ""  # of a save that passed only as an unsafe step
        self._state: dict[str, Encoded] = {}
        self.miss: ReplayMiss | None = None  # the first, which the job may have caught

    def _read(self, records: Iterable[Manifest]) -> None:
        start = 0
        for record in records:
            note = record.note
            self._unused = note.get("unused", self._unused)
            if not record.is_step:
                continue
            if note.get("start", start) != start:
                start, self._steps = note["start"], []
            digest = hash(frozenset(field.line for field in record.fields.values()))
            is_repeat = bool(self._steps) and self._steps[-1].digest == digest
            is_optional = is_repeat or "since" not in note or "handling" in note
            self._steps.append(_Step(record.position, digest, is_optional, "unsafe" in note))

    def missed(self, problem: str) -> ReplayMiss:
        miss = ReplayMiss(problem)
        self.miss = self.miss or miss
        return miss

    def check_state(self, draft: Draft, *, is_safe: bool, is_sequential: bool) -> None:
        """Unsafe saves are not compared. Among tasks or threads, timing decides which those are."""
        if not self._checks_states:
            return
        self._apply(draft)
        found: dict[int, list[str]] = {}

        def fits(at: int) -> bool:
            if not is_safe or (self._steps[at].is_unsafe and not is_sequential):
                return True
            found[at] = self._differences(self._steps[at].position)
            return not found[at]

        matched = {at + 1 for at in self._fitting(fits)}
        if found:
            at = min(found, key=lambda at: (self._steps[at].is_optional, len(found[at])))
            step, where = positions.describe(self._steps[at].position), _listed(found[at])
            problem = f"the saved state differs from {step} of run {self._run!r} in {where}"
            self._difference = (self._difference or problem) if all(found.values()) else ""
        if is_safe and not matched:
            no_step = f"run {self._run!r} has no further step for this save"
            raise self.missed(self._difference or no_step)
        self._next = matched or self._next

    def _fitting(self, fits: Callable[[int], bool]) -> Iterator[int]:
        """Of a stretch of optional steps, the first that fits is enough: the rest can follow it."""
        starts = {bisect_left(self._required, at): at for at in sorted(self._next, reverse=True)}
        for index, start in starts.items():
            required = self._required[index : index + 1]
            optional = range(start, required[0] if required else len(self._steps))
            yield from islice(filter(fits, optional), 1)
            yield from filter(fits, required)

    def _apply(self, draft: Draft) -> None:
        kept = self._state.items() if draft.merge else ()
        state = {name: data for name, data in kept if name not in draft.removed}
        state.update(draft.values)
        for name, items in draft.appended.items():
            lists = (read_tree(data, self._unseal) for data in (state.get(name), items) if data)
            state[name] = encode_in_memory([item for part in lists for item in part])
        self._state = state

    def _differences(self, position: int) -> list[str]:
        step, state = self._log.record(position), self._state
        lines = {field.line for field in step.fields.values()}
        same = {n for n, data in state.items() if Inline(utf8(n), bytes(data)).line in lines}
        recorded = self._log.values(position, set(step.names) - same)
        paths: list[Path] = []
        for name in (name for name in recorded | state if name not in same):
            found = [path for path, *_ in differences(*self._trees(name, recorded, state), (name,))]
            # A path may hold a dict's keys, which the contract may hide.
            is_hidden = name in recorded and self._log.guard.place("", {}, name).cursor.may_encrypt
            paths += [(name,)] if found and is_hidden else found
        return list(map(path_text, paths))

    def _trees(self, name: str, *sides: Mapping[str, Encoded]) -> tuple[Any, Any]:
        old, new = (
            self._comparer.tree(side[name], self._unseal) if name in side else ABSENT
            for side in sides
        )
        return old, new

    def check_complete(self, outermost: Collection[Slot], met: Collection[bytes]) -> None:
        """`met` has the keys of the effects and questions that the job came to."""
        self._check_calls(outermost, met)
        unsaved = [step for step in self._steps[max(self._next) :] if not step.is_optional]
        if self._checks_states and unsaved:
            step = positions.describe(unsaved[0].position)
            never_saved = f"run {self._run!r} has steps that were never saved, from {step} on"
            raise ReplayMiss(self._difference or never_saved)

    def _check_calls(self, outermost: Collection[Slot], met: Collection[bytes]) -> None:
        attempts: dict[object, set[int]] = {}
        for slot in outermost:
            if slot.is_taken:
                attempts.setdefault(slot.likeness, set()).add(slot.attempt)
        unmade = [
            f"{slot.note['call']!r} ({positions.entry_id(slot.arguments)})"
            for slot in outermost
            if self._is_owed(slot) and slot.note.get("effect") not in met
            # A resume makes a call again if its result is not in the state.
            if not attempts.get(slot.likeness, set()) - {slot.attempt}
        ]
        if unmade:
            raise ReplayMiss(
                f"run {self._run!r} has logged calls that were never made: {_listed(unmade)}"
            )

    def _is_owed(self, slot: Slot) -> bool:
        if slot.is_taken or slot.retry or slot.place is None:
            return False
        at = bisect_right(self._unused, slot.arguments)
        is_unused = at % 2 or (at and self._unused[at - 1] == slot.arguments)
        return not is_unused and bool(slot.outcome or slot.note["type"] == entries.QUESTION)


def _listed(texts: list[str]) -> str:
    more = len(texts) - _SHOWN
    return ", ".join(texts[:_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
