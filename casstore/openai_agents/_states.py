"""Keeps a run's progress in its `RunState`, so that effects keep their ids across a pause.

A state has no field for others' data. A guardrail's result holds any JSON, and is never dropped.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, cast

from agents import RunState, ToolGuardrailFunctionOutput, ToolInputGuardrail
from agents.tool_guardrails import ToolInputGuardrailResult

from ._agent_run import Progress

_OUTPUT = ToolGuardrailFunctionOutput.allow
_GUARDRAIL = ToolInputGuardrail[Any](lambda _: _OUTPUT(), name="casstore progress")


def progress_in(state: RunState[Any]) -> Progress | None:
    """Changes to it reach the state, which the SDK also updates in place."""
    for result in state._tool_input_guardrail_results:
        if result.guardrail.name == _GUARDRAIL.name:
            return cast(Progress, result.output.output_info)
    return None


def keep_progress(state: RunState[Any], progress: Progress) -> None:
    others = [r for r in state._tool_input_guardrail_results if r.guardrail.name != _GUARDRAIL.name]
    own = ToolInputGuardrailResult(_GUARDRAIL, _OUTPUT(progress))
    state._tool_input_guardrail_results = [*others, own]


def state_with_progress(to_state: Callable[[], RunState[Any]], progress: Progress) -> RunState[Any]:
    state = to_state()
    keep_progress(state, deepcopy(progress))
    return state
