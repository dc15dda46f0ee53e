"""What identifies a request, and is stored as its call's arguments."""

import json
from contextlib import suppress
from email.message import Message
from typing import Any
from urllib.parse import parse_qs

import httpx2

from .._adapter import clean_url, credentials_in, masked


def arguments_of(request: httpx2.Request) -> dict[str, Any] | None:
    """None if it must not be recorded. Its body has been read."""
    body = _body(request.headers, masked(request.content, credentials_of(request)))
    # An OAuth exchange is all credentials, and its token would have expired by a resume.
    if "upgrade" in request.headers or (type(body) is dict and "grant_type" in body):
        return None
    return {"method": request.method, "url": clean_url(str(request.url)), "body": body}


def credentials_of(request: httpx2.Request) -> list[str]:
    return credentials_in(str(request.url), request.headers.multi_items())


def content_type(headers: httpx2.Headers) -> Message:
    parsed = Message()
    parsed["content-type"] = headers.get("content-type", "application/octet-stream")
    return parsed


def is_json(headers: httpx2.Headers) -> bool:
    return content_type(headers).get_content_subtype().rpartition("+")[2] == "json"


def _body(headers: httpx2.Headers, content: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(content)
    kind = content_type(headers)
    if kind.get_content_type() == "application/x-www-form-urlencoded":
        text = content.decode(errors="surrogateescape")
        return parse_qs(text, keep_blank_values=True, errors="surrogateescape")
    if boundary := kind.get_boundary():  # which is random
        return content.split(b"--" + boundary.encode())
    return content
