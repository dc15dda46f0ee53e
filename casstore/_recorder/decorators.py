"""The public decorators."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar, cast, overload

from .._errors import InvalidInput
from . import entries
from .context import current, scope_for
from .ledger import token_of
from .running import arecord, record
from .spec import Spec, call_beside, is_async, stream_kind

F = TypeVar("F", bound=Callable[..., Any])
Key = Callable[..., object]
Transient = type[BaseException] | tuple[type[BaseException], ...]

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
    key: Key | None = None,
    transient: Transient = (),
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    version: str | int | None = None,
    ignore: Iterable[str] = (),
    pure: bool = False,
    key: Key | None = None,
    transient: Transient = (),
) -> F | Callable[[F], F]:
    """Log the function's result, and replay it on resume instead of calling again.

    The caller gets a decoded copy of the result, the same live and on replay. A stream takes no
    sent values. If a resume reads further than the caller that closed the stream did, it gets
    `ReplayMiss`, and the next start runs the call again.

    Args:
        function: The function, if the decorator is used bare.
        name: The name in the log. The default is the qualified name, without the module or
            enclosing functions. Calling two functions that share a name raises `InvalidInput`.
        version: Change it when old results should no longer replay.
        ignore: Parameters that are neither stored nor compared, such as clients and API keys. It
            may list "self".
        pure: The call uses nothing live from a restartable or effect around it, so it replays when
            that one runs again.
        key: Takes all of the arguments, or some by name, and gives what identifies the call in
            their place. They are still stored. Use it to leave out the ids and times in messages.
        transient: Errors that never replay. Their calls do not count as occurrences.
    """
    options = _tool_options(key, transient)
    decorate = _decorator(entries.TOOL, name, version, ignore, pure=pure, **options)
    return decorate if function is None else decorate(function)


@overload
def restartable(function: F, /) -> F: ...
@overload
def restartable(
    *,
    name: str | None = None,
    version: str | int | None = None,
    ignore: Iterable[str] = (),
    key: Key | None = None,
    transient: Transient = (),
) -> Callable[[F], F]: ...
def restartable(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    version: str | int | None = None,
    ignore: Iterable[str] = (),
    key: Key | None = None,
    transient: Transient = (),
) -> F | Callable[[F], F]:
    """Like `tool`, for a function that holds something that cannot be replayed, such as a browser.

    If it did not finish, it starts again from its entry. The tools inside it run again, since they
    may have used the lost handle, and they may take and return handles.

    A restart could repeat an effect under another id, so an effect that began inside an unfinished
    restartable stays in doubt, even if it was applied. Without `reconcile`, the restartable raises
    `InDoubt` until the effect is resolved. With it, the restart runs, but any new effect raises
    `InDoubt` until it has come to that one again. If the restartable raised and the run went on,
    the next safe snapshot, an outer tool's result or a clean end settles its applied effects.

    Nothing stops an effect under a new id if your own code calls the restartable again, as after
    catching its error. Nor does a restart with other arguments wait for an effect that has
    `reconcile`.
    """
    decorate = _decorator(
        entries.RESTARTABLE, name, version, ignore, **_tool_options(key, transient)
    )
    return decorate if function is None else decorate(function)


def effect(
    *,
    id: Callable[..., object],
    reconcile: Callable[..., object] | None = None,
    name: str | None = None,
    ignore: Iterable[str] = (),
) -> Callable[[F], F]:
    """Mark an irreversible function, which is never repeated automatically.

    A second call with an id returns the first one's result. A generator cannot be an effect. If the
    result cannot be stored, the effect is in doubt, and `Unserializable` has it as `result`. A
    `NotApplied` that escapes from an inner call says nothing about this effect; if it changed
    nothing either, raise a new one.

    Args:
        id: Takes all of the arguments, or some by name, and gives the business id. With very many
            effects, prefer a string or a number: an object makes a recording read them all once.
        reconcile: Takes arguments likewise, and is called for an effect in doubt. It returns the
            result, or raises `NotApplied` to let the effect run. Returning `None` or `False`, or
            raising anything else, leaves the doubt. The tools that it calls always run live.
        name: As for `tool`.
        ignore: As for `tool`. `self` never counts for an effect.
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


def _tool_options(key: Key | None, transient: Transient) -> dict[str, Any]:
    if not (key is None or callable(key)):
        raise InvalidInput("a tool's key must be a function of its arguments")
    classes = tuple(transient) if isinstance(transient, tuple | list | set) else (transient,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise InvalidInput("transient must be an exception class, or a tuple of them")
    return {"key": key, "transient": classes}


def _decorator(
    type: str, name: str | None, version: str | int | None, ignore: Iterable[str], **options: Any
) -> Callable[[F], F]:
    ignored = ignore if isinstance(ignore, str) else tuple(ignore)

    def decorate(function: F) -> F:
        if isinstance(function, staticmethod | classmethod):
            return cast(F, function.__class__(decorate(function.__func__)))
        spec = Spec.of(function, type, name, version, ignored, **options)
        wrapper = functools.wraps(function)(_wrapper(spec))
        setattr(wrapper, _SPEC, spec)
        return cast(F, wrapper)

    return decorate


def _wrapper(spec: Spec) -> Callable[..., Any]:
    """Of the function's own kind, since frameworks inspect a tool to learn how to call it."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        scope = scope_for(spec.name)
        return record(spec, scope, args, kwargs) if scope else spec.function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        scope = scope_for(spec.name)
        return await (
            arecord(spec, scope, args, kwargs) if scope else spec.function(*args, **kwargs)
        )

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from plain(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        async with aclosing(plain(*args, **kwargs)) as items:
            sent = None
            while True:
                try:
                    item = await items.asend(sent)
                except StopAsyncIteration:
                    return
                sent = yield item

    if kind := stream_kind(spec.function):
        return generator if kind == "sync" else async_generator
    return coroutine if is_async(spec.function) else plain


def spec_for_call(name: str, function: Callable[..., Any]) -> Spec:
    """For `run.call`. If the function is decorated, what its decorator said still holds."""
    spec = Spec.of(function, entries.TOOL, name)
    decorated = function
    while isinstance(decorated, functools.partial):
        decorated = decorated.func
    inner = getattr(decorated, _SPEC, None)
    if not isinstance(inner, Spec):
        return spec
    key = functools.partial(_inner_key, inner, function) if inner.key else None
    options = {name: getattr(inner, name) for name in ("version", "ignore", "pure", "transient")}
    return replace(spec, key=key, **options)


def _inner_key(inner: Spec, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> object:
    """A decorator's key also takes the arguments that a partial or a bound method supplies."""
    while isinstance(function, functools.partial):
        args, kwargs = (*function.args, *args), function.keywords | kwargs
        function = function.func
    if inspect.ismethod(function):
        args = (function.__self__, *args)
    assert inner.key is not None
    return call_beside(inner.key, inner.bind(args, kwargs))
