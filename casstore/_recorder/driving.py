"""Lets one coroutine hold the logic of a call, whether its function is sync or async."""

import asyncio
import inspect
import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, TypeVar

from .call import Outcome
from .context import Scope, current
from .safe_point import current_task

T = TypeVar("T")

_GRACE_SECONDS = 1


class Driver:
    """While it is not async, none of its methods suspends, so `drive` needs no event loop."""

    def __init__(self, *, is_async: bool) -> None:
        self.is_async = is_async

    async def store(self, work: Callable[[], T]) -> T:
        """A cancellation does not stop `work`, which may be storing an effect's result."""
        if not self.is_async:
            return work()
        working = asyncio.get_running_loop().run_in_executor(None, copy_context().run, work)
        try:
            return await asyncio.shield(working)
        except asyncio.CancelledError:
            # The caller may try again at once, or end the recording, and should find it stored.
            await asyncio.wait([working], timeout=_GRACE_SECONDS)
            raise

    @property
    def blocks_event_loop(self) -> bool:
        return not self.is_async and current_task() is not None

    async def wait(self, future: Future[None], seconds: float | None = None) -> None:
        if self.is_async:
            await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(future)), seconds)
        else:
            future.result(seconds)

    async def become_async(self) -> None:
        """The caller of a plain function expects an awaitable. The rest runs when it is awaited."""
        if not self.is_async:
            self.is_async = True
            await _suspend()

    async def invoke(self, function: Callable[[], Any], scope: Scope) -> Outcome:
        """Run the user's code. Its error is returned, since a coroutine mangles StopIteration."""
        outer = current.get()
        try:
            token = current.set(scope)
        except BaseException:  # Ctrl-C, as `set` returned
            current.set(outer)
            raise
        try:
            value = function()
            return Outcome(await value if self.is_async and inspect.isawaitable(value) else value)
        except Exception as error:
            return Outcome(error=error)
        finally:
            current.reset(token)


def drive(work: Coroutine[Any, Any, Outcome]) -> Any:
    """The outcome of `work`, or a coroutine that gives it, if its driver became async."""
    try:
        work.send(None)
    except StopIteration as stop:
        outcome: Outcome = stop.value
    else:
        return _Started(work)
    return outcome.unwrap()


@types.coroutine
def _suspend() -> Generator[None, None, None]:
    yield


class _Started(Coroutine[Any, Any, Any]):
    """The rest of `work`. An `async def` that is cancelled before it starts would not end it."""

    def __init__(self, work: Coroutine[Any, Any, Outcome]) -> None:
        self._work = work

    def send(self, value: Any) -> Any:
        return self._advance(self._work.send, value)

    def throw(self, *error: Any) -> Any:
        return self._advance(self._work.throw, *error)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self.send(None)

    @staticmethod
    def _advance(step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return step(*arguments)
        except StopIteration as stop:
            outcome: Outcome = stop.value
        raise StopIteration(outcome.unwrap())
