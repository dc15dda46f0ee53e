"""The capability that puts an agent's calls into the recording under way."""

import copy
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic_ai import AgentRunResult, RunContext, ToolDefinition
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler, WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationBackend,
)
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import AbstractToolset

from .. import InvalidInput
from .._adapter import effect_names, scope_for
from ._agent_run import AgentRun
from ._model import RecordedModel
from ._operations import Operations
from ._tools import in_order, recorded_toolset


class CasstoreDurability(BaseDurabilityCapability[AgentDepsT]):
    """Inside `store.record`, logs the agent's model and tool calls, and replays them on a resume.

    `effects` names the tools that are irreversible; each runs alone, in the model's order. The
    agent needs a name and a model. An agent inside a tool takes its id from that call; give it the
    capability too.

    A request is logged as `model`, and identified by the model, conversation, instructions, tools
    and settings. A replayed stream gives each part whole. A contract on `pay.args.card` covers only
    that call: the conversation is in `model.args` and `model.result`. If a tool enqueues or emits,
    a result that is not a dict lies under `result.__value__`.

    - `ModelRetry`, `ApprovalRequired` or `CallDeferred` from an effect's body leaves it in doubt.
      Validate in `args_validator`, or return the refusal.
    - If a tool hides its inner agent's failure, the model may ask for a payment that was made. Let
      it raise.
    - Hooks, event handlers, validators, output functions, `durable=False` tools, tools that another
      capability's wrapper adds, and the listing of tools run again on a resume, which therefore
      needs any MCP server.
    - A replayed tool does not change `deps` or add to `usage`. What cannot be stored of a result
      becomes its JSON.
    - A stream that fails or is left partway, and a call that asks for approval or defers, has no
      outcome. A resume makes it again, and `Store.replay` raises `ReplayMiss`.
    - Messages get new timestamps at each start, so if you save them, replay with `states=False`.
      Saved as JSON, a result may change its type; a resume then asks the model again, but does not
      pay again.
    """

    # The base class would hold back a stream until it ends, and miss the tools of a toolset that
    # has no id or is given to one run. So it is left with the operations of other capabilities.
    engine_spec: ClassVar[DurabilityEngineSpec] = DurabilityEngineSpec(
        engine_name="casstore",
        durable_unit_noun="call",
        durable_container_noun="recording",
        codec=JSON_CODEC,
        wrapped_toolset_kinds=frozenset(),
        accepts_cancellation_token=True,  # a cancelled call leaves no outcome to replay
    )

    def __init__(self, *, effects: Iterable[str] = ()) -> None:
        super().__init__()
        self._effects = effect_names(effects)
        self._run: AgentRun | None = None  # set on the copy for a run inside a recording
        self._recorded_tools: set[str] = set()

    @property
    def in_durable_context(self) -> bool:
        return scope_for(self.name) is not None

    def get_durable_operation_backend(self) -> DurableOperationBackend[Any]:
        return Operations(self.name, self._run_of)

    def _run_of(self, ctx: RunContext[Any]) -> AgentRun | None:
        for_run = self.from_run_context(ctx)
        return for_run._run if for_run else None

    def _bind_to_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> None:
        """Toolsets are wrapped for each run, so they need no ids."""

    def for_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> AbstractCapability[AgentDepsT]:
        if not agent.name:
            raise InvalidInput("an agent with CasstoreDurability needs a name=, to find its calls")
        return super().for_agent(agent)

    async def for_run(self, ctx: RunContext[AgentDepsT]) -> AbstractCapability[AgentDepsT]:
        if (scope := scope_for(self.name)) is None:
            return self
        for_run = copy.copy(self)
        for_run._run = await AgentRun.begin(scope, self.name, self._effects, ctx)
        return for_run

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if self._run is None:
            return await handler()
        try:
            result = await super().wrap_run(ctx, handler=handler)
            await self._run.check()
        except BaseException as error:
            self._run.name.fail()
            if isinstance(error, Exception):
                await self._run.check()
            raise
        for name in sorted(self._run.unmatched):  # a dynamic toolset may add one at any step
            warnings.warn(f"effects names {name!r}, but the agent has no such tool", stacklevel=1)
        return result

    def get_wrapper_toolset(
        self, toolset: AbstractToolset[AgentDepsT]
    ) -> AbstractToolset[AgentDepsT] | None:
        return recorded_toolset(toolset, self._run) if self._run else None

    async def prepare_tools(
        self, ctx: RunContext[AgentDepsT], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        if self._run is None:
            return tool_defs
        self._recorded_tools = {tool.name for tool in tool_defs}
        self._run.unmatched -= self._recorded_tools
        return [in_order(tool) if tool.name in self._effects else tool for tool in tool_defs]

    async def wrap_model_request(
        self,
        ctx: RunContext[AgentDepsT],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        return await handler(await self._recorded(request_context))

    async def before_model_request(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return await self._recorded(request_context)

    async def prepare_model_request(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return await self._recorded(request_context)

    async def _recorded(self, request: ModelRequestContext) -> ModelRequestContext:
        """Each of the three hooks may be given another model by the capabilities before it."""
        if self._run is None:
            return request
        await self._run.check()
        offered = request.model_request_parameters
        for tool in (*offered.function_tools, *offered.output_tools):
            if tool.name in self._effects and tool.name not in self._recorded_tools:
                raise InvalidInput(
                    f"{tool.name!r} cannot be an effect, since it is an output function or another"
                    " capability adds it to the toolsets; put casstore.effect inside it instead"
                )
        self._run.conversation.settings = request.model_settings
        if not _is_recorded(request.model):
            request.model = RecordedModel(request.model, self._run)
        return request


def _is_recorded(model: Model) -> bool:
    if isinstance(model, RecordedModel):
        return True
    return isinstance(model, WrapperModel) and _is_recorded(model.wrapped)
