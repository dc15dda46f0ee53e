"""The way from a function's call into its recording."""

from functools import partial
from typing import Any

from .._errors import EffectMismatch, Error, InDoubt, NotApplied, ReplayMiss, ReplayWarning
from .._interrupts import Finally
from . import entries
from .call import Call, Outcome
from .context import Scope
from .doubts import check_settled, unhandled
from .driving import Driver, drive
from .effect_ids import identify_effect
from .effects import run_effect
from .outcomes import REFUSALS, excuse
from .questions import identify_question, run_question
from .session import Session
from .spec import Spec
from .streams import cut_abandoned
from .tools import run_tool

_RUNNERS = {entries.EFFECT: run_effect, entries.QUESTION: run_question}


def record(spec: Spec, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return drive(_run(spec, scope, args, kwargs, Driver(is_async=False)))


async def arecord(spec: Spec, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return (await _run(spec, scope, args, kwargs, Driver(is_async=True))).unwrap()


async def _run(
    spec: Spec, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any], driver: Driver
) -> Outcome:
    session = scope.session
    call = Call(spec, scope.call, spec.bind(args, kwargs), session.guard, scope.task)
    call.marks |= session.marks
    is_effect = spec.type == entries.EFFECT
    try:
        await session.prepare(call, driver)
        if session.streams.open:
            await cut_abandoned(session, call, driver)
        session.streams.cut.clear()
        try:
            call.capture_arguments()
        except REFUSALS as refusal:
            excuse(session, call, refusal)
            function = partial(spec.function, *args, **kwargs)
            return await driver.invoke(function, scope)
        if is_effect:
            await identify_effect(session, call, driver)
        elif spec.type == entries.QUESTION:
            await identify_question(session, call, driver)
        session.ledger.met.add(call.effect_key)
        with Finally(partial(_end, session, call)):
            session.begin(call)
            outcome = await _RUNNERS.get(spec.type, run_tool)(session, call, driver)
        if call.effects and (spec.is_agent_call or session.is_task):
            await driver.store(lambda: check_settled(session, call, outcome.error))
    except BaseException as error:
        is_ours = isinstance(error, Error | ReplayWarning) and not isinstance(error, NotApplied)
        # A cancelled effect may be in doubt, which a result logged around it would hide.
        if is_ours or (is_effect and not isinstance(error, Exception)):
            call.taint_ancestors()
        if session.strict and isinstance(error, ReplayMiss | EffectMismatch):
            raise session.strict.missed(str(error)) from None
        if call.task and isinstance(error, Error) and (is_effect or isinstance(error, InDoubt)):
            raise unhandled(error, call.task.fatal_error) from error.__cause__
        raise
    # A volatile tool is just a part of the effect around it, and may speak for it.
    if isinstance(outcome.error, NotApplied) and not call.is_volatile:
        for outer in call.ancestors():
            outer.inner_refusals.append(outcome.error)
    return outcome


def _end(session: Session, call: Call) -> None:
    if not call.is_streaming:
        session.end(call)
