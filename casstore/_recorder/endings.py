"""What a recording logs as it ends: the exception that ended it, or the calls left unused."""

import traceback
from contextlib import suppress
from itertools import takewhile

from .._call_drafts import call_draft, failure_draft
from .._errors import Corrupt, Waiting
from .._format import heads
from .._guard import Guard
from .._log.notes import Note
from .._log.operations import Draft
from .._log.segment import Manifest
from .._log.view import View
from .._values import exceptions
from . import entries

_MAX_CAUSES = 5
_MAX_MESSAGE = 10_000  # characters
_MAX_FRAMES = 100  # the innermost
_MAX_UNUSED_BOUNDS = 1_000_000  # keeps the record under its limit in bytes

# The first release passes over a retry entry that has no ticket.
_NOTE = {"call": "__run__", "status": entries.RETRY}


def status_after(error: BaseException | None) -> str:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return heads.FINISHED
    return heads.WAITING if _only_waits(error) else heads.FAILED


def _only_waits(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_only_waits, error.exceptions))
    return isinstance(error, Waiting)


def failure_drafts(guard: Guard, error: BaseException) -> list[Draft]:
    """One for each exception in the chain, the first cause first. Source lines may hold secrets."""
    drafts: list[Draft] = []
    link: BaseException | None = error
    while link is not None and len(drafts) < _MAX_CAUSES:
        frames = [
            [frame.f_code.co_filename, line, frame.f_code.co_qualname]
            for frame, line in traceback.walk_tb(link.__traceback__)
        ]
        values: dict[str, object] = {"traceback": frames[-_MAX_FRAMES:]}
        with suppress(Exception):  # its own code may fail, and must not hide it
            values["error"] = exceptions.message(link)[:_MAX_MESSAGE]
        name = f"{type(link).__module__}:{type(link).__qualname__}"
        drafts.append(failure_draft(guard, _NOTE | {"failure": name, "cause": len(drafts)}, values))
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return drafts[::-1]


def unused_drafts(guard: Guard, bounds: list[int]) -> list[Draft]:
    note = _NOTE | {"unused": bounds[:_MAX_UNUSED_BOUNDS]}
    return [call_draft(guard, note, {})] if bounds else []


def last_failure(view: View) -> list[Manifest]:
    """The entries of the exception that ended the last recording, and then of its causes."""
    if view.head.status != heads.FAILED:
        return []
    found: list[Manifest] = []
    for record in takewhile(lambda r: not _is_progress(r.note), view.scan_back(view.head.last)):
        if record.note.get("cause") == len(found):
            found.append(record)
        elif found:
            break
    return found


def restart_note(view: View) -> Note:
    """For an attempt's first record: how the one before it ended, if there was one."""
    status = view.head.status
    with suppress(Corrupt):
        if status == heads.FAILED and not last_failure(view):
            status = heads.RUNNING  # it was killed, and `resolve` or `forget` has marked it since
    return {"restart": status} if view.head.attempt else {}


def _is_progress(note: Note) -> bool:
    """Whether a recording wrote it before it ended."""
    return "since" in note or "unsafe" in note or ("ticket" in note and "forgets" not in note)
