"""A call that returned an iterator. It lasts until that is exhausted, fails or is closed."""

import asyncio
import gc
import io
import os
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from .._errors import Error, InvalidInput, ReplayMiss, Unserializable
from .._format.framing import parsing
from .._log.notes import Note
from .._values.decode import decode
from .._values.encode import encode_in_memory
from .._values.tree import expect, read_tree
from . import entries
from .call import Call, Outcome
from .context import Scope
from .driving import Driver, drive
from .outcomes import log_outcome
from .safe_point import current_task
from .session import Session
from .slots import Slot
from .spec import StreamKind, encoded_argument, stream_kind

_TURNS_TO_FINALIZE = 4  # of the event loop, until asyncio is closing a dropped generator
_NESTED_GENERATORS = 3  # around an SDK's stream; each is freed once the one outside it is closed
_ENDS = {"sync": StopIteration, "async": StopAsyncIteration}


def kind_of_stream(value: object) -> StreamKind | None:
    """A file is an iterator too, but its caller wants a handle."""
    if not isinstance(value, Iterator | AsyncIterator) or isinstance(value, io.IOBase):
        return None
    if not isinstance(value, GeneratorType | AsyncGeneratorType) and encoded_argument(value):
        return None
    return "sync" if isinstance(value, Iterator) else "async"


def cut_dropped(session: Session) -> None:
    while session.streams.dropped:
        with suppress(IndexError):  # another thread took the last one
            drive(session.streams.dropped.popleft().close(Driver(is_async=False)))


async def cut_abandoned(session: Session, call: Call, driver: Driver) -> None:
    """A stream that its reader has left by `break` is logged before a call can build on it."""
    task, around = current_task(), call.ancestors()
    for _ in range(_NESTED_GENERATORS):
        if not any(stream.may_be_left_by(task, around) for stream in list(session.streams.open)):
            break
        if call.spec.type == entries.EFFECT:
            gc.collect()  # the SDKs' streams are in reference cycles
        for _ in range(_TURNS_TO_FINALIZE if driver.is_async else 0):
            await asyncio.sleep(0)
        while driver.is_async and any(s.is_closing for s in list(session.streams.open)):
            await asyncio.sleep(0.001)
    cut_dropped(session)


def cut_all(session: Session) -> None:
    session.streams.dropped.extend(session.streams.open)
    cut_dropped(session)


class Stream(ABC):
    def __init__(self, session: Session, call: Call, kind: StreamKind) -> None:
        self.kind = kind
        self._session = session
        self._call = call
        self._streams = session.streams
        self._streams.open[self] = None
        self._has_ended = False
        self._reader = current_task()
        self._is_reading = self.is_closing = False
        call.is_streaming = True

    def may_be_left_by(self, task: object, running: list[Call]) -> bool:
        return self._reader is task and not self._is_reading and self._call not in running

    async def next(self, driver: Driver) -> Outcome:
        if self._has_ended:
            return Outcome(error=_ENDS[self.kind]())
        try:
            if self not in self._streams.open or not self._session.is_open:
                raise InvalidInput(
                    f"the stream of {self._call.spec.name!r} was read after the recording of"
                    f" {self._session.name!r} ended"
                )
            self._reader, self._is_reading = current_task(), True
            outcome = await self._next(driver)
        except BaseException as error:
            if isinstance(error, Error):
                self._call.taint_ancestors()
            self._end()
            raise
        finally:
            self._is_reading = False
        if outcome.failed:
            self._has_ended = True
            self._end()
        return outcome

    async def close(self, driver: Driver, *, is_failing: bool = False) -> Outcome:
        try:
            # A forked child has copies of its parent's streams, and must leave them alone.
            is_open = self in self._streams.open and self._session.pid == os.getpid()
            if not is_open or self._is_reading or self.is_closing:
                return Outcome()  # one that another task is reading gets no result
            self.is_closing = True
            return await self._close(driver, is_failing)
        finally:
            self._end()

    def forget(self) -> None:
        """Its caller has closed it, so reading on is no error."""
        self._has_ended = True

    def drop(self) -> None:
        """It will be closed before the next call or snapshot."""
        if self in self._streams.open:
            self._streams.dropped.append(self)

    def _end(self) -> None:
        if self in self._streams.open:
            del self._streams.open[self]
            self._session.end(self._call)

    @abstractmethod
    async def _next(self, driver: Driver) -> Outcome: ...

    async def _close(self, driver: Driver, is_failing: bool) -> Outcome:
        return Outcome()


