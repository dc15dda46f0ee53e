"""The public decorators, and the way from a decorated function into its recording."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar, cast, overload

from .._errors import Error, InvalidInput, NotApplied
from . import entries
from .call import Call, Outcome
from .context import Scope, current, scope_for
from .driving import Awaiting, Blocking, finish
from .effects import identify_effect, run_effect
from .identity import Spec
from .ledger import token_of
from .tools import run_tool

F = TypeVar("F", bound=Callable[..., Any])

_BLOCKING, _AWAITING = Blocking(), Awaiting()
_SPEC = "_casstore_spec"


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    version: str | int | None = None,
    ignore: Iterable[str] = (),
    pure: bool = False,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    version: str | int | None = None,
    ignore: Iterable[str] = (),
    pure: bool = False,
) -> F | Callable[[F], F]:
    """Log the function's result, and replay it on resume instead of calling again.

    A call is identified by `name`, `version`, its arguments other than those in `ignore`, and how
    often it has occurred. `pure` says that it uses no handle of a restartable around it.
    """
    decorate = _decorator(entries.TOOL, name, version, ignore, pure=pure)
    return decorate if function is None else decorate(function)


@overload
def restartable(function: F, /) -> F: ...
@overload
def restartable(
    *, name: str | None = None, version: str | int | None = None, ignore: Iterable[str] = ()
) -> Callable[[F], F]: ...
def restartable(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    version: str | int | None = None,
    ignore: Iterable[str] = (),
) -> F | Callable[[F], F]:
    """Like `tool`, for a function that holds something that cannot be replayed, such as a browser.

    If it did not finish, it starts again from its entry, and the tools inside it run again.
    """
    decorate = _decorator(entries.RESTARTABLE, name, version, ignore)
    return decorate if function is None else decorate(function)


def effect(
    *,
    id: Callable[..., object],
    reconcile: Callable[..., object] | None = None,
    name: str | None = None,
    ignore: Iterable[str] = (),
) -> Callable[[F], F]:
    """Mark an irreversible function, which is never repeated automatically.

    `id` gives the business id from the call's arguments. If an effect began and left no result,
    `reconcile` is called with those arguments, and returns the result or raises `NotApplied`.
    Either function may take just some of the arguments, by name.
    """
    if not callable(id) or not (reconcile is None or callable(reconcile)):
        raise InvalidInput("an effect's id and reconcile must be functions of its arguments")
    return _decorator(entries.EFFECT, name, None, ignore, business_id=id, reconcile=reconcile)


def idempotency_key() -> str | None:
    """The running effect's key, the same in every attempt and fork. None outside a recording."""
    scope = current.get()
    if scope is None:
        return None
    for call in reversed([*scope.call.ancestors(), scope.call] if scope.call else []):
        if call.effect_key:
            return token_of(call.effect_key)
    raise InvalidInput("idempotency_key() is for use inside an effect or its reconcile function")


def _decorator(
    type: str, name: str | None, version: str | int | None, ignore: Iterable[str], **options: Any
) -> Callable[[F], F]:
    ignored = ignore if isinstance(ignore, str) else tuple(ignore)

    def decorate(function: F) -> F:
        if isinstance(function, staticmethod | classmethod):
            return cast(F, function.__class__(decorate(function.__func__)))
        spec = Spec.of(function, type, name, version, ignored, **options)

        @functools.wraps(function)
        def blocking(*args: Any, **kwargs: Any) -> Any:
            scope = scope_for(spec.name)
            return record(spec, scope, args, kwargs) if scope else function(*args, **kwargs)

        @functools.wraps(function)
        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            scope = scope_for(spec.name)
            return await (
                arecord(spec, scope, args, kwargs) if scope else function(*args, **kwargs)
            )

        wrapper = awaiting if is_async(function) else blocking
        setattr(wrapper, _SPEC, spec)
        return cast(F, wrapper)

    return decorate


def spec_for_call(name: str, function: Callable[..., Any]) -> Spec:
    """For `run.call`. If the function is decorated, what its decorator said still holds."""
    spec = Spec.of(function, entries.TOOL, name)
    while isinstance(function, functools.partial):
        function = function.func
    inner = getattr(function, _SPEC, None)
    if not isinstance(inner, Spec):
        return spec
    return replace(spec, version=inner.version, ignore=inner.ignore, pure=inner.pure)


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def record(spec: Spec, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return finish(_run(spec, scope, args, kwargs, _BLOCKING)).unwrap()


async def arecord(spec: Spec, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return (await _run(spec, scope, args, kwargs, _AWAITING)).unwrap()


async def _run(
    spec: Spec, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any], driver: Blocking
) -> Outcome:
    session = scope.session
    call = Call(spec, scope.call, spec.bind(args, kwargs), session.engine.guard)
    is_effect = spec.type == entries.EFFECT
    try:
        call.capture_arguments()
        if is_effect:
            await identify_effect(session, call, driver)
        with session.running(call):
            outcome = await (run_effect if is_effect else run_tool)(session, call, driver)
    except BaseException as error:
        is_ours = isinstance(error, Error) and not isinstance(error, NotApplied)
        # A cancelled effect may be in doubt, which a result logged around it would hide.
        if is_ours or (is_effect and not isinstance(error, Exception)):
            call.taint_ancestors()
        raise
    # A volatile tool is just a part of the effect around it, and may speak for it.
    if isinstance(outcome.error, NotApplied) and not call.is_volatile:
        for outer in call.ancestors():
            outer.inner_refusals.append(outcome.error)
    return outcome
