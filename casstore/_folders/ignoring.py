"""Which names .gitignore files leave out."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pathspec import GitIgnoreSpec

IGNORE_FILE = b".gitignore"


class IgnoreFile(NamedTuple):
    directory: bytes  # below the folder, and with a slash at its end unless it is the top
    content: bytes


def is_ignored(files: Iterable[IgnoreFile], name: bytes, *, is_directory: bool) -> bool:
    """The first of the files that has a pattern for it decides."""
    for directory, content in files:
        path = os.fsdecode(name[len(directory) :]) + ("/" if is_directory else "")
        if (verdict := _spec(content).check_file(path).include) is not None:
            return verdict
    return False


@lru_cache(maxsize=1024)
def _spec(content: bytes) -> GitIgnoreSpec:
    patterns: list[Any] = []
    for line in content.decode("utf-8-sig", "surrogateescape").split("\n"):
        with suppress(ValueError):  # git passes over a malformed pattern too
            patterns += GitIgnoreSpec.from_lines([line.removesuffix("\r")]).patterns
    return GitIgnoreSpec(patterns, backend="simple")  # the others refuse names that are not UTF-8
