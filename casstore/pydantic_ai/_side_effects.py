"""Keeps what a tool enqueues, emits or writes to capability state with its outcome.

Pydantic AI's engine interface does this only for a result in a private wrapper, which neither
`casstore resolve` nor a contract could address. So this module uses the functions beneath it.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai._enqueue import UnitSideEffects, recording_unit_side_effects, unit_bodies_run_here
from pydantic_ai._run_context import set_current_run_context
from pydantic_ai.durable_exec import JSON_CODEC, durable_unit_scope
from pydantic_ai.durable_exec._toolset import apply_unit_side_effects, guard_run_context

from ._content import storable

# Keys of a result that has side effects. The first is also an attribute of such an error.
_SIDE_EFFECTS = "__side_effects__"
_VALUE = "__value__"


async def collect(ctx: RunContext[Any], tool: Callable[[RunContext[Any]], Awaitable[Any]]) -> Any:
    """Calls the tool, and returns what to log: its plain result, unless it had side effects."""
    guarded = guard_run_context(ctx, unit_noun="call", container_noun="recording")
    error = None
    with (
        set_current_run_context(guarded),
        durable_unit_scope(),
        recording_unit_side_effects() as effects,
    ):
        try:
            result = storable(await tool(guarded))
        except Exception as raised:
            error = raised
    extra = {_SIDE_EFFECTS: JSON_CODEC.dump(UnitSideEffects, effects)} if effects else {}
    if error is not None:
        vars(error).update(extra)
        raise error
    if not extra:
        return result
    return (result if type(result) is dict else {_VALUE: result}) | extra


async def apply(ctx: RunContext[Any], recorded: Awaitable[Any]) -> Any:
    """`recorded` gives what `collect` did, live or from the log. Returns the plain result."""
    with unit_bodies_run_here() as run_here:

        async def apply_from(holder: dict[str, Any]) -> None:
            if (stored := holder.pop(_SIDE_EFFECTS, None)) is not None:
                effects = JSON_CODEC.load(UnitSideEffects, stored)
                await apply_unit_side_effects(ctx, effects, run_here=run_here)

        try:
            result = await recorded
        except Exception as error:
            await apply_from(vars(error))
            raise
        if type(result) is not dict or _SIDE_EFFECTS not in result:
            return result
        await apply_from(result)
        return result.get(_VALUE, result)