class LiveStream(Stream):
    def __init__(self, session: Session, call: Call, kind: StreamKind, source: Any) -> None:
        super().__init__(session, call, kind)
        self._source = source
        self._advance = source.__next__ if kind == "sync" else source.__anext__
        self._scope = Scope(session, call)
        self._items: list[Any] = []
        self._handled = sys.exception()  # a stream may be read inside an `except` clause

    async def _next(self, driver: Driver) -> Outcome:
        outcome = await driver.invoke(self._advance, self._scope)
        if not outcome.failed:
            return Outcome(self._keep(outcome.value))
        if not isinstance(outcome.error, _ENDS[self.kind]):
            await self._log(driver, {}, outcome.error)
            return outcome
        returned = getattr(outcome.error, "value", None)
        if returned is not None:
            outcome = Outcome(error=StopIteration(self._keep(returned)))
        await self._log(driver, {} if returned is None else {"returns": True})
        return outcome

    def _keep(self, item: Any) -> Any:
        """Returns a copy, as a replay would. The generator or its caller may change the item."""
        if self._call.spec.packing:
            self._items.append(item)
            return item
        try:
            self._items.append(encode_in_memory(item))
        except Unserializable as error:
            name = self._call.spec.name
            raise Unserializable(f"cannot record an item of {name!r}: {error}") from None
        return decode(self._items[-1])

    async def _log(self, driver: Driver, note: Note, error: BaseException | None = None) -> None:
        if self not in self._streams.open:
            return
        if packing := self._call.spec.packing:
            value = packing.pack(self._items, self._call.guard, is_cut="cut" in note)
        else:
            value = list(map(read_tree, self._items))
        note = note | {"stream": self.kind}
        await log_outcome(self._session, self._call, driver, Outcome(value, error), note)

    async def _close(self, driver: Driver, is_failing: bool) -> Outcome:
        is_failing = is_failing or self._is_reader_failing()
        close = getattr(self._source, "aclose", None) or getattr(self._source, "close", None)
        outcome = Outcome()
        # An async source that is closed with no event loop at hand is left to its own finalizer.
        if close and (driver.is_async or self.kind == "sync"):
            outcome = await driver.invoke(close, self._scope)
        if is_failing or outcome.failed or not self._session.is_open:
            self._session.abandon(self._call)
        else:
            await self._log(driver, {"cut": True})
            self._streams.note_cut(self._call)
        return outcome

    def _is_reader_failing(self) -> bool:
        if self._streams.is_failing:
            return True
        # asyncio closes a generator that its reader let go of in a task of its own.
        if (task := self._reader) and task is not current_task():
            return task.done() and (task.cancelled() or task.exception() is not None)
        error = sys.exception()
        while isinstance(error, GeneratorExit):
            error = error.__context__
        return error is not None and error is not self._handled


class LoggedStream(Stream):
    def __init__(self, session: Session, call: Call, slot: Slot, outcome: Outcome) -> None:
        packing = call.spec.packing
        with parsing("a logged stream"):
            items = packing.unpack(outcome.value) if packing else expect(list, outcome.value)
            self._items = deque(items)
            self._returned = [self._items.pop()] if "returns" in slot.note else []
        self._error = outcome.error
        self._slot = slot
        super().__init__(session, call, stream_kind(call.spec.function) or slot.note["stream"])

    async def _next(self, driver: Driver) -> Outcome:
        if self._items:
            return Outcome(self._items.popleft())
        if self._error is not None:
            self._session.remember_error(self._error, self._call, is_tentative=False)
            return Outcome(error=self._error)
        if "cut" in self._slot.note:
            raise await driver.store(self._wants_more)
        return Outcome(error=_ENDS[self.kind](*self._returned))

    def _wants_more(self) -> ReplayMiss:
        """A new stream could not be joined to the items that the caller already has."""
        session, call = self._session, self._call
        problem = (
            f"the stream of {call.spec.name!r} was closed early when run {session.name!r} was"
            " recorded, and more of it is wanted now"
        )
        if session.replay_only or self._slot.must_not_restart:
            return ReplayMiss(problem)
        session.log(call, call.draft(entries.RETRY))
        return ReplayMiss(f"{problem}. Start the job again, and the call will run from its start")
