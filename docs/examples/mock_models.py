"""A local server that speaks the chat protocols of OpenAI and Anthropic for a scripted model."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

CITIES = ["Lagos", "Oslo", "Lima"]


class Answer(NamedTuple):
    text: str = ""
    tool: str | None = None  # if it calls one, `text` is the JSON of the arguments
    status: int = 200
    fails_midway: bool = False


def weather_model(request):
    """Asks for the weather in each city in turn, and then reports."""
    asked = sum(message["role"] == "assistant" for message in request["messages"])
    if asked < len(CITIES):
        return Answer(json.dumps({"city": CITIES[asked]}), tool="Weather")
    return Answer(json.dumps({"warmest": CITIES[0], "cities": CITIES}))


class MockModels(ThreadingHTTPServer):
    def __init__(self, model=weather_model, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.model = model
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # the client may be killed at any moment
            super().handle()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer, protocol = self.server.model(request), urlsplit(self.path).path.rpartition("/")[2]
        make_whole, make_events = {
            "completions": (completion, completion_events),
            "responses": (response, response_events),
        }.get(protocol, (message, message_events))
        if answer.status != 200:
            key = self.headers["authorization"] or self.headers["x-api-key"]
            self.reply(answer.status, "application/json", [json.dumps(error(f"No, {key}"))])
        elif not request.get("stream"):
            whole = make_whole(answer)
            self.reply(200, "application/json", [json.dumps(whole, indent=2)])
        else:
            events = list(make_events(answer))
            if answer.fails_midway:
                events[3:] = [event(error("Overloaded"), named=protocol != "completions")]
            self.reply(200, "text/event-stream", events)

    def reply(self, status, kind, parts):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("transfer-encoding", "chunked")
        self.send_header("x-request-id", f"req_{uuid4().hex}")
        if status != 200:
            self.send_header("retry-after-ms", "1")
        self.end_headers()
        for data in (*map(str.encode, parts), b""):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *args):
        pass


def error(text):
    return {"type": "error", "error": {"type": "api_error", "message": text}}


def event(data, *, named):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data, separators=(',', ':'))}\n\n"


def tokens(text):
    return re.findall(r"\s*\w{1,6}|\s*\W{1,2}", text)


def new_id(prefix):
    return prefix + uuid4().hex[:24]


def completion(answer):
    reply = {"role": "assistant", "content": None if answer.tool else answer.text}
    if answer.tool:
        function = {"name": answer.tool, "arguments": answer.text}
        reply["tool_calls"] = [{"id": new_id("call_"), "type": "function", "function": function}]
    reason = "tool_calls" if answer.tool else "stop"
    choices = [{"index": 0, "message": reply, "finish_reason": reason}]
    head = {"id": new_id("chatcmpl-"), "object": "chat.completion", "created": 1, "model": "mock"}
    return head | {"choices": choices}


def completion_events(answer):
    whole = completion(answer._replace(text="")) | {"object": "chat.completion.chunk"}
    [choice] = whole["choices"]
    for call in choice["message"].get("tool_calls", ()):
        call["index"] = 0
    deltas = [
        {"tool_calls": [{"index": 0, "function": {"arguments": t}}]}
        if answer.tool
        else {"content": t}
        for t in tokens(answer.text)
    ]
    for delta in (choice["message"], *deltas, {}):
        reason = None if delta else choice["finish_reason"]
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        yield event(whole | {"choices": choices}, named=False)
    yield "data: [DONE]\n\n"


def response(answer):
    content = [{"type": "output_text", "text": answer.text, "annotations": []}]
    item = {"type": "message", "role": "assistant", "content": content}
    if answer.tool:
        item = {"type": "function_call", "name": answer.tool, "arguments": answer.text}
        item["call_id"] = new_id("call_")
    head = {"id": new_id("resp_"), "object": "response", "created_at": 1, "model": "mock"}
    output = [item | {"id": new_id("item_"), "status": "completed"}]
    return head | {"status": "completed", "output": output, "tools": [], "tool_choice": "auto"}


def response_events(answer):
    whole = response(answer)
    [item] = whole["output"]
    kind = "function_call_arguments" if answer.tool else "output_text"
    delta = {"type": f"response.{kind}.delta", "item_id": item["id"], "output_index": 0}
    events = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}},
        *(delta | {"delta": token} for token in tokens(answer.text)),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    for number, data in enumerate(events):
        yield event(data | {"sequence_number": number}, named=True)


def message(answer):
    block = {"type": "text", "text": answer.text}
    if answer.tool:
        arguments = json.loads(answer.text or "{}")
        block = {
            "type": "tool_use",
            "id": new_id("toolu_"),
            "name": answer.tool,
            "input": arguments,
        }
    head = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": "mock"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    reason = "tool_use" if answer.tool else "end_turn"
    return head | {"content": [block], "stop_reason": reason, "usage": usage}


def message_events(answer):
    whole = message(answer._replace(text=""))
    kind, field = ("input_json_delta", "partial_json") if answer.tool else ("text_delta", "text")
    deltas = ({"type": kind, field: token} for token in tokens(answer.text))
    end = {"delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}
    for data in (
        {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": whole["content"][0]},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", **end},
        {"type": "message_stop"},
    ):
        yield event(data, named=True)
