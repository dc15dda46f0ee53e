"""The stated limits on what a caller may store, and the system's limit on open files."""

import errno
import os
import sys

from ._errors import InvalidInput

MAX_STATE_BYTES = 2 << 30  # a state is encoded in memory, and msgpack lengths have 32 bits
MAX_FIELDS = 100_000  # each field has a line in every full manifest
MAX_FIELD_NAMES_BYTES = 4 << 20  # of all a state's fields, since that manifest must fit in a record
MAX_NAME_LENGTH = 4096  # characters in a run name, field name or label
MAX_DEPTH = 250  # the native encoder stops just past this
MAX_OBJECT_DEPTH = 100  # levels that are not lists or dicts each take several Python frames
# A row lists the ids of all a folder's chunks, and a step holds its listing in memory.
MAX_FOLDER_ENTRIES = 200_000
MAX_FOLDER_BYTES = 32 << 30


def check_name(name: object, what: str, *, allow_empty: bool = False) -> None:
    if type(name) is not str:
        raise InvalidInput(f"a {what} must be a str, not {type(name).__name__}")
    if not name and not allow_empty:
        raise InvalidInput(f"a {what} must not be empty")
    if len(name) > MAX_NAME_LENGTH:
        raise InvalidInput(
            f"a {what} has at most {MAX_NAME_LENGTH:,} characters; this one has {len(name):,}"
        )


def max_open_files() -> int:
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 0
    return limit if limit > 0 else sys.maxsize


def strerror(code: int | None) -> str:
    """The system's words for an error, and the limit if it is the one on open files."""
    if code == errno.EMFILE and (limit := max_open_files()) < sys.maxsize:
        return f"Too many open files (this process has a limit of {limit}; see `ulimit -n`)"
    return os.strerror(code) if code else "unknown error"
