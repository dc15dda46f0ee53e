"""Gets casstore's errors past the SDK, and hands it all others to show to the model."""

import inspect
from typing import Any, NoReturn

from agents import AgentsException, FunctionTool, ToolTimeoutError
from agents import tool as sdk
from agents.tool_context import ToolContext

from .. import Error, NotApplied, ReplayWarning
from .._adapter import unhandled


class _Unwrapped(AgentsException):
    """The SDK turns any other error of a tool into a `UserError`."""

    __slots__ = ("run_data",)  # it holds agents, so it stays out of the error's pickle


def raise_if_ours(error: BaseException) -> None:
    """Raises the casstore error that `error` is or came from, in a form that the SDK lets by."""
    seen, links = set(), [error]
    for link in links:
        if isinstance(link, Error) and not isinstance(link, NotApplied):
            ours: Any = unhandled(link, _Unwrapped)
            ours.run_data = None
            raise ours from link.__cause__
        if isinstance(link, ReplayWarning):  # a filter has made it an error
            raise link
        if id(link) not in seen:
            seen.add(id(link))
            links += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
            links += [] if link.__cause__ is None else [link.__cause__]


async def output_for(
    error: Exception, tool: FunctionTool, ctx: ToolContext[Any], input: str
) -> Any:
    """What the SDK would tell the model of a tool's error. Raises it where the SDK would."""

    async def fail(*_: object) -> NoReturn:
        raise error

    if isinstance(error, ToolTimeoutError) and tool.timeout_seconds:
        if tool.timeout_behavior == "raise_exception":
            raise error
        if tool.timeout_error_function:
            text = tool.timeout_error_function(ctx, error)
            return await text if inspect.isawaitable(text) else text
        setattr(ctx, sdk._DEFAULT_FAILURE_HANDLED_ATTR, True)  # exempts the text from output_type
        return sdk.default_tool_timeout_error_message(
            tool_name=tool.name, timeout_seconds=tool.timeout_seconds
        )
    invoker = getattr(tool.on_invoke_tool, "_invoke", tool.on_invoke_tool)  # under an MCP policy
    if not isinstance(invoker, sdk._FailureHandlingFunctionToolInvoker):
        raise error
    handler = type(invoker)(fail, invoker._on_handled_error, function_tool=tool)
    return await handler(ctx, input)
