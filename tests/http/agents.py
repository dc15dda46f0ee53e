"""One tool-calling agent with a structured answer, for each SDK, sync and async."""

import asyncio
import inspect

import anthropic
import openai
from pydantic import BaseModel

import casstore
from casstore.http import AsyncClient, Client

QUESTION = [{"role": "user", "content": "Where is it warmest?"}]
KEY = "sk-first-0123456789abcdef"


class Weather(BaseModel):
    city: str


class Report(BaseModel):
    warmest: str
    cities: list[str]


async def resolved(value):
    return await value if inspect.isawaitable(value) else value


async def final(manager, method):
    if hasattr(manager, "__aenter__"):
        async with manager as stream:
            return await getattr(stream, method)()
    with manager as stream:
        return getattr(stream, method)()


class Agent:
    def __init__(self, sdk, *, is_async, streams):
        self.sdk, self.is_async, self.streams = sdk, is_async, streams

    def __repr__(self):
        words = self.sdk.__name__, "async" * self.is_async, "streamed" * self.streams
        return "-".join(filter(None, words))

    def client(self, url, key=KEY, **options):
        name = "Async" * self.is_async + ("OpenAI" if self.sdk is openai else "Anthropic")
        http = AsyncClient() if self.is_async else Client()
        return getattr(self.sdk, name)(base_url=url, api_key=key, http_client=http, **options)

    def run(self, url, key=KEY, look_up=lambda city: None, **options):
        @casstore.tool
        def weather(city):
            look_up(city)
            return f"{len(city)} degrees"

        async def converse():
            client, messages = self.client(url, key, **options), list(QUESTION)
            turn = self._openai_turn if self.sdk is openai else self._anthropic_turn
            try:
                while not (report := await turn(client, messages, weather)):
                    pass
            finally:
                await resolved(client.close())
            return report

        return asyncio.run(converse())

    async def _openai_turn(self, client, messages, weather):
        tools, api = [openai.pydantic_function_tool(Weather)], client.chat.completions
        request = {"model": "m", "messages": messages, "tools": tools, "response_format": Report}
        if self.streams:
            completion = await final(api.stream(**request), "get_final_completion")
        else:
            completion = await resolved(api.parse(**request))
        reply = completion.choices[0].message
        messages.append(reply)
        for call in reply.tool_calls or ():
            result = weather(call.function.parsed_arguments.city)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return reply.parsed

    async def _anthropic_turn(self, client, messages, weather):
        tools = [{"name": "Weather", "input_schema": Weather.model_json_schema()}]
        request = {"model": "m", "max_tokens": 99, "messages": messages, "tools": tools}
        if self.streams:
            manager = client.messages.stream(**request, output_format=Report)
            reply = await final(manager, "get_final_message")
        else:
            reply = await resolved(client.messages.parse(**request, output_format=Report))
        [block] = reply.content
        if block.type == "text":
            return block.parsed_output
        result = {"type": "tool_result", "tool_use_id": block.id, "content": weather(**block.input)}
        messages += [
            {"role": "assistant", "content": [block]},
            {"role": "user", "content": [result]},
        ]
        return None


AGENTS = [
    Agent(sdk, is_async=is_async, streams=streams)
    for sdk in (openai, anthropic)
    for is_async in (False, True)
    for streams in (False, True)
]
