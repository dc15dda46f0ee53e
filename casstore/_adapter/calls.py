"""Records the model and tool calls that a framework makes for an agent."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from .._errors import InvalidInput, RunLocked
from .._format import heads
from .._limits import check_name
from .._recorder import entries
from .._recorder.context import Scope
from .._recorder.fingerprints import fingerprint
from .._recorder.ledger import Effect, Ledger
from .._recorder.running import arecord, record
from .._recorder.spec import Spec

T = TypeVar("T")

_BY_NAME = inspect.signature(lambda **_arguments: None)


class AgentCall(NamedTuple):
    """It ends in `InDoubt` if it, or an effect inside it, is in doubt, whatever was caught."""

    name: str
    arguments: Mapping[str, Any]
    key: object = None  # identifies a tool's call, in place of its arguments
    effect_id: str | None = None  # given if it is irreversible
    transient: tuple[type[BaseException], ...] = ()


def record_call(scope: Scope, call: AgentCall, function: Callable[[], T]) -> T:
    """If `function` returns an iterator, its items are logged as a stream."""
    return cast(T, record(_spec(call, function), scope, (), dict(call.arguments)))


async def arecord_call(scope: Scope, call: AgentCall, function: Callable[[], Awaitable[T]]) -> T:
    return cast(T, await arecord(_spec(call, function), scope, (), dict(call.arguments)))


async def agent_run_id(scope: Scope, agent: str, key: object) -> str:
    """Names one run of an agent, the same after a resume. `key` is what the agent was asked.

    Effects take their ids from it, since a model that is asked again gives new tool-call ids.
    """
    call = AgentCall(entries.AGENT_RUN, {"agent": agent}, key=(agent, key))
    return await arecord_call(scope, call, _new_id)


async def _new_id() -> str:
    return os.urandom(6).hex()


class Applied(NamedTuple):
    result: Any
    was_resolved: bool  # it was in doubt until a person gave the result


def applied_effect(scope: Scope, name: str, effect_id: str) -> Applied | None:
    """None if it was not applied. Raises if that is not known yet."""
    engine, session = scope.session.engine, scope.session
    ledger = Ledger(engine, session.key, engine.log.view(session.key).read_head(), session.marks)
    key = ledger.key_of(name, fingerprint(effect_id), create=False, secret=False)
    effect = Effect.read(engine, key) if key else None
    if effect and effect.head.status == heads.BEGUN:
        if session.effect_locks.is_taken(effect.key):
            raise RunLocked(f"the effect {effect.label!r} is under way; go on once it has ended")
        raise effect.in_doubt(engine, session.name, "began, and no result was stored")
    if effect is None or "result" not in effect.values:
        return None
    return Applied(effect.result(engine), "ticket" not in effect.note)


def effect_names(effects: Iterable[str]) -> frozenset[str]:
    """Checks an adapter's `effects=`."""
    is_list = isinstance(effects, Iterable) and not isinstance(effects, str)
    names = list(effects) if is_list else None
    if names is None or any(type(name) is not str for name in names):
        raise InvalidInput("effects must be a list of tools' names, such as ['pay']")
    return frozenset(names)


def _spec(call: AgentCall, function: Callable[[], Any]) -> Spec:
    check_name(call.name, "tool's name")
    is_effect = call.effect_id is not None
    return Spec(
        lambda **_: function(),
        entries.EFFECT if is_effect else entries.TOOL,
        call.name,
        _BY_NAME,
        key=None if is_effect or call.key is None else lambda: call.key,
        transient=call.transient,
        business_id=(lambda: call.effect_id) if is_effect else None,
        cure="make it in a tool, so that a resume gets the same value",
        is_agent_call=True,
    )
