"""Parses JSON that a person wrote. What could not come back exactly is refused, with its line."""

import json
import math
import re
from typing import Any

from .._errors import InvalidInput
from .._limits import MAX_DEPTH
from .text import cut

MAX_INT_DIGITS = 4000  # Python reads and prints no more than 4,300

_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[][{}]|-?\d[\d.eE+-]*')


class BadJson(InvalidInput):
    line = 1


def parse_json(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line, problem = error.lineno, _syntax_problem(error)
    except (_Inexact, RecursionError):
        at, problem = _first_fault(text)
        line = text.count("\n", 0, at) + 1
    refusal = BadJson(problem)
    refusal.line = line
    raise refusal


class _Inexact(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _Inexact
    return mapping


def _float(text: str) -> float:
    if math.isinf(number := float(text)):
        raise _Inexact("a number is too large for a float; write it as a string")
    return number


def _int(text: str) -> int:
    if len(text.lstrip("-")) > MAX_INT_DIGITS:
        raise _Inexact(f"an integer has more than {MAX_INT_DIGITS:,} digits; write it as a string")
    return int(text)


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float, parse_int=_int)


def _syntax_problem(error: json.JSONDecodeError) -> str:
    """Names the usual causes, which the decoder's own words hide."""
    before, after = error.doc[: error.pos], error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        cause = "JSON has no comments"
    elif after.startswith("```"):
        cause = "remove the Markdown fence"
    elif after.startswith(("}", "]")) and before.rstrip().endswith(","):
        cause = "remove the comma before the closing bracket"
    elif not after:
        cause = "the value is unfinished (in JSON Lines, each must be on one line)"
    elif error.msg == "Extra data" and "\n" in error.doc.strip():
        cause = "a second value begins; a file with one value a line is named *.jsonl"
    elif error.msg == "Extra data" and before.endswith("\r"):
        cause = "lines must end in LF or CRLF, not in CR alone"
    else:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"not valid JSON at column {error.colno}: {cause}"


def _first_fault(text: str) -> tuple[int, str]:
    """The decoder's hooks are not told where they are, so a refused text is walked again."""
    too_deep = f"values nest more than {MAX_DEPTH} deep"
    open_keys: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        if token[0] in ("{", "["):
            open_keys.append(set())
            if len(open_keys) > MAX_DEPTH:
                return token.start(), too_deep
        elif token[0] in ("}", "]"):
            open_keys.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in open_keys[-1]:
                return token.start(), f"the key {cut(key, 80)!r} appears twice in one object"
            open_keys[-1].add(key)
        elif not token[1]:
            try:
                _DECODER.raw_decode(token[0])
            except _Inexact as problem:
                return token.start(), str(problem)
    return 0, too_deep
