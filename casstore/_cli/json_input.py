"""Reads JSON and JSON Lines. What could not come back exactly is refused, with its line."""

import json
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from .._errors import InvalidInput
from .._limits import MAX_DEPTH, MAX_STATE_BYTES
from .text import cut

MAX_INPUT_BYTES = MAX_STATE_BYTES
MAX_INT_DIGITS = 4000  # Python reads and prints no more than 4,300

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 1 << 20
_FILLED_LINE = re.compile(r"\S[^\n]*")
_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[][{}]|-?\d[\d.eE+-]*')


class Input:
    """A file, or standard input for "-". It is held in memory, so it can be read twice."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.name = "standard input" if path == "-" else repr(path)
        data = self._read()
        if data.startswith(_GZIP_MAGIC):
            raise InvalidInput(f"{self.name} is compressed; pipe it through zcat, and give -")
        encoding = json.detect_encoding(data)
        try:
            self.text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
            problem = f"this is not {error.encoding.upper()} text; save the file as UTF-8"
            raise InvalidInput(self.at(line, problem)) from None
        if next(self._lines(), None) is None:
            raise InvalidInput(f"{self.name} is empty")

    def at(self, line: int, problem: object) -> str:
        return f"{self.name}, line {line}: {problem}"

    def value(self) -> Any:
        return self._parse(self.text, 1)

    def values(self) -> Iterator[tuple[int, Any]]:
        """Each value of JSON Lines, or the one of a JSON file, with the line where it starts."""
        if self._has_lines():
            yield from ((number, self._parse(text, number)) for number, text in self._lines())
        else:
            yield next(self._lines())[0], self.value()

    def _read(self) -> bytes:
        too_large = InvalidInput(f"{self.name} passes the limit of {MAX_INPUT_BYTES:,} bytes")
        is_stdin = self._path == "-"
        try:
            if not is_stdin and os.stat(self._path).st_size > MAX_INPUT_BYTES:
                raise too_large
            with nullcontext(sys.stdin.buffer) if is_stdin else open(self._path, "rb") as file:
                blocks, total = [], 0
                while block := file.read(_BLOCK_BYTES):
                    blocks.append(block)
                    total += len(block)
                    if total > MAX_INPUT_BYTES:
                        raise too_large
        except OSError as error:
            raise InvalidInput(f"cannot read {self.name}: {error.strerror}") from None
        return b"".join(blocks)

    def _lines(self) -> Iterator[tuple[int, str]]:
        """Only "\\n" ends a line: U+2028 and its like may stand inside a string."""
        number, at = 1, 0
        for found in _FILLED_LINE.finditer(self.text):
            number += self.text.count("\n", at, found.start())
            at = found.end()
            # Files that were joined end to end each bring their own BOM.
            if text := found[0].removeprefix("\ufeff").rstrip():
                yield number, text

    def _has_lines(self) -> bool:
        """A name that says neither, such as a pipe's, has lines if its first is a whole value."""
        suffix = os.path.splitext(self._path)[1].lower()
        if suffix in (".json", *_LINES_SUFFIXES):
            return suffix in _LINES_SUFFIXES
        try:
            json.loads(next(self._lines())[1])
        except (ValueError, RecursionError):
            return False
        return True

    def _parse(self, text: str, first_line: int) -> Any:
        try:
            return _DECODER.decode(text)
        except json.JSONDecodeError as error:
            line, problem = error.lineno, _syntax_problem(error)
        except (_Inexact, RecursionError):
            at, problem = _first_fault(text)
            line = text.count("\n", 0, at) + 1
        raise InvalidInput(self.at(first_line + line - 1, problem))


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
