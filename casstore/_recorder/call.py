"""One call of a recorded function, from its arguments to the entries that log it."""

import inspect
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._chain.notes import Note
from .._chain.writer import Draft
from .._errors import NotApplied, Unserializable
from .._secrets.call_drafts import Part, call_draft, call_part
from .._secrets.guard import Guard
from .._values.decode import decode
from .._values.encode import encode_in_memory
from .._values.secret import Secret
from . import entries, raised
from .identity import Spec, argument_digests, identity_of
from .replay import Slot

_DROPPED = "(dropped)"  # stands for the dropped arguments among the others


class Outcome(NamedTuple):
    value: Any = None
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
    parts: dict[str, Part] = field(default_factory=dict)
    digests: dict[str, bytes] = field(default_factory=dict)
    identity: bytes = b""
    hidden: bytes | None = None  # tells it from calls that differ only in dropped arguments
    number: int = 0  # counts this attempt's calls
    ticket: int = 0
    early: bool = False
    slot: Slot | None = None  # the same call in an earlier attempt
    is_logged: bool = False
    is_tainted: bool = False  # it saw one of casstore's errors, so its outcome proves nothing
    is_reconciling: bool = False
    # NotApplied errors that are about a call inside this one, and so say nothing of this one.
    inner_refusals: list[BaseException] = field(default_factory=list)
    effect_key: bytes = b""  # of an effect's own record
    began: float = field(default_factory=time.perf_counter)

    @property
    def within(self) -> int | None:
        return self.parent.ticket if self.parent else None

    @property
    def holds_handle(self) -> bool:
        """Whether the calls that this one makes can reach something that cannot be replayed."""
        return self.spec.type != entries.TOOL or self.is_volatile

    @property
    def is_volatile(self) -> bool:
        if self.parent is None or self.spec.type == entries.EFFECT:
            return False
        if self.spec.pure:  # a stale answer to reconcile could repeat the effect
            return any(outer.is_reconciling for outer in self.ancestors())
        return self.parent.holds_handle

    def is_refused_by(self, error: BaseException | None) -> bool:
        """Whether `error` says that this call changed nothing."""
        return isinstance(error, NotApplied) and all(error is not e for e in self.inner_refusals)

    def taint_ancestors(self) -> None:
        for outer in self.ancestors():
            outer.is_tainted = True

    def ancestors(self) -> list["Call"]:
        """Outermost first."""
        return [*self.parent.ancestors(), self.parent] if self.parent else []

    def outermost_restartable(self) -> "Call | None":
        return next((c for c in self.ancestors() if c.spec.type == entries.RESTARTABLE), None)

    def capture_arguments(self) -> None:
        """Before the function can change them."""
        spec, guard = self.spec, self.guard
        arguments = spec.identifying(self.bound)
        try:
            part = self.parts["args"] = call_part(guard, spec.name, "args", arguments)
        except Unserializable as error:
            if not self.is_volatile:
                raise Unserializable(
                    f"cannot record a call of {spec.name!r}: {error}, or list it in ignore="
                ) from None
        else:
            self.digests = argument_digests(part.data, guard.unseal)
            if part.drops:
                self._capture_dropped(arguments)
        self.identity = identity_of(spec.name, spec.version, self.digests)

    def _capture_dropped(self, arguments: dict[str, Any]) -> None:
        try:
            whole = identity_of("", None, argument_digests(encode_in_memory(arguments), None))
        except Unserializable:
            return
        if self.guard.sealer and self.spec.type != entries.EFFECT:
            check = call_part(self.guard, self.spec.name, "check", {_DROPPED: Secret(whole)})
            self.parts["check"] = check
            self.digests |= argument_digests(check.data, self.guard.unseal)
        if _DROPPED not in self.digests:
            self.hidden = whole

    def draft(self, status: str, note: Note | None = None, **parts: Part) -> Draft:
        spec = self.spec
        full: Note = {"call": spec.name, "type": spec.type, "ticket": self.ticket, "status": status}
        optional = {"version": spec.version, "within": self.within}
        full |= {name: value for name, value in optional.items() if value is not None}
        full |= {"effect": self.effect_key} if self.effect_key else {}
        full |= {"early": True} if self.early else {}
        full |= {"volatile": True} if self.is_volatile else {}
        if status not in (entries.BEGUN, entries.RETRY):
            full["took"] = int((time.perf_counter() - self.began) * 1e6)
        arguments = {} if status == entries.RETRY else self.parts
        return call_draft(self.guard, full | (note or {}), arguments | parts)

    def ending(self, outcome: Outcome) -> Ending:
        name, guard = self.spec.name, self.guard
        if isinstance(outcome.error, Exception):
            classes, data, is_exact = raised.describe(outcome.error)
            note: Note = {"raised": classes} | ({} if is_exact else {"partial": True})
            return Ending(outcome, note, {"error": call_part(guard, name, "error", data)})
        try:
            part = call_part(guard, name, "result", outcome.value)
        except Unserializable as error:
            if self.is_volatile:
                return Ending(outcome, {}, {})
            if inspect.iscoroutine(outcome.value):
                outcome.value.close()
            raise Unserializable(
                f"cannot record what {name!r} returned: {error}. A handle, such as a connection,"
                " belongs inside a function marked casstore.restartable"
            ) from None
        if part.data is not None and not part.drops and not self.is_volatile:
            outcome = Outcome(decode(part.data, guard.unseal))  # just what a replay will give
        return Ending(outcome, {}, {"result": part})
