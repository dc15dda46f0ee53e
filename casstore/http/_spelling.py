"""JSON is stored parsed, so that a contract can reach into it. This brings its bytes back."""

import json
from typing import Any

from .._adapter import utf8

# Their positions are stored, so new ones go at the end.
_STYLES: list[dict[str, Any]] = [
    {"ensure_ascii": ensure_ascii, **layout}
    for layout in ({"separators": (",", ":")}, {}, {"indent": 2})
    for ensure_ascii in (False, True)
]


def style_of(value: Any, text: bytes, whole: bytes) -> int | None:
    """`text` is part of `whole`, and may by chance hold no letter that would be escaped."""
    is_escaped = whole.isascii() and b"\x7f" not in whole
    styles = (n for n, style in enumerate(_STYLES) if style["ensure_ascii"] == is_escaped)
    return next((style for style in styles if spelled(value, style) == text), None)


def spelled(value: Any, style: int) -> bytes:
    return utf8(json.dumps(value, **_STYLES[style]))
