"""A streamed, tool-calling agent on the OpenAI SDK. Kill it at any point, and start it again.

It talks to a local mock, unless OPENAI_BASE_URL is set. It needs the extra `http`, and `openai`.
"""

import os
import time
from contextlib import nullcontext

import openai
from mock_models import MockModels
from pydantic import BaseModel

import casstore
from casstore.http import Client


class Weather(BaseModel):
    """Today's temperature in a city."""

    city: str


class Report(BaseModel):
    warmest: str
    cities: list[str]


@casstore.tool
def weather(city):
    print(f"looking up {city}", flush=True)
    time.sleep(float(os.environ.get("PAUSE", "1")))  # time for you to kill it
    return f"{30 - 5 * len(city)} degrees"


def agent(client):
    messages = [{"role": "user", "content": "Which is warmest: Lagos, Oslo or Lima?"}]
    while True:
        with client.chat.completions.stream(
            model=os.environ.get("MODEL", "mock"),
            messages=messages,
            tools=[openai.pydantic_function_tool(Weather)],
            response_format=Report,
        ) as stream:
            reply = stream.get_final_completion().choices[0].message
        if not reply.tool_calls:
            return reply.parsed
        messages.append(reply)
        for call in reply.tool_calls:
            result = weather(call.function.parsed_arguments.city)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def main():
    # The URL is part of a request's identity, so the mock keeps to one port.
    with nullcontext() if "OPENAI_BASE_URL" in os.environ else MockModels(port=8765) as mock:
        options = {"base_url": mock.url, "api_key": "none"} if mock else {}
        client = openai.OpenAI(http_client=Client(), **options)  # the one changed line
        with casstore.open(".casstore") as store, store.record("weather"):
            print(repr(agent(client)))


if __name__ == "__main__":
    main()
