"""The SDK's `Session`, on one run of a store."""

import os
from asyncio import to_thread
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from agents import SessionABC, TResponseInputItem
from agents.memory.session import await_session_mutation
from agents.memory.session_settings import resolve_session_limit

from .. import InvalidInput, Store
from .._adapter import AgentCall, Scope, arecord_call, scope_for
from ._agent_run import AgentRun, current_run
from ._history import History, Write

T = TypeVar("T")


class CasstoreSession(SessionABC):
    """Keeps a conversation in the run named `session_id`. Several processes may share it.

    In a recording, which needs another name, reads replay and each change is made once. If the
    model is asked again, its new items replace the old, unless others have followed. Cleared items
    stay in earlier steps until gc thins them.
    """

    def __init__(self, session_id: str, store: Store) -> None:
        self.session_id = session_id
        if not isinstance(store, Store):
            raise InvalidInput("a session needs an open store, as `casstore.open` returns")
        self._run = store.run(session_id)
        self._history = History(self._run)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        limit = resolve_session_limit(limit, self.session_settings)
        if window := self._take_history_window():
            window.limit = limit

        async def read() -> list[TResponseInputItem]:
            items = await to_thread(self._history.items)
            return items if limit is None else items[max(len(items) - limit, 0) :]

        if (scope := self._scope()) is None:
            return await read()
        return await arecord_call(scope, await self._call(scope, "get_items", limit=limit), read)

    _windowed_get_items = get_items  # has the SDK drop outputs whose calls the limit cut off

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if not items:
            return
        if (scope := self._scope()) is None:
            await await_session_mutation(self._run.aupdate(append={"items": items}))
            return
        agent_run, number = None, 0
        if run := _run_in(scope):
            agent_run, writes = await run.id(), run.progress["writes"]
            number = writes[self.session_id] = writes.get(self.session_id, 0) + 1
        call = await self._call(scope, "add_items", items=items)
        write = Write(await arecord_call(scope, call, _new_token), agent_run, number)
        if not scope.session.replay_only:
            await _finish(self._history.add, items, write)

    async def pop_item(self) -> TResponseInputItem | None:
        if (scope := self._scope()) is None:
            return cast(TResponseInputItem | None, await _finish(self._history.pop))

        async def choose() -> tuple[list[TResponseInputItem], str]:
            return (await to_thread(self._history.items))[-1:], await _new_token()

        while True:  # the item is logged before it goes, so another process may take it first
            last, token = await arecord_call(scope, await self._call(scope, "pop_item"), choose)
            if not last:
                return None
            if scope.session.replay_only or await _finish(self._history.pop_if_last, *last, token):
                return last[0]

    async def clear_session(self) -> None:
        if (scope := self._scope()) is None:
            await _finish(self._history.clear)
            return
        token = await arecord_call(scope, await self._call(scope, "clear"), _new_token)
        if not scope.session.replay_only:
            await _finish(self._history.clear, token)

    def _scope(self) -> Scope | None:
        scope = None
        with suppress(InvalidInput):  # the recording belongs to another thread, or has ended
            scope = scope_for("session")
        if scope and scope.session.name == self.session_id:
            raise InvalidInput(
                f"the session and the recording are both named {self.session_id!r}, but each needs"
                f" a run of its own; name the recording {self.session_id + '/turn-1'!r}, say"
            )
        return scope

    async def _call(self, scope: Scope, verb: str, **arguments: Any) -> AgentCall:
        if run := _run_in(scope):
            arguments["agent_run"] = await run.part()
        return AgentCall(f"session.{verb}", {"session": self.session_id, **arguments})


def _run_in(scope: Scope) -> AgentRun | None:
    """None inside a tool, since what a replayed tool did would go uncounted."""
    run = current_run.get()
    return run if run and run.scope == scope else None


async def _new_token() -> str:
    return os.urandom(6).hex()


async def _finish(change: Callable[..., T], *arguments: Any) -> T:
    """A caller that is cancelled waits for the change, as the SDK expects."""
    return await await_session_mutation(to_thread(change, *arguments))
