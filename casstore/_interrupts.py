"""Cleanup that Ctrl-C cannot skip.

Python runs a signal's handler on entering a Python function, on returning from a C function and
on looping. So `KeyboardInterrupt` can cut a `finally` clause short, or be raised before the first
line of an `__exit__`. Finalizers are no remedy: a REPL keeps the traceback, and with it every local
variable. But a `with` statement keeps the `__exit__` that it looked up on the interpreter's stack,
which no traceback holds. When that object is freed, the statement is over, however it ended.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar, cast, overload
from weakref import ref

from ._errors import Error

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., object])


class Watched:
    """A context manager whose `__exit__` or `__aexit__` is marked with `watched_exit`."""

    _last_exit: Callable[[], object] | None = None  # a weak reference to the last one looked up
    _watcher: object = None

    def _watch(self, end: Callable[[], object]) -> None:
        """Have the `with` statement that is being entered call `end` once it is over."""
        if self._last_exit and (exit_method := self._last_exit()):
            self._watcher = ref(exit_method, partial(_end_quietly, end))

    def _unwatch(self) -> None:
        self._watcher = None


class _WatchedExit:
    def __init__(self, method: Callable[..., object]) -> None:
        self._method = method

    def __get__(self, manager: Watched | None, owner: object = None) -> Any:
        if manager is None:
            return self._method
        bound = partial(self._method, manager)  # a bound method would be freed before its call
        manager._last_exit = ref(bound)
        return bound


def watched_exit(method: Method) -> Method:
    return cast(Method, _WatchedExit(method))


def _end_quietly(end: Callable[[], object], _: object) -> None:
    with suppress(Error):  # another exception is on its way to the caller
        end()


class Finally(Watched, Generic[T]):
    """`with Finally(end):` calls `end` after the block, and again if that call does not return.

    Acquire inside the block, or in `begin`. `end` must cope with whatever part of that was done.
    """

    @overload
    def __init__(self: "Finally[None]", end: Callable[[], object]) -> None: ...
    @overload
    def __init__(self, end: Callable[[], object], *, begin: Callable[[], T]) -> None: ...
    def __init__(
        self, end: Callable[[], object], *, begin: Callable[[], Any] = lambda: None
    ) -> None:
        self._begin: Callable[[], T] = begin
        self._end = end

    def __enter__(self) -> T:
        self._watch(self._end)
        try:
            return self._begin()
        except BaseException:
            self._end()  # an ExitStack is not watched
            raise

    @watched_exit
    def __exit__(self, *exc_info: object) -> None:
        self._end()
        self._unwatch()
