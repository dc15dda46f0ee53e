"""One call of a recorded function, from its arguments to the entries that log it."""

import inspect
import os
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from .._call_drafts import Part, call_draft, call_part, key_part
from .._errors import NotApplied, Unserializable
from .._format.header import FOLDERS
from .._guard import Guard
from .._log.notes import Note
from .._log.operations import Draft
from .._log.pieces import Inline
from .._values.decode import BUILDERS, decode
from .._values.folder import Folder, path_mark
from .._values.secret import Secret
from . import entries, raised
from .context import Task
from .fingerprints import fingerprint, fingerprint_arguments
from .folder_roles import Role, by_role, nested
from .safe_point import current_task
from .slots import IDENTIFYING, Place, Slot, Spelling, version_key
from .spec import Spec, call_beside

_FOLDER_ROLE = b"casstore:Folder"  # as stored arguments spell one, unless they are sealed


class Outcome(NamedTuple):
    value: Any = None  # beside an error, what a stream gave before it
    error: BaseException | None = None

    @property
    def failed(self) -> bool:
        return self.error is not None  # an error with a length may be false

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Ending(NamedTuple):
    """An outcome as the caller will see it, and as the log will hold it."""

    outcome: Outcome
    note: Note
    parts: dict[str, Part]


@dataclass(eq=False)
class Call:
    spec: Spec
    parent: "Call | None"
    bound: inspect.BoundArguments
    guard: Guard
    task: Task | None = None
    parts: dict[str, Part] = field(default_factory=dict)
    folders: dict[Role, Folder] = field(default_factory=dict)  # among its arguments
    # Picks its slot among those that differ only in their folders.
    choose: "Callable[[Call, Iterable[Slot]], Slot | None] | None" = None
    key: bytes | None = None  # the fingerprint of what the tool's key function gave
    hidden: bytes | None = None  # tells it from calls that differ only in dropped arguments
    receiver: object = None  # the object whose method it is, unless that is part of its identity
    marks: Note = field(default_factory=dict)  # for the note of each of its entries
    number: int = 0  # counts this attempt's calls
    ticket: int = 0
    early: bool = False
    slot: Slot | None = None  # the same call in an earlier attempt
    is_logged: bool = False
    is_streaming: bool = False  # it has returned, and lasts until its stream ends
    is_tainted: bool = False  # it saw one of casstore's errors, so its outcome proves nothing
    has_applied_effects: bool = False  # in a restartable, so running it again raises a doubt
    is_reconciling: bool = False
    # NotApplied errors that are about a call inside this one, and so say nothing of this one.
    inner_refusals: list[BaseException] = field(default_factory=list)
    inner_transients: list[BaseException] = field(default_factory=list)
    effect_key: bytes = b""  # of an effect's or a question's own record
    effects: set[bytes] = field(default_factory=set)  # its own and inner ones, with no result
    waits_for: set[bytes] = field(default_factory=set)  # the unanswered questions asked inside it
    positions: list[int] = field(default_factory=list)  # if outermost, of all its new entries
    began: float = field(default_factory=time.perf_counter)

    @property
    def within(self) -> int | None:
        return self.parent.ticket if self.parent else None

    @property
    def outermost(self) -> "Call":
        return self.parent.outermost if self.parent else self

    @property
    def place(self) -> Place:
        return Place(self.within, self.spec.name, version_key(self.spec.version), self.effect_key)

    @property
    def values(self) -> Mapping[str, bytes]:
        """The stored fields that identify it."""
        parts = ((name, self.parts.get(name)) for name in IDENTIFYING)
        return {name: part.data for name, part in parts if part and part.data is not None}

    @cached_property
    def spelling(self) -> Spelling:
        return tuple(Inline(name.encode(), data).line for name, data in self.values.items())

    @property
    def signature(self) -> Hashable:
        """Calls that share it are the same call."""
        return self.place, self.key or self.spelling, *self.folders.values()

    @property
    def holds_handle(self) -> bool:
        """Whether the calls that this one makes can reach something that cannot be replayed."""
        return self.spec.type != entries.TOOL or self.is_volatile

    @property
    def is_volatile(self) -> bool:
        if self.parent is None or self.spec.type in (entries.EFFECT, entries.QUESTION):
            return False
        if self.spec.pure:  # a stale answer to reconcile could repeat the effect
            return any(outer.is_reconciling for outer in self.ancestors())
        return self.parent.holds_handle

    def is_refused_by(self, error: BaseException | None) -> bool:
        """Whether `error` says that this call changed nothing."""
        return isinstance(error, NotApplied) and all(error is not e for e in self.inner_refusals)

    def is_transient(self, error: BaseException) -> bool:
        behind = {id(cause) for cause in raised.certain_causes(error)}
        is_inner = any(id(inner) in behind for inner in self.inner_transients)
        return is_inner or isinstance(error, self.spec.transient)

    def is_awaited(self, note: Note) -> bool:
        """Whether its caller expects an awaitable, given the note of an earlier attempt."""
        is_unknown = note.get("status") in (None, entries.BEGUN)
        return bool(note.get("awaited", is_unknown and self.spec.wraps_async and current_task()))

    def skip_used(self) -> None:
        """It is being replayed, and later code must find its task's counters as it left them."""
        if self.task and self.slot and (used := self.slot.note.get("used")):
            self.task.skip(used)

    def taint_ancestors(self) -> None:
        for outer in self.ancestors():
            outer.is_tainted = True

    def ancestors(self) -> list["Call"]:
        """Outermost first."""
        return [*self.parent.ancestors(), self.parent] if self.parent else []

    def outermost_restartable(self) -> "Call | None":
        return next((c for c in self.ancestors() if c.spec.type == entries.RESTARTABLE), None)

    def part(self, field: str, value: Any) -> Part:
        return call_part(self.guard, {"call": self.spec.name, **self.marks}, field, value)

    def capture_arguments(self) -> None:
        """Before the function can change them."""
        spec, guard = self.spec, self.guard
        arguments, newer_defaults = spec.stored(self.bound)
        self.receiver = spec.unstored_receiver(self.bound, arguments)
        # An allowlist or a stored fingerprint from format 1 knows nothing of the newer defaults.
        older = {name: value for name, value in arguments.items() if name not in newer_defaults}
        try:
            stored = arguments if guard.contract.allow is None else older
            self.parts["args"] = self.part("args", stored)
        except Unserializable as error:
            if self.is_volatile:
                self.folders = by_role(arguments)
                return
            raise Unserializable(
                f"cannot record a call of {spec.name!r}: {error}, or list it in ignore="
            ) from None
        data, _, features, _ = self.parts["args"]
        if features and (_FOLDER_ROLE in (data or b"") or guard.contract.encrypt):
            self.folders = by_role(arguments)
        if spec.key:
            self._capture_key(call_beside(spec.key, self.bound))
        elif self.parts["args"].drops:
            self._capture_dropped(older)

    def _capture_key(self, key: object) -> None:
        name = self.spec.name
        try:
            self.key = fingerprint(key)
        except Unserializable as error:
            raise Unserializable(f"cannot use the key of {name!r}: {error}") from None
        if part := key_part(self.guard, self.key, self.parts["args"]):
            self.parts["key"] = part
        else:
            self.hidden = self.key

    def _capture_dropped(self, arguments: dict[str, Any]) -> None:
        try:
            self.hidden = fingerprint_arguments(arguments)
        except Unserializable:
            return
        if self.spec.type == entries.EFFECT:
            self.hidden = None  # its business id tells it apart
        elif self.guard.sealer:
            check = {entries.DROPPED: Secret(self.hidden)}
            part = self.parts["check"] = self.part("check", check)
            self.hidden = self.hidden if part.drops else None

    def note(self, status: str) -> Note:
        spec = self.spec
        note: Note = {"call": spec.name, "type": spec.type, "ticket": self.ticket, "status": status}
        optional = {"version": spec.version, "within": self.within}
        note |= {name: value for name, value in optional.items() if value is not None}
        note |= {"effect": self.effect_key} if self.effect_key else {}
        note |= {"early": True} if self.early else {}
        note |= {"volatile": True} if self.is_volatile else {}
        if status not in (entries.BEGUN, entries.RETRY):
            note["took"] = int((time.perf_counter() - self.began) * 1e6)
        return note | self.marks

    def draft(self, status: str, note: Note | None = None, **parts: Part) -> Draft:
        arguments = {} if status == entries.RETRY else self.parts
        note = self.note(status) | (note or {})
        if entries.FOLDERS in parts:
            folders = self.folders.values()
            note[entries.FOLDERS] = list(map(path_mark, folders))
            if absent := [path_mark(folder) for folder in folders if not os.path.lexists(folder)]:
                note["absent"] = absent
        return call_draft(self.guard, note, arguments | parts)

    def folders_now(self) -> dict[str, Part]:
        """Empty if it has none."""
        name = entries.FOLDERS
        return {name: self.part(name, nested(self.folders))} if self.folders else {}

    def ending(self, outcome: Outcome) -> Ending:
        note: Note = {}
        parts: dict[str, Part] = {}
        if self.is_streaming or not outcome.failed:
            parts = self._result_parts(outcome.value)
        if isinstance(outcome.error, Exception):
            note, data = raised.describe(outcome.error)
            parts["error"] = self.part("error", data)
            note["tentative"] = not self.has_applied_effects
            note |= {"lossy": True} if parts["error"].drops else {}
        elif not (self.is_volatile or self.is_streaming or parts["result"].drops):
            stored, _, features, _ = parts["result"]
            builders = self.guard.builders() if FOLDERS in features else BUILDERS
            outcome = Outcome(decode(stored or b"", self.guard.unseal, builders))  # as in a replay
        return Ending(outcome, note, parts)

    def _result_parts(self, value: Any) -> dict[str, Part]:
        try:
            return {"result": self.part("result", value)}
        except Unserializable as error:
            if self.is_volatile:
                return {}
            if inspect.iscoroutine(value):
                value.close()
            raise Unserializable(
                f"cannot record what {self.spec.name!r} returned: {error}. A handle, such as a"
                " connection, belongs inside a function marked casstore.restartable"
            ) from None
