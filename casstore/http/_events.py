"""Server-sent events as plain data. An event has `json` or `data`, and its other fields as text."""

import json
import re
from contextlib import suppress
from typing import Any

from ._spelling import spelled, style_of

Event = dict[str, Any]

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")


def split_events(content: bytes) -> tuple[list[bytes], bytes]:
    """The whole events, and what there is of the next."""
    *blocks, rest = _BLANK_LINE.split(content)
    return blocks, rest


def parse_event(block: bytes) -> Event:
    """Empty for a comment, which servers send to keep a connection open."""
    event: Event = {}
    for line in block.splitlines():
        name, _, value = line.decode(errors="surrogateescape").partition(":")
        value = value.removeprefix(" ")
        if name == "data" and "data" in event:
            event["data"] += f"\n{value}"
        elif name in ("event", "id", "retry", "data"):
            event[name] = value
    with suppress(ValueError, RecursionError):
        if event.get("data", "").startswith("{"):
            event["json"] = json.loads(event["data"])
            del event["data"]
    return event


def style_of_events(blocks: list[bytes]) -> int:
    for block in blocks:
        if "json" in (event := parse_event(block)):
            return (
                style_of(event["json"], block.partition(b"data:")[2].strip(), b"".join(blocks)) or 0
            )
    return 0


def event_bytes(event: Event, style: int) -> bytes:
    lines = []
    for name, value in event.items():
        if name == "json":
            name, text = "data", spelled(value, style)
        else:
            text = value.encode(errors="surrogateescape")
        lines += [b"%s: %s\n" % (name.encode(), line) for line in text.split(b"\n")]
    return b"".join(lines) + b"\n"
