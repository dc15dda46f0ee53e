"""Reads JSON and JSON Lines. What could not come back exactly is refused, with its line."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from .._errors import InvalidInput
from .._inspection.json_text import BadJson, parse_json
from .._limits import MAX_STATE_BYTES

MAX_INPUT_BYTES = MAX_STATE_BYTES

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 1 << 20
_FILLED_LINE = re.compile(r"\S[^\n]*")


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
            return parse_json(text)
        except BadJson as error:
            raise InvalidInput(self.at(first_line + error.line - 1, error)) from None
