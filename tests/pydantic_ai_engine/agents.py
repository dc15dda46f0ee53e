"""Real agents with scripted models, which give new tool-call ids each time that they are asked."""

import asyncio
import json
import uuid

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from casstore.pydantic_ai import CasstoreDurability

PAY = ("pay", {"cents": 500})


def scripted(tally, *turns, name="model", call_id=None, on_request=lambda label: None):
    """A turn is a list of (tool, arguments). After the last, it answers with what tools said."""

    def parts(messages):
        turn, heard = 0, []
        for message in messages:
            turn += isinstance(message, ModelResponse)
            for part in message.parts:
                if isinstance(part, UserPromptPart):
                    turn, heard = 0, []
                elif part.part_kind in ("tool-return", "retry-prompt"):
                    heard.append(str(part.content))
        tally.add(f"{name} {turn}")
        on_request(f"{name} {turn}")
        if turn >= len(turns):
            return [TextPart(" ".join(heard) or "nothing to do")]
        return [ToolCallPart(*call, call_id or uuid.uuid4().hex) for call in turns[turn]]

    async def respond(messages, info):
        return ModelResponse(parts(messages))

    async def stream(messages, info):
        for index, part in enumerate(parts(messages)):
            if isinstance(part, TextPart):
                for character in part.content:
                    yield character
            else:
                call = DeltaToolCall(
                    part.tool_name, json.dumps(part.args), tool_call_id=part.tool_call_id
                )
                yield {index: call}

    return FunctionModel(respond, stream_function=stream, model_name=name)


def payer(tally, fails_with=None):
    async def pay(cents: int):
        tally.add(f"pay {cents}")
        if fails_with:
            raise fails_with
        return f"paid {cents}"

    return pay


def clerk(model, *tools, name="clerk", hooks=(), effects=None, **options):
    """Unless told otherwise, `pay` is an effect if it is among `tools`."""
    names = {getattr(tool, "name", None) or tool.__name__ for tool in tools}
    capabilities = [*hooks, CasstoreDurability(effects=effects or names & {"pay"})]
    return Agent(model, name=name, tools=tools, capabilities=capabilities, **options)


def answer(agent, prompt="go", *, streams=False, **options):
    async def streamed():
        async with agent.run_stream(prompt, **options) as result:
            return "".join([text async for text in result.stream_text(delta=True)])

    if streams:
        return asyncio.run(streamed())
    return asyncio.run(agent.run(prompt, **options)).output


def run_sync(agent, *args, **options):
    """For a forked child, which would inherit an event loop whose threads it lacks."""
    asyncio.set_event_loop(asyncio.new_event_loop())
    return agent.run_sync(*args, **options)


def record(store, agent, prompt="go", *, from_start=False, **options):
    with store.record("job", from_start=from_start):
        return answer(agent, prompt, **options)


def payments(tally):
    return [line for line in tally.lines() if line.startswith("pay")]
