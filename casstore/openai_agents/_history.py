"""A session's run: `items` is the conversation, and `writes` lists what recordings did to it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from .. import InvalidInput, NotFound, Outdated, Run

Update = dict[str, Any]  # arguments for `Run.update`


class Write(NamedTuple):
    """It is stored in the step that makes the change, so a resume knows that it was made."""

    token: str
    agent_run: str | None = None
    number: int = 0  # among that run's writes to this session
    start: int = 0  # of the items that it added or removed
    end: int = 0


class State(NamedTuple):
    items: list[Any]
    writes: list[Write]

    def find(self, token: str | None) -> Write | None:
        return next((write for write in self.writes if write.token == token), None)


class History:
    """Its methods block. One that is given the token of a write that was made does nothing."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def items(self) -> list[Any]:
        return self._read()[1].items

    def add(self, items: list[Any], write: Write) -> None:
        self._change(lambda state: _adding(state, items, write))

    def pop(self) -> Any:
        def popping(state: State) -> Update | None:
            return {"fields": {"items": state.items[:-1]}} if state.items else None

        items = self._change(popping).items
        return items[-1] if items else None

    def pop_if_last(self, item: Any, token: str) -> bool:
        """A refusal is stored too, so that a resume gets the same answer."""

        def popping(state: State) -> Update | None:
            if state.find(token):
                return None
            kept = state.items[:-1] if state.items[-1:] == [item] else state.items
            write = Write(token, start=len(kept), end=len(state.items))
            return {"fields": {"items": kept}, "append": {"writes": [list(write)]}}

        state = self._change(popping)
        write = state.find(token)
        return write.start < write.end if write else state.items[-1:] == [item]

    def clear(self, token: str | None = None) -> None:
        def clearing(state: State) -> Update | None:
            if state.find(token) or not (token or state.items):
                return None
            writes = {"writes": [list(Write(token))]} if token else None
            return {"fields": {"items": []}, "append": writes}

        self._change(clearing)

    def _read(self) -> tuple[int | None, State]:
        while latest := self._run.latest():
            with suppress(NotFound):  # gc has thinned the run since
                fields = self._run.restore(latest.step)
                if type(fields.get("items")) is not list:
                    raise InvalidInput(f"run {self._run.name!r} is no session: it has no items")
                writes = [Write(*write) for write in fields.get("writes", ())]
                return latest.step, State(fields["items"], writes)
        return None, State([], [])

    def _change(self, plan: Callable[[State], Update | None]) -> State:
        """Returns the state that the change was made to."""
        while True:
            step, state = self._read()
            with suppress(Outdated):
                if update := plan(state):
                    self._run.update(**update, if_step=step)
                return state


def _adding(state: State, items: list[Any], write: Write) -> Update | None:
    """A model that is asked again gives other items. They replace the first, if those are last."""
    if state.find(write.token):
        return None
    places = [(earlier.agent_run, earlier.number) for earlier in state.writes]
    if write.agent_run is None or (write.agent_run, write.number) not in places:
        own = write._replace(start=len(state.items), end=len(state.items) + len(items))
        return {"append": {"items": items, "writes": [list(own)]}}
    at = places.index((write.agent_run, write.number))
    stale, start = state.writes[at:], state.writes[at].start
    is_own = all(earlier.agent_run == write.agent_run for earlier in stale)
    if not is_own or start + sum(w.end - w.start for w in stale) != len(state.items):
        return None
    writes = [*state.writes[:at], write._replace(start=start, end=start + len(items))]
    return {"fields": {"items": state.items[:start] + items, "writes": list(map(list, writes))}}
