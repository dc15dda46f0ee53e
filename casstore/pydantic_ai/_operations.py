"""Records the operations that other capabilities declare, and the calls to a workspace."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    BoundDurableOperation,
    CacheIdentity,
    DurableOperation,
    DurableOperationId,
    JournalCallableOperationBackend,
    ModelRequestContextProjection,
    RoleBasedOperationConfig,
)
from pydantic_ai.messages import ModelRequest, ModelResponse

from .._adapter import AgentCall, arecord_call, scope_for
from ._agent_run import AgentRun
from ._content import content_of, digest, settings_of


class Operations(JournalCallableOperationBackend[None]):
    def __init__(self, agent: str, run_of: Callable[[RunContext[Any]], AgentRun | None]) -> None:
        config = RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        super().__init__(agent_name=agent, config=config)
        self._run_of = run_of

    def bind(
        self, operation: DurableOperation[Any, Any, Any]
    ) -> BoundDurableOperation[Any, Any, Any]:
        return super().bind(replace(operation, cache_identity=_Identity(operation.cache_identity)))

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[Any, ...],
        config: None,
    ) -> object:
        key, ctx = cache_key
        call = AgentCall(name, {}, key)
        if run := self._run_of(ctx):
            return await run.record(call, body)
        scope = scope_for(name)  # a workspace can be used while the run is still being set up
        assert scope is not None
        return await arecord_call(scope, call, body)


@dataclass
class _Identity(CacheIdentity[Any]):
    declared: CacheIdentity[Any]

    def project(self, params: Any) -> tuple[object, ...]:
        # The last item stands for the agent's run, by an id that is new in each attempt.
        return digest(_content(self.declared.project(params)[:-1])), params.run_context


def _content(value: Any) -> Any:
    match value:
        case list() | tuple():
            return [_content(item) for item in value]
        case dict():
            return {name: _content(item) for name, item in value.items()}
        case ModelRequest() | ModelResponse():
            return content_of(value)
        case ModelRequestContextProjection():
            return [value.model_id, _content(value.messages), settings_of(value.model_settings)]
        case _:
            return value
