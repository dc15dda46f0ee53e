"""A model whose answers follow from its input, so that any process can continue a conversation."""

import asyncio
import json
from uuid import uuid4

from agents import Agent, Runner, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from casstore.openai_agents import recorded

PAY = "pay", {"cents": 500}


def outputs_in(items):
    return [item["output"] for item in items if item.get("type") == "function_call_output"]


def scripted(*turns, tally=None, same_ids=False):
    """Makes each turn's tool calls, and then answers with their outputs. A turn is a list."""
    offered = {name for turn in turns for name, _ in turn}

    def respond(call):
        start = max(n for n, item in enumerate(call.input) if item.get("role") == "user")
        items = call.input[start:]
        made = sum(item.get("name") in offered for item in items)
        if tally:
            tally.add(f"model {made}")
        before = 0
        for turn in turns:
            if made == before:
                ids = (f"call-{made + n}" if same_ids else uuid4().hex for n in range(len(turn)))
                return [function_call(*c, call_id=id) for c, id in zip(turn, ids, strict=True)]
            before += len(turn)
        return [assistant_message(json.dumps(outputs_in(items)))]

    return ScriptedModel([ModelStep.respond(respond)] * 100)


def paying(tally, then=None, **options):
    @function_tool(**options)
    async def pay(cents: int):
        tally.add(f"pay {cents}")
        if then:
            await then(cents)
        return f"paid {cents}"

    return pay


def clerk(tally, *turns, tools=None, effects=("pay",), same_ids=False, **options):
    model = scripted(*turns, tally=tally, same_ids=same_ids)
    agent = Agent("clerk", model=model, tools=tools or [paying(tally)], **options)
    return recorded(agent, effects=effects)


def changing(context, agent):
    """Instructions that make every resume ask the model again."""
    return f"It is {uuid4()}"


def payments(tally):
    return [int(line[4:]) for line in tally.lines() if line.startswith("pay ")]


def answer(result):
    return json.loads(result.final_output)


def whole(agent, input="Go", **options):
    """`run_sync` would keep its loop, whose threads a forked child waits for in vain."""
    with asyncio.Runner() as runner:
        runner.get_loop()
        return Runner.run_sync(agent, input, **options)


def streamed(agent, input="Go", **options):
    async def read():
        result = Runner.run_streamed(agent, input, **options)
        async for _ in result.stream_events():
            pass
        return result

    return asyncio.run(read())
