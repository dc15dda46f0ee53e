"""Says why a call was not found in the log, and warns when a resume pays again or guesses."""

import re
import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from .._call_drafts import hides_something
from .._errors import NotFound, ReplayWarning
from .._format import positions
from .._format.tags import Tag
from .._values.comparable import Comparer
from .._values.diff import differences
from .._values.tree import Encoded, Path, Tagged, path_text
from . import entries
from .batches import running_frames
from .call import Call
from .candidates import Candidates
from .identity import Identifier, differing
from .log_reader import LogReader
from .slots import IDENTIFYING, version_key

_EXAMINED = 8  # live calls of one function, and logged calls for each; comparing takes time
_SHOWN_PATHS = 3
_YEAR = 365 * 86_400
_FRESH_TEXT = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-|[0-9a-f]{24}|\d{4}-\d\d-\d\d[T ]\d\d:\d\d")


class _Difference(NamedTuple):
    path: Path
    logged: Any
    live: Any

    @property
    def looks_fresh(self) -> bool:
        """Whether it is like an id or a time, which a program makes anew at each start."""
        return _looks_fresh(self.logged) and _looks_fresh(self.live)


def _all_look_fresh(found: list[_Difference]) -> bool:
    return bool(found) and all(difference.looks_fresh for difference in found)


def _looks_fresh(value: Any) -> bool:
    if type(value) in (int, float):
        return any(abs(value - time.time() * unit) < _YEAR * unit for unit in (1, 1e3, 1e6, 1e9))
    if type(value) is str:
        return bool(_FRESH_TEXT.search(value))
    return type(value) is Tagged and value.tag in (Tag.DATETIME, Tag.UUID)


class Misses:
    """Each tool gets one warning of a kind. Not safe for threads; the session's lock guards it."""

    def __init__(self, log: LogReader) -> None:
        self._log = log
        self._warned: set[tuple[str, str]] = set()
        self._missed: dict[Candidates, list[Call]] = {}
        self._used_up: set[Candidates] = set()  # none of their results is left to ask for

    def forget(self) -> None:
        self._missed, self._used_up = {}, set()

    def once(self, call: Call, kind: str, message: str) -> str | None:
        if (call.spec.name, kind) in self._warned:
            return None
        self._warned.add((call.spec.name, kind))
        return message

    def on_guess(self, call: Call) -> str | None:
        message = (
            f"{call.spec.name!r} is called with the same arguments on several objects that cannot"
            " be stored, so their results replay in the order of the log and may be swapped; give"
            " the tool a key= that takes 'self' and tells them apart"
        )
        return self.once(call, "guess", message)

    def on_live_call(self, call: Call, candidates: Candidates, *, is_alone: bool) -> str | None:
        """A logged call may yet be asked for, so most warnings must wait for the block's end."""
        missed = self._missed.get(candidates, [])
        if len(missed) >= _EXAMINED or candidates in self._used_up:
            return None
        if not any(slot.has_result for slot in candidates.untaken()):
            self._used_up.add(candidates)
            return None
        self._missed[candidates] = [*missed, call]
        if call.key or not is_alone or (call.spec.name, "paid") in self._warned:
            return None
        found = self._nearest([call], candidates)
        return self._paid_again(call, found) if _all_look_fresh(found) else None

    def at_end(self, *, expects_changes: bool) -> list[str]:
        """A pass from the start is meant to pay for calls whose input has really changed."""
        messages = []
        for candidates, calls in self._missed.items():
            is_unasked = any(slot.has_result for slot in candidates.untaken())
            if is_unasked and (calls[0].spec.name, "paid") not in self._warned:
                found = self._nearest(calls, candidates)
                if not expects_changes or _all_look_fresh(found):
                    messages.append(self._paid_again(calls[0], found))
        return list(filter(None, messages))

    def _nearest(self, calls: Iterable[Call], candidates: Candidates) -> list[_Difference]:
        """How the closest pair of a live call and a logged one differ."""
        slots = islice((slot for slot in candidates.untaken() if slot.has_result), _EXAMINED)
        logged = [self._log.values(slot.arguments, IDENTIFYING) for slot in slots]
        pairs = (
            _differences(candidates.identifier, values, call.values)
            for call in calls
            for values in logged
        )
        return min(pairs, key=lambda found: (sum(not d.looks_fresh for d in found), len(found)))

    def _paid_again(self, call: Call, found: list[_Difference]) -> str | None:
        # A path may hold a dict's keys, which the contract may hide.
        depth = 1 if hides_something(call.parts["args"]) else None
        paths = list(dict.fromkeys(path_text(difference.path[:depth]) for difference in found))
        where = ", ".join(paths[:_SHOWN_PATHS]) + (" and more" if paths[_SHOWN_PATHS:] else "")
        has_own_key = call.key and not call.spec.is_agent_call
        cure = "leave it out of the tool's key=" if has_own_key else call.spec.cure
        message = (
            f"{call.spec.name!r} is paid for again: the log has a result for a call that differs"
            f" in {where or 'its key'}. If that is meaningless and new at each start, {cure}"
        )
        return self.once(call, "paid", message)


def _differences(
    identifier: Identifier, logged: Mapping[str, Encoded], live: Mapping[str, Encoded]
) -> list[_Difference]:
    names = differing(identifier.identity(logged), identifier.identity(live))
    sides = (identifier.arguments(values) for values in (logged, live))
    old, new = ({name: side[name] for name in names if name in side} for side in sides)
    return [_Difference(*found) for found in differences(old, new, ())]


def warn(message: str | None) -> None:
    """The warning points at the nearest code that is not casstore's."""
    if message is not None:
        modules = (frame.f_globals.get("__name__", "") for frame in running_frames())
        level = next(
            (n for n, name in enumerate(modules, 1) if not name.startswith("casstore.")), 1
        )
        warnings.warn(message, ReplayWarning, stacklevel=level)


def explain_miss(log: LogReader, call: Call) -> str:
    """Compares with the nearest recorded call, and names arguments but never their values."""
    spec = call.spec
    identifier = Identifier(spec, log.guard.unseal, Comparer("lenient"))
    ours = identifier.identity(call.values)
    nearest: list[str] | None = None
    with suppress(NotFound):
        for entry in log.scan(0, positions.END):
            if entry.note.get("call") == spec.name and "args" in entry.names:
                theirs = identifier.identity(log.values(entry.position, IDENTIFYING))
                unlike = [f"the argument {argument!r}" for argument in differing(ours, theirs)]
                if version_key(entry.note.get("version")) != version_key(spec.version):
                    unlike.append("the version")
                if nearest is None or len(unlike) < len(nearest):
                    nearest = unlike
    if nearest is None:
        return "the log has no call with this name"
    if nearest:
        return f"the nearest recorded call differs in {' and '.join(nearest)}"
    if spec.name == entries.AGENT_RUN:
        return "the agent was never asked this, or not this often"
    if call.key:
        return "it was not recorded with this key, or not this often, or not to its end"
    return "it was recorded with these arguments, but not this often, or not to its end"
