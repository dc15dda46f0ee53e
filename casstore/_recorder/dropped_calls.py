"""Tells whether gc has dropped calls that a pass from the start of a run would ask for."""

from .._errors import ReplayMiss
from .._format import positions
from .._log.view import View


def check_calls_kept(view: View, last: int, *, is_resuming: bool) -> None:
    """gc spares calls made before `resume`, so a job that never calls it has lost none."""
    if last and _was_thinned(view, last) and (is_resuming or not _never_resumed(view, last)):
        raise ReplayMiss(
            f"run {view.head.name!r} cannot be replayed from its start: gc has dropped its first"
            " steps, with the calls that they reflect. Use a copy from before the gc; or, to pay"
            " for every call again, save the job's initial state and resume"
        )


def _was_thinned(view: View, last: int) -> bool:
    for entries, record in enumerate(view.scan(0, last)):
        if record.is_step:
            since = record.note.get("since", record.position)
            lacks_entries = entries < since < positions.of_step(0)
            return "unsafe" not in record.note and (record.step > 0 or lacks_entries)
    return False


def _never_resumed(view: View, last: int) -> bool:
    notes = (record.note for record in view.scan(0, last) if "ticket" in record.note)
    return "early" in next(notes, {}) and all("early" in note for note in notes)
