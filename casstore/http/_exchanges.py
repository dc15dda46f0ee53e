"""One request, made as a call of the streaming tool `http`, and the body of its response."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from datetime import timedelta
from typing import Any

import httpx2

from .._adapter import TOOL, Scope, Spec, record
from ._progress import VERDICTS, Outage, Progress
from ._replies import ReplyPacking


@contextmanager
def _without_verdict() -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPError as error:
        if type(error) not in VERDICTS:
            raise


class _Exchange:
    def __init__(self, spec: Spec, scope: Scope, arguments: dict[str, Any]) -> None:
        self.progress = Progress(has_contract=bool(scope.session.guard.contract._encoded))
        self.live: httpx2.Response | None = None  # None in a replay
        self.elapsed: timedelta | None = None  # which a response reads from its stream
        self._began = time.perf_counter()
        self._items = record(spec, scope, (self,), arguments)

    def _stop_clock(self) -> None:
        self.elapsed = timedelta(seconds=time.perf_counter() - self._began)


class Exchange(_Exchange, httpx2.SyncByteStream):
    def __init__(
        self, send: Callable[[], httpx2.Response], scope: Scope, arguments: dict[str, Any]
    ) -> None:
        self.send = send
        self.chunks: Iterator[bytes] = iter(())
        super().__init__(_SYNC, scope, arguments)

    def head(self) -> httpx2.Response:
        head: httpx2.Response = next(self._items)
        return head

    def __iter__(self) -> Iterator[bytes]:
        held = b""  # the end of a reply reaches its reader only once the reply is logged
        with _without_verdict():
            for chunk in self._items:
                if self.progress.is_nearly_over:
                    held += chunk
                else:
                    yield chunk
        yield held
        yield from self.chunks  # a connection is used again only if it is read to its end

    def close(self) -> None:
        self._stop_clock()
        try:
            self._items.close()
        finally:
            if self.live:
                self.live.close()


class AsyncExchange(_Exchange, httpx2.AsyncByteStream):
    def __init__(
        self,
        send: Callable[[], Awaitable[httpx2.Response]],
        scope: Scope,
        arguments: dict[str, Any],
    ) -> None:
        self.send = send
        self.chunks: AsyncGenerator[bytes, None] | None = None
        super().__init__(_ASYNC, scope, arguments)

    async def head(self) -> httpx2.Response:
        head: httpx2.Response = await anext(self._items)
        return head

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = b""
        with _without_verdict():
            async for chunk in self._items:
                if self.progress.is_nearly_over:
                    held += chunk
                else:
                    yield chunk
        yield held
        if self.chunks:
            async for chunk in self.chunks:
                yield chunk

    async def aclose(self) -> None:
        self._stop_clock()
        try:
            await self._items.aclose()
        finally:
            if self.live and self.chunks:
                async with aclosing(self.live):
                    if not getattr(self.chunks, "ag_running", False):  # in another task
                        await self.chunks.aclose()


def _fetch(exchange: Exchange, method: str, url: str, body: Any) -> Iterator[Any]:
    live = exchange.live = exchange.send()
    exchange.chunks = live.iter_bytes()
    exchange.progress.begin(live)
    yield live
    while not exchange.progress.is_over and (chunk := next(exchange.chunks, None)) is not None:
        exchange.progress.add(chunk)
        yield chunk
    exchange.progress.check()


async def _afetch(exchange: AsyncExchange, method: str, url: str, body: Any) -> AsyncIterator[Any]:
    live = exchange.live = await exchange.send()
    chunks = exchange.chunks = live.aiter_bytes()
    exchange.progress.begin(live)
    yield live
    while not exchange.progress.is_over and (chunk := await anext(chunks, None)) is not None:
        exchange.progress.add(chunk)
        yield chunk
    exchange.progress.check()


_SYNC, _ASYNC = (
    Spec.of(
        fetch,
        TOOL,
        "http",
        ignore=["exchange"],
        transient=(Outage, httpx2.RequestError),
        packing=ReplyPacking(),
        cure="make it in a tool, so that a resume sends the same request",
    )
    for fetch in (_fetch, _afetch)
)
