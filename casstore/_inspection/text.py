"""Numbers, times and untrusted strings as short, harmless text."""

import json
import re
from datetime import datetime
from typing import Any

_JOINERS = "\u200c\u200d"  # emoji and Persian need these, and they reorder nothing
# Greedy, since a password that was not percent-encoded can hold anything.
_PASSWORDS = re.compile(r"(:/+[^:/]{0,256}:).*(?=@)|(password=)[^&]*", re.IGNORECASE)
_UNITS = ("KB", "MB", "GB", "TB", "PB")


def printable(text: str) -> str:
    """Control characters, direction marks and lone surrogates are spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in text)


def without_passwords(text: str) -> str:
    return _PASSWORDS.sub(lambda found: f"{found[1] or found[2]}***", text)


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def brief(value: Any, length: int) -> str:
    """As JSON on one line. However large the value, only its start is looked at."""
    text = ""
    for piece in json.JSONEncoder(ensure_ascii=False).iterencode(value):
        text += piece
        if len(text) > length:
            break
    return cut(text, length)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: int) -> str:
    if number < 1000:
        return f"{number} B"
    scaled = float(number)
    for unit in _UNITS:
        scaled /= 1000
        if scaled < 999.95 or unit == _UNITS[-1]:
            break
    return f"{scaled:,.1f} {unit}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def when(time: datetime) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S")


def ranges(numbers: list[int], limit: int = 8) -> str:
    """Such as "0-3, 7"."""
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if spans and number <= spans[-1][1] + 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    parts = [str(low) if low == high else f"{low}-{high}" for low, high in spans]
    return ", ".join(parts if len(parts) <= limit else [*parts[: limit - 1], "...", parts[-1]])
