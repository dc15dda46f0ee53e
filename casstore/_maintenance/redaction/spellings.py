"""The ways in which JSON and URLs spell a text. Encoders differ in which characters they escape."""

import json
import re
from urllib.parse import unquote_to_bytes

from ..._format.framing import utf8

MAX_GROWTH = 7  # a byte takes at most this many: `\\u0026`, in JSON that is inside JSON

_SHORT_ESCAPES = {"\b": b"b", "\f": b"f", "\n": b"n", "\r": b"r", "\t": b"t"}
_UNESCAPED = re.compile("[A-Za-z0-9]+")
_JSON_ESCAPE = re.compile(rb"(?:\\u[0-9a-fA-F]{4})+|\\.")


def unescaped_part(text: str) -> bytes:
    """Every spelling has it, and it is far quicker to search for than the pattern."""
    return utf8(max(_UNESCAPED.findall(text), key=len, default=""))


def pattern_of(text: str) -> re.Pattern[bytes]:
    """Matches it as it is or in a URL, in JSON, and in JSON inside JSON."""
    depths = (b"".join(_character(c, depth) for c in text) for depth in (2, 1, 0))
    return re.compile(b"|".join(dict.fromkeys(depths)))


def _character(character: str, depth: int) -> bytes:
    data = utf8(character)
    if data.isalnum():
        return data
    forms = [b"(?i:%s)" % b"".join(b"%%%02x" % byte for byte in data)]
    forms += [rb"\+"] if character == " " else []
    if depth:
        escape, units = rb"\\" * depth, character.encode("utf-16-be", "surrogatepass").hex(" ", 2)
        forms.append(b"".join(b"%su(?i:%s)" % (escape, unit) for unit in units.encode().split()))
        forms += [escape + _SHORT_ESCAPES[character]] if character in _SHORT_ESCAPES else []
        forms += [rb"\\{1,%d}/" % (2**depth - 1)] if character == "/" else []
    backslashes = 2**depth - 1 if character in '"\\' else 0
    return b"(?:%s)" % b"|".join([*forms, rb"\\" * backslashes + re.escape(data)])


def unescaped(data: bytes) -> tuple[bytes, ...]:
    """It as it is, and with each kind of escape undone."""
    once = _JSON_ESCAPE.sub(_from_json, data)
    in_url = unquote_to_bytes(data), unquote_to_bytes(data.replace(b"+", b" "))
    return data, *in_url, once, _JSON_ESCAPE.sub(_from_json, once)


def _from_json(escape: re.Match[bytes]) -> bytes:
    try:
        return utf8(json.loads(b'"%s"' % escape[0]))
    except ValueError:
        return escape[0]
