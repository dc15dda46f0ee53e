"""Stops an agent at an effect in doubt, since its model would try again under a new id."""

from contextlib import suppress
from functools import cache
from typing import Any

from .._errors import Error, InDoubt
from .._format import heads
from .._log.doubt_pages import all_doubts
from . import raised
from .call import Call
from .ledger import Effect
from .session import Session


def check_settled(session: Session, call: Call, error: BaseException | None) -> None:
    """`call` has ended, with `error` or a result, and may have hidden an effect's failure."""
    if isinstance(error, InDoubt) or raised.is_control_flow(error):
        return
    for key in sorted(call.effects):
        if (effect := Effect.read(session.engine, key)) and effect.head.status == heads.BEGUN:
            ending = f"{call.spec.name!r} raised {type(error).__name__}"
            reason = f"began, and {ending if error else 'no result was stored'}"
            doubt: Error = effect.in_doubt(session.engine, session.name, reason)
            if isinstance(error, Exception) and not call.spec.is_agent_call:
                with suppress(TypeError):  # its class cannot be subclassed
                    doubt = unhandled(doubt, type(error))  # for a node's own `except` clause
                    vars(doubt).update(vars(error))
            raise doubt from error


def check_no_doubt(session: Session, name: str | None = None) -> None:
    """Of the run's effects with this name, or all. One that can be reconciled may yet be."""
    engine = session.engine
    head = engine.log.view(session.key).find_head()
    for key in all_doubts(engine.backend, head) if head else ():
        # The lock is looked at first: an effect that ends in between has its result by then.
        effect = None if session.effect_locks.is_taken(key) else Effect.read(engine, key)
        if effect is None or effect.head.status != heads.BEGUN or effect.note.get("reconciles"):
            continue
        if name in (None, effect.head.name):
            raise effect.in_doubt(engine, session.name, "began, and no result was stored")


def unhandled(error: Error, base: type[Exception]) -> Error:
    """The same error as an instance of `base` too, such as one that a framework lets through."""
    if isinstance(error, base):
        return error
    bases: Any = type(error), base
    cls = _subclass_of(bases)
    twin = cls.__new__(cls)
    twin.args = error.args
    vars(twin).update(vars(error))
    return twin.with_traceback(error.__traceback__)


@cache
def _subclass_of(bases: tuple[type[Error], type[Exception]]) -> type[Error]:
    cls = next(base for base in bases[0].__mro__ if "__reduce__" not in vars(base))

    def reduce(error: Error) -> tuple[object, ...]:
        return cls, error.args  # pickle finds a class by its name

    members = {"__module__": cls.__module__, "__reduce__": reduce, "__str__": Exception.__str__}
    return type(cls.__name__, bases, members)
