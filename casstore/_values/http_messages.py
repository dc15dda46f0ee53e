"""The httpx and httpx2 requests and responses that an exception holds, without credentials.

They do not come back exactly, so they are stored nowhere else.
"""

import copy
import json
from collections.abc import Callable
from typing import Any

from .._format.framing import utf8
from .._format.tags import Tag
from .credentials import clean_headers, clean_url
from .standard import library_class
from .tree import Tagged, expect

_NAMES = {f"{lib}:{kind}" for lib in ("httpx", "httpx2") for kind in ("Request", "Response")}


def _name(value: Any) -> str:
    return f"{str(type(value).__module__).partition('.')[0]}:{type(value).__qualname__}"


def request_of(value: Any) -> Any:
    """The value itself if it is a request, the request that it answers, or None."""
    if (name := _name(value)) not in _NAMES:
        return None
    return value if name.endswith("Request") else value._request


def lower_message(value: Any) -> Tagged | None:
    if (name := _name(value)) not in _NAMES:
        return None
    if name.endswith("Request"):
        parts = {"method": value.method, "url": clean_url(str(value.url))}
        return Tagged(Tag.HTTP_MESSAGE, [name, parts])
    parts = {
        "status_code": int(value.status_code),
        "headers": clean_headers(value.headers.multi_items()),
        "request": request_of(value),
    }
    if hasattr(value, "_content"):  # else it is a stream that nobody has read
        try:
            parts["json"] = json.loads(value.content)
        except ValueError:
            parts["content"] = value.content
    return Tagged(Tag.HTTP_MESSAGE, [name, parts])


def _build_message(payload: list[Any]) -> Any:
    """Any part may be missing, as a contract can drop it."""
    name, parts = payload
    if expect(str, name) not in _NAMES:
        raise ValueError("not an HTTP message")
    library, _, kind = name.partition(":")
    cls, get = library_class(library, kind), expect(dict, parts).get
    unread = library_class(library, "SyncByteStream")()
    if kind == "Request":
        try:
            request = cls(expect(str, get("method", "")), get("url", ""), stream=unread)
        except library_class(library, "InvalidURL") as error:
            raise ValueError("not a URL") from error
        return copy.copy(request)  # a copy reports its stream as closed
    status, request = expect(int, get("status_code", 0)), get("request")
    headers = [
        (utf8(key), utf8(text)) for key, text in clean_headers(get("headers", {}).items()).items()
    ]
    content = get("content")
    if "json" in parts:
        content = utf8(json.dumps(parts["json"], ensure_ascii=False, separators=(",", ":")))
    if content is None:
        return copy.copy(cls(status, headers=headers, request=request, stream=unread))
    return cls(status, headers=headers, request=request, content=expect(bytes, content))


BUILDERS: dict[int, Callable[[Any], Any]] = {Tag.HTTP_MESSAGE: _build_message}
