"""Stops an agent at an effect in doubt, since its model would try again under a new id."""

from .._errors import InDoubt
from .._format import heads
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
            raise effect.in_doubt(session.engine, session.name, reason) from error


def check_no_doubt(session: Session, name: str | None = None) -> None:
    """Of the run's effects with this name, or all. One that can be reconciled may yet be."""
    engine = session.engine
    for key in engine.log.view(session.key).read_head().doubts:
        effect = None if session.is_under_way(key) else Effect.read(engine, key)
        if effect is None or effect.head.status != heads.BEGUN or effect.note.get("reconciles"):
            continue
        if name in (None, effect.head.name) and not effect.is_running_elsewhere(
            engine, session.key
        ):
            raise effect.in_doubt(engine, session.name, "began, and no result was stored")
