"""The public clients."""

from functools import partial
from typing import Any

import httpx2

from .._adapter import scope_for
from ._exchanges import AsyncExchange, Exchange
from ._requests import arguments_of
from ._sdk_errors import passing_through_sdks

# What the OpenAI and Anthropic SDKs give the clients that they make themselves.
_DEFAULTS: dict[str, Any] = {
    "timeout": httpx2.Timeout(600, connect=5),
    "limits": httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
    "follow_redirects": True,
}


class Client(httpx2.Client):
    """An `httpx2.Client` with the SDKs' timeouts and limits. Only a recording makes it log."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**_DEFAULTS | options)

    def send(
        self, request: httpx2.Request, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        send = partial(super().send, request, **options)
        with passing_through_sdks():
            if scope := scope_for("http"):
                request.read()
            if not scope or (arguments := arguments_of(request)) is None:
                return send(stream=stream)
            exchange = Exchange(partial(send, stream=True), scope, arguments)
            try:
                response = _response(exchange.head(), exchange, request, self._default_encoding)
                # An SDK closes a failed response unread, which would log it as a result.
                if not stream or response.is_error:
                    response.read()
            except BaseException:
                exchange.close()
                raise
            return response


class AsyncClient(httpx2.AsyncClient):
    """Like `Client`, for the async clients of the SDKs."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**_DEFAULTS | options)

    async def send(
        self, request: httpx2.Request, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        send = partial(super().send, request, **options)
        with passing_through_sdks():
            if scope := scope_for("http"):
                await request.aread()
            if not scope or (arguments := arguments_of(request)) is None:
                return await send(stream=stream)
            exchange = AsyncExchange(partial(send, stream=True), scope, arguments)
            try:
                head = await exchange.head()
                response = _response(head, exchange, request, self._default_encoding)
                if not stream or response.is_error:
                    await response.aread()
            except BaseException:
                await exchange.aclose()
                raise
            return response


def _response(
    head: httpx2.Response, body: Exchange | AsyncExchange, request: httpx2.Request, encoding: Any
) -> httpx2.Response:
    headers = head.headers.copy()
    if headers.pop("content-encoding", None):  # the body is decoded already
        headers.pop("content-length", None)
    response = httpx2.Response(
        head.status_code,
        headers=headers,
        stream=body,
        request=head._request or request,
        extensions=head.extensions,
        history=head.history,
        default_encoding=encoding,
    )
    response.next_request = head.next_request
    return response
