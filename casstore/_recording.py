"""The public face of a recording."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial
from typing import Any, ParamSpec, Self, TypeVar, cast, overload

from ._engine import Engine
from ._errors import InvalidInput
from ._format import heads
from ._interrupts import Watched, watched_exit
from ._recorder.context import Scope, current, under_way
from ._recorder.decorators import spec_for_call
from ._recorder.endings import status_after
from ._recorder.misses import warn
from ._recorder.mode import Mode
from ._recorder.questions import question_spec
from ._recorder.running import arecord, record
from ._recorder.session import Session
from ._recorder.spec import is_async
from ._recorder.streams import cut_all, cut_dropped
from ._run import Run

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
State = TypeVar("State", bound=Mapping[str, Any])


class Recording(Run, Watched):
    """A `Run` whose calls are logged while its `with` block lasts. Get one from `Store.record`."""

    def __init__(
        self, engine: Engine, name: str, sessions: dict[bytes, Session], mode: Mode
    ) -> None:
        super().__init__(engine, name, sessions)
        self._mode = mode
        self._session: Session | None = None
        self._outer: Scope | None = None

    @overload
    def resume(self, default: None = None) -> dict[str, Any]: ...
    @overload
    def resume(self, default: dict[str, Any]) -> Any: ...  # it may be a TypedDict's literal
    @overload
    def resume(self, default: State) -> State: ...
    def resume(self, default: Mapping[str, Any] | None = None) -> Mapping[str, Any]:
        """The state of the last safe snapshot, or `default`. Calls after that snapshot replay.

        Calls that are made before `resume` replay from the start of the run. The state's folders
        are checked out at the paths that `default` gives them.
        """
        state = self._scope("resume").session.resume(default)
        if state is None:
            return {} if default is None else default
        return state

    def call(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Record one call as a tool with this name. If `function` is async, await the result.

        If `function` is decorated, its options still hold.
        """
        spec = spec_for_call(name, function)
        run = arecord if is_async(function) else record
        return cast(R, run(spec, self._scope(name), args, kwargs))

    def ask(self, name: str, content: Any = None) -> Any:
        """The answer to the question with this name. Until it has one, `Waiting` is raised.

        An answer holds only for `content`, private attributes included. A tool that met an
        unanswered question has no outcome, even if it caught `Waiting`, so it runs again.
        """
        return record(question_spec(name), self._scope("ask"), (content,), {})

    async def aask(self, name: str, content: Any = None) -> Any:
        """Like `ask`, off the event loop."""
        return await arecord(question_spec(name), self._scope("ask"), (content,), {})

    def map(self, function: Callable[[T], R], items: Iterable[T], *, workers: int = 8) -> list[R]:
        """Call `function` on each item, in threads that stay inside the recording.

        Results are in the items' order. After an error no further item starts, and the earliest
        item's error is raised.
        """
        if type(workers) is not int or workers < 1:
            raise InvalidInput("workers must be a whole number from 1 up")
        if is_async(function):
            raise InvalidInput("run.map uses threads; for async functions use asyncio.gather")
        scope = self._scope("map")
        context = copy_context()
        context.run(current.set, scope)
        futures: list[Future[R]] = []
        running: set[Future[R]] = set()
        with scope.session.mapping(scope.call):
            with ThreadPoolExecutor(workers, "casstore-map") as pool:
                for item in items:
                    timeout = None if len(running) >= workers else 0
                    done, running = wait(running, timeout, FIRST_COMPLETED)
                    if any(future.exception() is not None for future in done):
                        break
                    futures.append(pool.submit(context.copy().run, function, item))
                    running.add(futures[-1])
            if errors := [e for future in futures if (e := future.exception()) is not None]:
                scope.session.failures.join(errors)
                raise errors[0]
        return [future.result() for future in futures]

    def _scope(self, name: str) -> Scope:
        if self._session is None:
            raise InvalidInput(f"{name} needs the recording's `with` block")
        self._session.check_open(name)
        scope = current.get()
        return scope if scope and scope.session is self._session else Scope(self._session)

    def _holder(self) -> Session | None:
        if self._session is None:
            return super()._holder()
        cut_dropped(self._session)
        return self._session

    def _new_session(self) -> Session:
        if self._session is not None and self._session.is_open:
            raise InvalidInput("this recording is already under way")
        return Session(self._engine, self._name, self._mode)

    def _enter(self, session: Session) -> Self:
        self._session, self._outer = session, current.get()
        self._guard = session.guard
        if not session.replay_only:
            self._sessions[self._key] = session
        under_way[session] = threading.get_ident()
        current.set(Scope(session))
        return self

    def _leave(self, session: Session) -> None:
        if self._sessions.get(self._key) is session:
            del self._sessions[self._key]
        under_way.pop(session, None)
        if (scope := current.get()) and scope.session is session:
            current.set(self._outer)

    def _abandon(self, session: Session) -> None:
        """Entering or leaving was cut short. The run is left as a crash would leave it."""
        self._leave(session)
        session.release()
        self._unwatch()

    def __enter__(self) -> Self:
        session = self._new_session()
        try:
            self._watch(partial(self._abandon, session))
            session.open()
            return self._enter(session)
        except BaseException:
            self._abandon(session)
            raise

    @watched_exit
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        session = self._session
        assert session is not None
        try:
            session.streams.is_failing = error is not None
            self._leave(session)
            messages = _close(session, error)
        except BaseException:
            self._abandon(session)
            raise
        self._unwatch()
        for message in messages:
            warn(message)

    async def __aenter__(self) -> Self:
        session, loop = self._new_session(), asyncio.get_running_loop()
        try:
            self._watch(partial(self._abandon, session))
            await _despite_cancellation(loop.run_in_executor(None, session.open))
            return self._enter(session)
        except asyncio.CancelledError as error:
            await _despite_cancellation(loop.run_in_executor(None, session.close, error))
            raise
        except BaseException:
            self._abandon(session)
            raise

    @watched_exit
    def __aexit__(
        self, kind: object, error: BaseException | None, traceback: object
    ) -> Coroutine[Any, Any, None]:
        """Not async itself, since it is watched only until it returns."""
        session = self._session
        assert session is not None
        try:
            session.streams.is_failing = error is not None
            self._leave(session)
            closing = asyncio.get_running_loop().run_in_executor(None, _close, session, error)
        except BaseException:
            self._abandon(session)
            raise
        self._unwatch()
        return _warn_once_closed(closing)

    def __repr__(self) -> str:
        return f"<casstore.Recording {self._name!r}>"


async def _despite_cancellation(work: "asyncio.Future[T]") -> T:
    """A cancelled task goes on only after `work`, so that it finds the run's lock free."""
    cancellation = None
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation from work.exception()
    return work.result()


async def _warn_once_closed(closing: "asyncio.Future[list[str]]") -> None:
    for message in await _despite_cancellation(closing):
        warn(message)


def _close(session: Session, error: BaseException | None) -> list[str]:
    """Returns the warnings that had to wait for the end."""
    try:
        cut_all(session)
    except BaseException as failure:
        session.close(failure)
        raise
    try:
        status = status_after(error)
        has_finished = status == heads.FINISHED
        if strict := session.strict:
            if strict.miss and strict.miss is not error:  # the job caught it
                raise strict.miss
            # How far other tasks get before `Waiting` ends the block depends on timing.
            if has_finished or (status == heads.WAITING and session.is_sequential):
                strict.check_complete(session.pending.replay.outermost, session.ledger.met)
        return (
            session.misses.at_end(expects_changes=session.mode.from_start) if has_finished else []
        )
    finally:
        session.close(error)
