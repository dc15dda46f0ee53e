"""A run: how it stands, and a page of its timeline."""

from functools import partial

from blake3 import blake3
from flask import Blueprint, render_template, request

from ..._format import heads, positions
from ..._inspection.ending import ending_of
from ..._inspection.overview import overview_of
from ..._inspection.threads import error_text, question_text
from ..._log.view import View
from ..._maintenance.listing import open_questions, run_info
from ..._recorder.ledger import token_of
from ..._recorder.timeline import Line, Timeline
from ..._reports import RunInfo
from ..context import offset, requested_run, viewer
from ..rows import DURATIONS, STATUSES, TYPES, Wanted, rows_of

pages = Blueprint("timeline", __name__)

_PAGE_LINES = 100
_MAX_NOTICES = 5  # of one kind; the timeline's filters find the others
_NOTICE_LENGTH = 600


@pages.get("/run")
def run() -> str:
    engine, view, wanted = viewer().engine, requested_run(), Wanted.requested()
    info = run_info(engine, view.key, view.stored_head)
    timeline = Timeline(engine, view.key)
    lines, has_earlier, has_later = _page(timeline, wanted)
    ending = ending_of(engine, timeline, reveal=viewer().reveal)
    thread = ending.thread
    return render_template(
        "live.html" if "part" in request.args else "run.html",
        head=timeline.head,
        info=info,
        version=_version(view, info),
        ending=ending,
        has_crashed=timeline.head.status == heads.RUNNING and not timeline.has_holder,
        questions=[(q.name, token_of(k)) for k, q in open_questions(engine, view.head).items()],
        task_errors=[error_text(error) for error in thread.errors] if thread else [],
        interrupts=[question_text(i, _NOTICE_LENGTH) for i in thread.interrupts] if thread else [],
        max_notices=_MAX_NOTICES,
        rows=rows_of(timeline, lines, with_marks=wanted == Wanted(), is_last_page=not has_later),
        earlier=lines[0].first if lines and has_earlier else None,
        later=lines[-1].first + 1 if lines and has_later else None,
        is_last_page=not has_later,
        wanted=wanted,
        is_filtered=wanted != Wanted(),
        choices={"type": TYPES, "status": STATUSES, "slow": DURATIONS},
    )


def _page(timeline: Timeline, wanted: Wanted) -> tuple[list[Line], bool, bool]:
    """The lines `from`, `before` or `around` a position, and whether each side has more."""
    passes = partial(wanted.passes, timeline.head.kind)
    if "from" in request.args:
        position, count = offset("from"), 0
    elif "around" in request.args:
        position, count = offset("around"), _PAGE_LINES // 2
    else:
        position, count = offset("before", positions.END), _PAGE_LINES
    earlier, later = timeline.last(count + 1, passes, position), list[Line]()
    if position <= timeline.head.last:
        later = timeline.first(_PAGE_LINES - count + 1, passes, position)
    has_earlier, has_later = len(earlier) > count, len(later) > _PAGE_LINES - count
    return earlier[has_earlier:] + later[: _PAGE_LINES - count], has_earlier, has_later


@pages.get("/version")
def version() -> str:
    view = requested_run()
    return _version(view, run_info(viewer().engine, view.key, view.stored_head))


def _version(view: View, info: RunInfo | None) -> str:
    """It changes when the page would. A kill and an answer both leave the run's head alone."""
    return blake3(view.stored_head + ascii(info).encode()).hexdigest(8)


@pages.get("/overview")
def overview() -> str:
    """It reads the whole run, so the timeline does not wait for it."""
    view = requested_run()
    found = overview_of(view)
    longest = max((column.seconds for column in found.columns), default=0)
    return render_template("overview.html", head=view.head, overview=found, longest=longest)
