"""What the caller of a streaming tool holds."""

import gc
import threading
from contextlib import suppress
from typing import Any, Self

from .._errors import Error, InvalidInput
from .driving import Driver, drive
from .streams import Stream

_collector: int | None = None  # the thread in which the garbage collector is running


def _note_collection(phase: str, info: dict[str, int]) -> None:
    global _collector
    _collector = threading.get_ident() if phase == "start" else None


def iterator_of(stream: Stream) -> "SyncIterator | AsyncIterator":
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)
    return SyncIterator(stream) if stream.kind == "sync" else AsyncIterator(stream)


def _refuse_sent(value: object) -> None:
    if value is not None:
        raise InvalidInput("a recorded generator cannot be sent a value; pass it as an argument")


class SyncIterator:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._driver = Driver(is_async=False)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return drive(self._stream.next(self._driver))

    def send(self, value: object) -> Any:
        _refuse_sent(value)
        return next(self)

    def throw(self, *error: Any) -> Any:
        self._close(is_failing=True)
        raise next(part for part in reversed(error[:2]) if part is not None)

    def close(self) -> None:
        self._close(is_failing=False)

    def _close(self, *, is_failing: bool) -> None:
        self._stream.forget()
        if _collector == threading.get_ident():  # it may have interrupted a write
            self._stream.drop()
        else:
            drive(self._stream.close(self._driver, is_failing=is_failing))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()

    def __del__(self) -> None:
        with suppress(Error):  # with no entry, the call runs again
            self.close()


class AsyncIterator:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._driver = Driver(is_async=True)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return (await self._stream.next(self._driver)).unwrap()

    async def asend(self, value: object) -> Any:
        _refuse_sent(value)
        return await anext(self)

    async def aclose(self) -> None:
        self._stream.forget()
        (await self._stream.close(self._driver)).unwrap()

    close = aclose  # as the model SDKs call it

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        self._stream.drop()
