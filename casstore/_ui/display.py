"""How stored text and numbers are shown. Jinja escapes the markup."""

import math
import re
from datetime import UTC, datetime

from markupsafe import Markup

from .._inspection.text import count

# Controls, direction marks and lone surrogates. The first two could hide or reorder text.
_INVISIBLE = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    "|\r(?!\n)"
)
_TONES = {
    "good": ("ok", "done", "finished"),
    "busy": ("running",),
    "wait": ("waiting", "in doubt"),
    "odd": ("unfinished", "interrupted", "unsafe", "not applied"),
    "bad": ("error", "failed", "damaged", "too new"),
}
_TONE_OF = {status: tone for tone, statuses in _TONES.items() for status in statuses}
_SPANS = ("day", 86_400), ("hour", 3_600), ("minute", 60)


def visible(value: object) -> object:
    """Every value that a template prints passes through here."""
    if type(value) is str and not value.isprintable():
        return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], value)
    return value


def tone(status: str | None) -> str:
    return _TONE_OF.get(status or "", "plain")


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    spans = (f"{count(int(seconds // n), unit)} ago" for unit, n in _SPANS if seconds >= n)
    return next(spans, "just now")


def grouped(number: int) -> str:
    return f"{number:,}"


def with_code(message: str) -> Markup:
    """For casstore's own messages, which put commands in backticks."""
    pieces = str(visible(message)).split("`")
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(p) if n % 2 else p for n, p in enumerate(pieces))


def log_percent(value: float, low: float, high: float) -> float:
    """Its place between the two on a logarithmic scale."""
    share = math.log(max(value, low) / low) / math.log(high / low)
    return round(100 * min(1, share), 1)


FILTERS = tone, ago, grouped, with_code, log_percent
