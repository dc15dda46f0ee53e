"""Checks the arguments of `Run.forget`, `resolve` and `answer`, and who holds the run."""

from collections.abc import Iterable
from typing import Any

from .._engine import Engine
from .._errors import InvalidInput
from .._values.diff import ABSENT
from . import forgetting, questions, resolving
from .logged_call import LoggedCall
from .session import Session


def forget(engine: Engine, run: str, holder: Session | None, calls: Iterable[object]) -> list[str]:
    if _writing(holder, "forget"):
        raise InvalidInput("forget cannot be used inside the run's recording; use it before")
    return forgetting.forget(engine, run, [_id_of(call, run) for call in calls])


def resolve(
    engine: Engine, run: str, holder: Session | None, effect: object, applied: object, result: Any
) -> str:
    if applied is True:
        result = None if result is ABSENT else result
    elif applied is not (False if result is ABSENT else None):
        raise InvalidInput("give either result=, if the effect was applied, or applied=False")
    if session := _writing(holder, "resolve"):
        return resolving.resolve_in(session, _id_of(effect, run), result)
    return resolving.resolve(engine, run, _id_of(effect, run), result)


def answer(engine: Engine, run: str, holder: Session | None, name: str, value: Any) -> None:
    _writing(holder, "answer")
    questions.answer(engine, run, name, value)


def _writing(holder: Session | None, verb: str) -> Session | None:
    """The recording under way, if there is one."""
    if holder is None or not holder.is_open:
        return None
    if holder.replay_only:
        raise InvalidInput(f"{verb} cannot be used in a replay, which writes nothing")
    return holder


def _id_of(call: object, run: str) -> str:
    if isinstance(call, str):
        return call
    if not isinstance(call, LoggedCall):
        raise InvalidInput(f"expected a call from run.calls() or its id, not {type(call).__name__}")
    if call._run != run:
        raise InvalidInput(f"call {call.id} belongs to run {call._run!r}, not to {run!r}")
    return call.id
