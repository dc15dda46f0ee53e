"""A reply as its call's result: `status`, `headers`, and one of `json`, `events` and `content`."""

import json
from contextlib import suppress
from typing import Any

import httpx2

from .. import Unserializable
from .._adapter import Guard, clean_headers, clean_url, encode_in_memory, masked
from ._events import event_bytes, parse_event, split_events, style_of_events
from ._requests import content_type, credentials_of
from ._runs import merge_runs, split_runs
from ._spelling import spelled, style_of


def is_event_stream(headers: httpx2.Headers) -> bool:
    return content_type(headers).get_content_type() == "text/event-stream"


class ReplyPacking:
    """The items are a response, for its status and headers, and then the chunks of its body."""

    def pack(self, items: list[Any], guard: Guard, *, is_cut: bool) -> Any:
        if not items:
            return None
        head, *chunks = items
        requests = (response.request for response in (*head.history, head))
        credentials = [found for request in requests for found in credentials_of(request)]
        headers = ((name, masked(value, credentials)) for name, value in head.headers.raw)
        reply = {
            "status": head.status_code,
            "headers": clean_headers(
                (n.decode("latin-1"), v.decode("latin-1")) for n, v in headers
            ),
        }
        reply |= {"url": clean_url(str(head.url))} if head.history else {}
        content = masked(b"".join(chunks), credentials)
        if is_event_stream(head.headers):
            blocks, rest = split_events(content)
            events = filter(None, map(parse_event, blocks if is_cut else [*blocks, rest]))
            runs = merge_runs(events, credentials)
            return reply | {"events": runs, "style": style_of_events(blocks)}
        return reply | (_parsed(content, guard) or {"content": content})

    def unpack(self, reply: Any) -> list[Any]:
        if reply is None:
            return []
        headers = httpx2.Headers(reply["headers"], "latin-1").raw
        request = httpx2.Request("GET", reply["url"]) if "url" in reply else None
        head = httpx2.Response(reply["status"], headers=headers, request=request)
        if "events" in reply:
            return [head, *(event_bytes(e, reply["style"]) for e in split_runs(reply["events"]))]
        if "json" in reply:
            return [head, spelled(reply["json"], reply["style"]) + reply.get("end", b"")]
        return [head, reply["content"]]


def _parsed(content: bytes, guard: Guard) -> dict[str, Any] | None:
    """None if parsing would change its bytes, unless there is a contract that must see inside."""
    with suppress(ValueError, RecursionError, Unserializable):
        text, value = content.rstrip(), json.loads(content)
        encode_in_memory({"json": value})  # which refuses one that nests too deeply to store
        style = style_of(value, text, text)
        if style is not None or guard.contract._encoded:
            end = content[len(text) :]
            return {"json": value, "style": style or 0} | ({"end": end} if end else {})
    return None
