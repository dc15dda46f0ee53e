"""Gives the retry of an agent's run the id of the run that failed, so that no effect repeats."""

import asyncio
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from .._recorder.context import Scope
from .._recorder.fingerprints import fingerprint
from .._values.kinds import is_model
from .calls import agent_run_id


@dataclass(eq=False)
class AgentRunName:
    scope: Scope
    agent: str
    asked: object
    deps: object  # the framework's context for tools, which the log knows nothing of
    conversation: str | None = None  # once it has gone on, the same words are no retry
    proposed: str | None = None  # the id for a run that is not in the log
    counts: dict[str, int] = field(default_factory=dict)  # a retry goes on from these
    task: str = ""  # a digest of the agent's name and what it was asked, once it has an id
    _id: str = ""
    _has_failed: bool = False
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        self._first_deps = _attributes_now(self.deps)

    async def id(self) -> str:
        async with self._lock:
            self._id = self._id or await self._find_id()
        return self._id

    def go_on(self, id: str, task: str) -> None:
        """It continues a run that paused or failed, so that one no longer awaits a retry."""
        self._id, self.task = id, task
        for run in list(self._failed):
            if run._id == id:
                self._take(run)

    def fail(self) -> None:
        """The run has ended with no answer, so the next one like it is its retry."""
        if self._id and not self._has_failed:
            self._has_failed = True
            self._failed.append(self)

    @property
    def _failed(self) -> list["AgentRunName"]:
        return self.scope.session.failures.agent_runs

    async def _find_id(self) -> str:
        self.task = fingerprint([self.agent, self.asked]).hex()
        if failed := self._take_failed():
            self.proposed = failed._id
            self.counts.update(failed.counts)
            # A resume may need fewer tries, so a retry must not count as one more run.
            if failed.scope.call is self.scope.call:
                return failed._id
        return await agent_run_id(self.scope, self.agent, self.asked, self.proposed)

    def _take_failed(self) -> "AgentRunName | None":
        for run in list(self._failed):
            if self._repeats(run):
                if self._take(run):
                    return run
            elif self.conversation and self.conversation == run.conversation:
                self._take(run)
        return None

    def _take(self, run: "AgentRunName") -> bool:
        """False if another thread has taken it."""
        with suppress(ValueError):
            self._failed.remove(run)
            return True
        return False

    def _repeats(self, run: "AgentRunName") -> bool:
        return self.task == run.task and (
            _are_equal(self.deps, run.deps) or _are_equal(self._first_deps, run._first_deps)
        )


def _attributes_now(deps: Any) -> object:
    """Tools often change `deps`, and a retry makes it afresh. A deep copy could cost any amount."""
    if isinstance(deps, dict):
        attributes = deps
    elif is_dataclass(deps):
        attributes = {each.name: getattr(deps, each.name, None) for each in fields(deps)}
    elif is_model(type(deps)):
        attributes = dict(deps)
    else:
        return deps
    own = {k: copy(v) if type(v) in (list, dict, set) else v for k, v in list(attributes.items())}
    return type(deps), own


def _are_equal(one: object, other: object) -> bool:
    try:
        return one is other or bool(one == other)
    except (TypeError, ValueError):  # arrays, for one, cannot say
        return False
