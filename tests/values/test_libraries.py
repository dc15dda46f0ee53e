"""What model SDKs and agent frameworks return restores in a process that has only imported them."""

import contextlib
import datetime
import importlib
import json
from random import Random

import httpx2
import pydantic
import pytest

from .library_samples import classes_in, data_for, required_data_for
from .outline import assert_restores_elsewhere


class Invoice(pydantic.BaseModel):
    due: datetime.date


DUE = '{"due": "2026-03-01"}'


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_every_response_type_of_an_sdk(sdk, store, path):
    classes, state = classes_in(f"{sdk}.types"), {}
    for choice, (name, cls) in enumerate(classes.items()):
        if issubclass(cls, pydantic.BaseModel):
            # The SDKs build replies without validation, and keep the fields that they do not know.
            state[name] = cls.construct(**data_for(cls, choice, depth=1), brand_new=[1])
            state[f"{name}, empty"] = cls.construct()
    assert len(state) > 1000
    assert_restores_elsewhere(store, path, state, f"import {sdk}")


@pytest.mark.filterwarnings("ignore")  # about deprecated classes and made-up names
@pytest.mark.parametrize(
    ("package", "imported", "least"),
    [
        ("langchain_core.messages", "langchain_core", 12),
        ("langchain_core.outputs", "langchain_core", 5),
        ("langchain_core.documents.base", "langchain_core", 2),
        ("pydantic_ai.messages", "pydantic_ai", 30),
        ("pydantic_ai.usage", "pydantic_ai", 2),
    ],
)
def test_every_message_type_of_a_framework(package, imported, least, store, path):
    classes, state = classes_in(package), {}
    for name, cls in classes.items():
        adapter = pydantic.TypeAdapter(cls)
        for choice in range(8):
            with contextlib.suppress(Exception):  # made-up data may fail its checks
                data = data_for(cls, choice, depth=3 - choice % 4)
                state[f"{name} {choice}"] = adapter.validate_python(data)
        with contextlib.suppress(Exception):  # some classes refuse any value but a field's default
            state[f"{name} defaults"] = adapter.validate_python(required_data_for(cls))
    assert len(classes) >= least
    # Capability parts are for a plug-in to subclass.
    assert all("CapabilityPart" in name for name in classes.keys() - {n.split()[0] for n in state})
    assert_restores_elsewhere(store, path, state, f"import {imported}")


def test_the_messages_of_a_pydantic_ai_run(store, path):
    from pydantic_ai import Agent

    agent = Agent("test", output_type=Invoice, instructions="Be brief.")

    @agent.tool_plain
    def look_up(customer: str) -> Invoice:
        return Invoice(due="2026-03-01")

    result = agent.run_sync("When is it due?")
    state = {"messages": result.all_messages(), "output": result.output}
    assert_restores_elsewhere(store, path, state, f"import pydantic_ai, {__name__}")


def test_a_step_among_10_000_sdk_messages_stores_little_more_than_the_new_one(store):
    from openai.types.chat import ChatCompletionMessage

    def message():
        return ChatCompletionMessage.construct(role="assistant", content=random.randbytes(99).hex())

    random, run = Random(0), store.run("r")
    messages = [message() for _ in range(10_000)]
    run.save({"messages": messages})
    for _ in range(10):
        before = store.stats().stored_bytes
        messages.append(message())
        run.save({"messages": messages})
        assert store.stats().stored_bytes - before < 2000


def client_of(sdk, name, reply, events):
    def answer(request):
        if not json.loads(request.content).get("stream"):
            return httpx2.Response(200, json=reply)
        text = "".join(f"event: {e.get('type', '')}\ndata: {json.dumps(e)}\n\n" for e in events)
        return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    return getattr(importlib.import_module(sdk), name)(api_key="k", http_client=http)


def test_openai_s_structured_outputs_and_stream_events(store, path):
    import openai

    function = {"name": "Invoice", "arguments": DUE}
    call = {"index": 0, "id": "c", "type": "function", "function": function}
    message = {"role": "assistant", "content": DUE, "tool_calls": [call]}
    head, choice = {"id": "1", "created": 1, "model": "m"}, {"index": 0, "finish_reason": "stop"}
    reply = head | {"object": "chat.completion", "choices": [choice | {"message": message}]}
    chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    chat = client_of("openai", "OpenAI", reply, [chunk]).chat.completions
    request = {"model": "m", "messages": [], "tools": [openai.pydantic_function_tool(Invoice)]}
    state = {
        "parsed": chat.parse(**request, response_format=Invoice),
        "bare": chat.parse(**request),
    }
    with chat.stream(**request, response_format=Invoice) as stream:
        state |= {"events": list(stream), "final": stream.get_final_completion()}

    text = {"type": "output_text", "text": DUE, "annotations": []}
    output = [{"type": "message", "id": "m", "role": "assistant", "content": [text]}]
    reply = {"id": "1", "object": "response", "output": output}
    events = [{"type": f"response.{kind}", "response": reply} for kind in ("created", "completed")]
    responses = client_of("openai", "OpenAI", reply, events).responses
    state["response"] = responses.parse(model="m", input="", text_format=Invoice)
    with responses.stream(model="m", input="", text_format=Invoice) as stream:
        state["response events"] = list(stream)

    assert state["final"].choices[0].message.parsed == state["response"].output_parsed
    assert type(state["response"].output_parsed) is Invoice
    assert_restores_elsewhere(store, path, state, f"import openai, {__name__}")


def test_anthropic_s_structured_outputs_and_stream_events(store, path):
    use = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
    usage = {"input_tokens": 1, "output_tokens": 2}
    head = {"id": "1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    blocks = [
        ({"type": "text", "text": ""}, {"type": "text_delta", "text": DUE}),
        (use, {"type": "input_json_delta", "partial_json": DUE}),
    ]
    events = [{"type": "message_start", "message": head | {"content": []}}]
    for index, (block, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events.append({"type": "message_stop"})
    reply = head | {"content": [{"type": "text", "text": DUE}, use]}
    client, state = client_of("anthropic", "Anthropic", reply, events), {}
    request = {"model": "m", "max_tokens": 9, "messages": [], "output_format": Invoice}
    for name, messages in (("stable", client.messages), ("beta", client.beta.messages)):
        state[name] = messages.parse(**request)
        with messages.stream(**request) as stream:
            state[f"{name} stream"] = [*stream, stream.get_final_message()]
        assert type(state[name].parsed_output) is Invoice
    assert_restores_elsewhere(store, path, state, f"import anthropic, {__name__}")
