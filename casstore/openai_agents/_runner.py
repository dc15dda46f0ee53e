"""`recorded`, and the runner that starts the runs of recorded agents.

Only a runner sees a run's `RunConfig` and `RunState`, and the agent behind `as_tool`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from agents import Agent, RunContextWrapper, RunResult, RunResultStreaming, RunState
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.run_internal.model_provider_lifecycle import (
    _close_runner_owned_model_provider,
    _normalize_run_config_for_runner,
)

from .. import InvalidInput
from .._adapter import AgentRunName, effect_names, scope_for
from ._agent_run import AgentRun, current_run, current_tool, new_progress
from ._agents import RecordedAgent, check_effects, copy_agents, effects_of
from ._graph import reachable
from ._models import RecordedProvider, recorded_model
from ._states import keep_progress, progress_in, state_with_progress

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])
Result = TypeVar("Result", RunResult, RunResultStreaming)


def recorded(agent: AnyAgent, *, effects: Iterable[str] = ()) -> AnyAgent:
    """A copy of `agent` whose model and tool calls are logged by the recording that it runs in.

    So are those of the agents that it can reach. `effects` names the irreversible tools, which go
    one at a time in the model's order; an unknown name raises `InvalidInput`. Their ids depend on
    the session too. For `needs_approval`, keep the `RunState` with `run.save`, or wait with
    `run.ask`, and load it with the recorded agent.

    - Hooks, guardrails, `on_handoff`, the listing of MCP tools, and shell, patch, computer and
      custom tools run again on a resume. Hosted tools are part of the model's call. Realtime agents
      are not recorded.
    - A replayed tool does not change the context. Its result must be storable. Its error becomes
      text for the model as usual, and replays.
    - A `Runner.run` in a tool's body pays again if that tool gets other arguments. If an `as_tool`
      agent fails after an effect, the next call of that effect with equal arguments replays it.
    - A `needs_approval` function that waits can reorder parallel effects; a resume then stops with
      `EffectMismatch`.
    - A contract on `pay.args.card` covers only that call: the conversation is in `model.args`,
      `model.result` and the session's calls.
    - This wraps the SDK's default runner, so call `set_default_agent_runner` first.
    """
    if not isinstance(agent, Agent):
        raise InvalidInput(f"recorded takes an Agent, not a {type(agent).__name__}")
    names = effect_names(effects)
    check_effects(agent, names)
    if not isinstance(runner := get_default_agent_runner(), _Runner):
        set_default_agent_runner(_Runner(runner))
    duplicate = copy_agents(agent, names)
    duplicate._named_effects = names
    return cast(AnyAgent, duplicate)


class _Runner(AgentRunner):
    """Runs that are not recorded go unchanged to the runner that was the default before."""

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if (run := _new_run(starting_agent, input, options)) is None:
            return await self._inner.run(starting_agent, input, **options)
        options, close = _recorded_options(options)
        try:
            await run.id()  # first, since runs that are asked the same differ only in their order
            with _inside(run):
                result = await self._inner.run(run.agent, input, **options)
        except BaseException:
            run.fail()
            raise
        finally:
            await close()
        return _with_progress(result, run)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if _is_recorded(starting_agent, input):
            return super().run_sync(starting_agent, input, **options)  # it calls `run`
        return self._inner.run_sync(starting_agent, input, **options)

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        if (run := _new_run(starting_agent, input, options)) is None:
            return self._inner.run_streamed(starting_agent, input, **options)
        options, close = _recorded_options(options)
        run.start_naming()
        with _inside(run):
            result = self._inner.run_streamed(run.agent, input, **options)
        result._ensure_model_provider_cleanup_on_completion(close)
        if result.run_loop_task:
            result.run_loop_task.add_done_callback(partial(_stream_ended, run, result))
        vars(result)["cancel"] = partial(_cancel, run, result)
        return _with_progress(result, run)


def _stream_ended(run: AgentRun, result: RunResultStreaming, task: asyncio.Task[Any]) -> None:
    """Too many turns, or a guardrail, may end the task with no error of its own."""
    result._check_errors()  # type: ignore[no-untyped-call]
    if task.cancelled() or result._stored_exception:
        run.fail()


def _cancel(run: AgentRun, result: RunResultStreaming, mode: Any = "immediate") -> None:
    """A retry may begin before the cancelled task has ended."""
    if not result.is_complete:
        run.fail()
    type(result).cancel(result, mode)


def _is_recorded(agent: Agent[Any], input: object) -> bool:
    """A run that a recorded one starts, as from a tool or a guardrail, is recorded with it."""
    if isinstance(input, RunState) and isinstance(input._current_agent, RecordedAgent):
        agent = input._current_agent
    is_marked = isinstance(agent, RecordedAgent) or current_run.get() is not None
    return is_marked and scope_for(agent.name) is not None


def _new_run(agent: Agent[Any], input: Any, options: dict[str, Any]) -> AgentRun | None:
    if not (_is_recorded(agent, input) and (scope := scope_for(agent.name))):
        return None
    state = input if isinstance(input, RunState) else None
    outer = current_run.get()
    agent = _recorded_agent(agent, state, outer)
    if outer and outer.scope == scope:
        return outer.nested(agent)
    progress = new_progress()
    session_id = getattr(options.get("session"), "session_id", None)
    asked = [_prompts(state._original_input if state else input), session_id]
    if state:
        keep_progress(state, progress := progress_in(state) or progress)
        progress["pauses"] += 1
        asked.append(state._current_turn)  # it counts only if the state has no id yet
    context = options.get("context")
    context = state._context if state and context is None else context
    context = context.context if isinstance(context, RunContextWrapper) else context
    name = AgentRunName(scope, agent.name, asked, context, session_id, counts=progress["writes"])
    if progress["id"]:
        name.go_on(progress["id"], progress["task"])
    elif (tool := current_tool.get()) and tool.scope == scope:
        name.proposed = tool.next_id(agent.name, asked)
    return AgentRun(scope, agent, name, progress)


def _prompts(input: Any) -> Any:
    """What the user said. Earlier answers change when the model is asked again."""
    if isinstance(input, str):
        return [input]
    said = (item for item in input if isinstance(item, dict) and item.get("role") == "user")
    return [item.get("content") for item in said] or input


def _recorded_agent(
    agent: Agent[Any], state: RunState[Any] | None, outer: AgentRun | None
) -> Agent[Any]:
    if state and state._current_agent:
        if not isinstance(state._current_agent, RecordedAgent):
            raise InvalidInput("load the RunState with the agent that `recorded` returned")
        return state._starting_agent or state._current_agent
    if outer:  # `as_tool` starts the agent that it was called on, and not the copy
        for each in reachable(outer.agent):
            if any(source is agent for source in getattr(each, "_copied_from", ())):
                return each
        return copy_agents(agent, effects_of(outer.agent))
    if all(isinstance(each, RecordedAgent) for each in reachable(agent)):
        return agent
    raise InvalidInput(
        f"{agent.name!r} was given another agent after `recorded`; call `recorded` on it again"
    )


def _recorded_options(
    options: dict[str, Any],
) -> tuple[dict[str, Any], Callable[[], Awaitable[None]]]:
    """Also returns what closes the default provider, which the SDK now takes for the caller's."""
    config, is_default = _normalize_run_config_for_runner(options.get("run_config"))
    provider = config.model_provider

    async def close() -> None:
        if is_default:
            await _close_runner_owned_model_provider(provider)

    model = recorded_model(config.model)
    config = replace(config, model=model, model_provider=RecordedProvider(provider))
    return options | {"run_config": config}, close


@contextmanager
def _inside(run: AgentRun) -> Iterator[None]:
    token = current_run.set(run)
    try:
        yield
    finally:
        current_run.reset(token)


def _with_progress(result: Result, run: AgentRun) -> Result:
    if not run.is_nested:
        vars(result)["to_state"] = partial(state_with_progress, result.to_state, run.progress)
    return result
