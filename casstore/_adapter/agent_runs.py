"""Gives the retry of an agent's run the id of the run that failed, so that no effect repeats."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from .._recorder.context import Scope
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
    _id: str = ""
    _has_failed: bool = False
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def id(self) -> str:
        async with self._lock:
            self._id = self._id or await self._find_id()
        return self._id

    def fail(self) -> None:
        """The run has ended with no answer, so the next one like it is its retry."""
        if self._id and not self._has_failed:
            self._has_failed = True
            self.scope.session.failures.agent_runs.append(self)

    async def _find_id(self) -> str:
        if failed := self._take_failed():
            self.proposed = failed._id
            self.counts.update(failed.counts)
            # A resume may need fewer tries, so a retry must not count as one more run.
            if failed.scope.call is self.scope.call:
                return failed._id
        return await agent_run_id(self.scope, self.agent, self.asked, self.proposed)

    def _take_failed(self) -> "AgentRunName | None":
        failed: list[AgentRunName] = self.scope.session.failures.agent_runs
        for run in list(failed):
            is_retry = self._repeats(run)
            if is_retry or (self.conversation and self.conversation == run.conversation):
                with suppress(ValueError):  # another thread has taken it
                    failed.remove(run)
                    if is_retry:
                        return run
        return None

    def _repeats(self, run: "AgentRunName") -> bool:
        if (self.agent, self.asked) != (run.agent, run.asked):
            return False
        try:
            return self.deps is run.deps or bool(self.deps == run.deps)
        except (TypeError, ValueError):  # arrays, for one, cannot say
            return False
