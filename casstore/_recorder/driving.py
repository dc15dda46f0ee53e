"""Lets one coroutine hold the logic of a call, whether its function is sync or async."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from .call import Outcome
from .context import Scope, current

T = TypeVar("T")


class Blocking:
    """None of these methods ever suspends, so `finish` needs no event loop."""

    async def store(self, work: Callable[[], T]) -> T:
        return work()

    async def wait(self, future: Future[None]) -> None:
        future.result()

    async def settle(self, value: Any) -> Any:
        return value

    async def invoke(self, function: Callable[[], Any], scope: Scope) -> Outcome:
        """Run the user's code. Its error is returned, since a coroutine mangles StopIteration."""
        token = current.set(scope)
        try:
            return Outcome(await self.settle(function()))
        except Exception as error:
            return Outcome(error=error)
        finally:
            current.reset(token)


class Awaiting(Blocking):
    async def store(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def wait(self, future: Future[None]) -> None:
        await asyncio.shield(asyncio.wrap_future(future))

    async def settle(self, value: Any) -> Any:
        return await value if inspect.isawaitable(value) else value


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking call tried to suspend")
