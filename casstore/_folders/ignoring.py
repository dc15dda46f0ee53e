"""Which names .gitignore files leave out."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

IGNORE_FILE = b".gitignore"

# pathspec has a pattern match all that lies below a name too, so that `!src/` would bring back
# every ignored file in there, and git does not. No name has a NUL, so this marks the end of both.
_END = b"/\0"
_TRAILING_SPACES = re.compile(rb"((?:\\.|[^\\])*?) *", re.DOTALL)
_CLASSES = {
    b"[:alnum:]": b"a-zA-Z0-9",
    b"[:alpha:]": b"a-zA-Z",
    b"[:digit:]": b"0-9",
    b"[:lower:]": b"a-z",
    b"[:space:]": b" \t\n\r",
    b"[:upper:]": b"A-Z",
    b"[:xdigit:]": b"0-9a-fA-F",
}


class IgnoreFile(NamedTuple):
    directory: bytes  # below the folder, and with a slash at its end unless it is the top
    content: bytes


class _Pattern(NamedTuple):
    regex: re.Pattern[bytes]
    ignores: bool
    needs_directory: bool


def is_ignored(files: Iterable[IgnoreFile], name: bytes, *, is_directory: bool) -> bool:
    """The first of the files that has a pattern for it decides. Its directories do not count."""
    for directory, content in files:
        path = name[len(directory) :] + _END
        for regex, ignores, needs_directory in _patterns(content):
            if (is_directory or not needs_directory) and regex.match(path):
                return ignores
    return False


def is_ignore_file(name: bytes) -> bool:
    return name.rpartition(b"/")[2] == IGNORE_FILE


@lru_cache(maxsize=1024)
def _patterns(content: bytes) -> list[_Pattern]:
    """The last comes first."""
    patterns = []
    for line in content.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
        trimmed = _TRAILING_SPACES.fullmatch(line.removesuffix(b"\r").partition(b"\0")[0])
        with suppress(ValueError, re.error):  # git passes over a malformed pattern too
            if trimmed and not line.startswith(b"#") and (pattern := _pattern(trimmed[1])):
                patterns.append(pattern)
    return patterns[::-1]


def _pattern(line: bytes) -> _Pattern | None:
    glob = line.removeprefix(b"!").removesuffix(b"/")
    if not glob.strip(b"/"):
        return None
    glob = b"/" + glob.removeprefix(b"/") if b"/" in glob else b"**/" + glob
    glob += b"/*" if glob.endswith(b"/**") else b""
    for name, members in _CLASSES.items():
        glob = glob.replace(name, members)
    regex, _ = GitIgnoreSpecPattern.pattern_to_regex(glob + _END)
    if regex is None:
        return None
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about `[[`
        return _Pattern(re.compile(regex, re.DOTALL), line[:1] != b"!", line.endswith(b"/"))
